"""Running a model on many texts: batches, threads, and what those take for granted."""
