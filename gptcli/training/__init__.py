"""Training: from a corpus to a model folder. Start reading at loop.py. See docs/training.md."""
