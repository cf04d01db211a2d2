"""One module for each question about a model. Each returns frozen dataclasses, and draws nothing."""
