"""Train a GPT, run pretrained ones, and look inside. docs/python.md describes these names."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gptcli.errors import GptError, Stopped

if TYPE_CHECKING:
    from gptcli.api.model import GPT, load
    from gptcli.api.shapes import cost, drift, head_history, history, positions, summary
    from gptcli.api.training import train
    from gptcli.api.vocabulary import Vocabulary, compare_tokenizers, load_tokenizer

__all__ = [
    "GPT",
    "GptError",
    "Stopped",
    "Vocabulary",
    "compare_tokenizers",
    "cost",
    "drift",
    "head_history",
    "history",
    "load",
    "load_tokenizer",
    "positions",
    "summary",
    "train",
]
__version__ = "0.2.0"

_MODULES = {
    "model": ("GPT", "load"),
    "shapes": ("cost", "drift", "head_history", "history", "positions", "summary"),
    "training": ("train",),
    "vocabulary": ("Vocabulary", "compare_tokenizers", "load_tokenizer"),
}


def __getattr__(name: str) -> Any:
    """The API is imported on first use, so that `gpt --help` does not wait for NumPy."""
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"gptcli.api.{module}"), name)
    raise AttributeError(f"module 'gptcli' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
