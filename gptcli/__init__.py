"""Train a GPT, run pretrained ones, and look inside. docs/python.md describes these names."""

from gptcli.errors import GptError, Stopped
lazy from gptcli.api.model import GPT, load
lazy from gptcli.api.shapes import cost, drift, head_history, history, positions, summary
lazy from gptcli.api.training import train
lazy from gptcli.api.vocabulary import Vocabulary, compare_tokenizers, load_tokenizer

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
