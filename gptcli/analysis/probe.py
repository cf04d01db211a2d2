"""From which layer can a text's label be read off the residual stream?"""

import json
import math
import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import IO, Literal

import numpy as np

from gptcli.analysis.lens import stream_names
from gptcli.analysis.linear_probe import (
    FOLDS,
    held_out_accuracies,
    shuffled_within,
    stratified_folds,
)
from gptcli.analysis.readings import readings
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import CHARACTERS_A_TOKEN, Checkpoint
from gptcli.errors import GptError, note
from gptcli.result import Result
from gptcli.text.records import Record

Pool = Literal["last", "mean"]
SHUFFLES = 20
_MOST_LABELS, _BLOCK = 100, 2048
_FITTING = 0.1  # of the progress bar


@dataclass(frozen=True)
class LayerProbe:
    layer: int | None  # the stream after it; None is the embedding
    accuracy: float
    low: float  # a 95% interval for the accuracy
    high: float
    control: float  # the mean accuracy on shuffled labels
    control_high: float  # the highest among the shuffles


@dataclass(frozen=True)
class Probe(Result):
    source: str
    records: int
    labels: dict[str, int]  # how many records have each
    majority: float  # the accuracy of always giving the commonest
    pool: Pool
    embedding: LayerProbe
    layers: list[LayerProbe]

    @property
    def readable(self) -> list[LayerProbe]:
        """The layers whose whole interval is above guessing, and that beat every shuffle."""
        return [
            x
            for x in (self.embedding, *self.layers)
            if x.low > max(self.majority, x.control) and x.accuracy > x.control_high
        ]


def probe(
    model: Checkpoint,
    records: Iterable[tuple[Record, str, str]],
    source: str,
    pool: Pool,
    truncate: bool,
    seed: int,
    wrap: Callable[[Sequence[str]], list[str]],
    progress: Callable[[float], object],
) -> Probe:
    """`wrap` gives texts as the model is to read them. Tokens and vectors wait in scratch files."""
    names, width = ["blocks.0.resid_pre", *stream_names(model.config)], model.config.width

    def pooled(stream: Array) -> Array:
        # A decoder's first position holds huge values that say little about its token.
        first = -1 if pool == "last" else int(model.config.causal and len(stream) > 1)
        mean: Array = stream[first:].mean(axis=0)
        return mean

    with ExitStack() as stack:
        tokens, *vectors = (stack.enter_context(tempfile.TemporaryFile()) for _ in [0, *names])
        classes, labels = _read(model, records, source, truncate, wrap, tokens)
        tokens.seek(0)
        rows = enumerate(map(json.loads, tokens))
        for done, (row, found) in enumerate(readings(model.transformer, rows, names, pooled), 1):
            for file, vector in zip(vectors, found, strict=True):
                file.seek(row * width * 4)
                file.write(vector.astype(np.float32).tobytes())
            progress((1 - _FITTING) * done / len(labels))

        random = np.random.default_rng(seed)
        folds = stratified_folds(labels, random)
        shuffles = [shuffled_within(labels, folds, random) for _ in range(SHUFFLES)]
        labellings, layers = np.column_stack([labels, *shuffles]), []
        for layer, file in enumerate(vectors, -1):
            real, *controls = held_out_accuracies(partial(_blocks, file, width), labellings, folds)
            scores = real, *wilson_interval(real, len(labels)), np.mean(controls), max(controls)
            layers.append(LayerProbe(None if layer < 0 else layer, *map(float, scores)))
            progress(1 - _FITTING * (1 - len(layers) / len(vectors)))
    counts = dict(zip(classes, np.bincount(labels).tolist(), strict=True))
    majority = max(counts.values()) / len(labels)
    return Probe(source, len(labels), counts, majority, pool, layers[0], layers[1:])


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval for a share of so many trials."""
    pull = 1.96**2 / count
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    low, high = ((share + pull / 2 + sign * reach) / (1 + pull) for sign in (-1, 1))
    return min(max(low, 0), share), max(min(high, 1), share)


def _read(
    model: Checkpoint,
    records: Iterable[tuple[Record, str, str]],
    source: str,
    truncate: bool,
    wrap: Callable[[Sequence[str]], list[str]],
    tokens: IO[bytes],
) -> tuple[list[str], Ids]:
    """The labels' names, and each record's as a number. Its ids go into a line of `tokens`."""
    context, numbers, labels, cut = model.config.context, dict[str, int](), array("b"), 0
    first_lines: list[int] = []
    for record, text, label in records:
        if label not in numbers:
            if len(numbers) == _MOST_LABELS:
                raise record.error(
                    f"this makes over {_MOST_LABELS} different labels, which is the limit. "
                    "A label is a class that many records share"
                )
            numbers[label] = len(numbers)
            first_lines.append(record.line)
        try:
            (ids,) = model.tokenizer.encode_many(wrap([text[: CHARACTERS_A_TOKEN * context]]))
        except GptError as error:
            raise record.error(error.message.rstrip(".")) from None
        if not ids:
            raise record.error("its text has no token that this model knows")
        is_long = len(ids) > context or len(text) > CHARACTERS_A_TOKEN * context
        if is_long and not truncate:
            raise record.error(
                f"its text is longer than the context of {model.name}, {context:,} tokens. "
                "Shorten it, or add --truncate"
            )
        cut += is_long
        tokens.write(f"{ids[:context]}\n".encode())
        labels.append(numbers[label])
    if cut:
        note(f"Cut {cut:,} of the texts to their first {context:,} tokens.")
    _check_counts(source, list(numbers), np.bincount(labels).tolist(), first_lines)
    return list(numbers), np.array(labels)


def _check_counts(source: str, names: list[str], counts: list[int], lines: list[int]) -> None:
    if sum(count >= FOLDS for count in counts) < 2:
        found = ", ".join(f"{n:,} of {x!r}" for x, n in zip(names[:6], counts, strict=False))
        raise GptError(
            f"A probe needs two labels with at least {FOLDS} different texts each, and {source} "
            f"has {found or 'no records'}{', …' * (len(names) > 6)}."
        )
    places = zip(names, counts, lines, strict=True)
    if rare := [f"{name!r} (line {line:,})" for name, count, line in places if count < FOLDS]:
        listed = ", ".join(rare[:6]) + ", …" * (len(rare) > 6)
        note(f"These labels have under {FOLDS} records, too few to learn: {listed}.")


def _blocks(file: IO[bytes], width: int) -> Iterator[tuple[Ids, Array]]:
    start = file.seek(0)
    while data := file.read(_BLOCK * width * 4):
        vectors = np.frombuffer(data, np.float32).reshape(-1, width)
        yield np.arange(start, start := start + len(vectors)), vectors
