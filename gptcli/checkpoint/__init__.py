"""Models on disk: finding, reading and saving them. See docs/models.md."""
