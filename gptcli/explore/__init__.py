"""`gpt explore`: the same results as the commands, live, in a Textual app."""
