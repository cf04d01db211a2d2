"""One module for each question about a model. Each returns data, and draws nothing."""
