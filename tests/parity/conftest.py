"""Comparisons with transformers, PyTorch and llama.cpp. `make parity` installs and runs them."""

import transformers

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()
