"""Writing text: choosing a token, and doing it again."""
