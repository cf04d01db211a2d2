"""Train a GPT, run pretrained ones, and look inside. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gptcli.errors import GptError

if TYPE_CHECKING:
    from gptcli.api.model import GPT, load
    from gptcli.api.training import train

__all__ = ["GPT", "GptError", "load", "train"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `gpt --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'gptcli' has no attribute {name!r}")
    return getattr(import_module(f"gptcli.api.{'training' if name == 'train' else 'model'}"), name)
