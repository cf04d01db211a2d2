"""How did training go? Read from what a run left in its folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gptcli.analysis.neighbours import spelled, word_vectors
from gptcli.analysis.word_map import WordMap, map_words, project
from gptcli.checkpoint.folder import Folder
from gptcli.checkpoint.tensors import open_tensors
from gptcli.checkpoint.vocabulary import read_tokenizer
from gptcli.errors import GptError
from gptcli.result import Result
from gptcli.training import record
from gptcli.training.settings import read_settings


@dataclass(frozen=True)
class History(Result):
    model: str
    settings: dict[str, Any]
    metrics: list[record.Metric]


@dataclass(frozen=True)
class Drift(Result):
    maps: dict[int, WordMap]  # by step
    metrics: list[record.Metric]


def read_history(name: str, folder: Folder) -> History:
    metrics = record.read_metrics(folder)
    return History(name, read_settings(folder.file(record.SETTINGS)).given(), metrics)


def read_drift(folder: Folder, words: Sequence[str], axes: Sequence[int]) -> Drift:
    """The words' embeddings at several steps, all on the axes of the last."""
    metrics = record.read_metrics(folder)
    snapshots = open_tensors(folder.checked(record.HISTORY))
    if not snapshots or not all(step.isdigit() for step in snapshots):
        raise GptError(
            "This model's embedding table is too large for copies to be kept during training. "
            "Compare `gpt embed --map` on it and on its source."
        )
    tokenizer, words = read_tokenizer(folder), map_words(words)
    spellings, pieces = spelled(tokenizer, words)
    vectors = {
        int(s): word_vectors(snapshots[s].array(), spellings) for s in sorted(snapshots, key=int)
    }
    last = vectors[max(vectors)]
    maps = {
        step: project(words, each, last, axes, "rows of the embedding table", pieces)
        for step, each in vectors.items()
    }
    return Drift(maps, metrics)
