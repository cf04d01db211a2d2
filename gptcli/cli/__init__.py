"""The command line. Each command is thin, and imports what is heavy only when it runs."""
