"""Words as points on a map."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.embedding import embed
from gptcli.analysis.geometry import principal_axes, unit
from gptcli.analysis.neighbours import spelled, word_vectors
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.checkpoint.pooling import read_pooling
from gptcli.errors import UsageError, check_index
from gptcli.result import Result

MOST_WORDS = 500


@dataclass(frozen=True)
class WordMap(Result):
    words: list[str]
    coordinates: Array  # [word, axis]: the two axes asked for, then a third for depth
    axes: list[int]
    shares: list[float]  # of the words' variance that each of those axes shows
    clusters: list[int]  # found in all dimensions, not on the map
    method: str
    pieces: dict[str, list[str]]


def map_words(words: Sequence[str]) -> list[str]:
    if not 3 <= len(distinct := list(dict.fromkeys(words))) <= MOST_WORDS:
        raise UsageError(f"A map needs between 3 and {MOST_WORDS} different words.")
    return distinct


def word_map(
    model: Checkpoint, words: Sequence[str], axes: Sequence[int] = (0, 1), layer: int | None = None
) -> WordMap:
    """From the embedding table; from the whole model if it is made for that, or with `layer`."""
    words = map_words(words)
    if layer is not None or read_pooling(model.folder):
        (found,) = embed(model, [words], layer)
        return project(words, found.vectors, found.vectors, axes, found.method, {})
    table = model.transformer.weights["embed.weight"]
    spellings, pieces = spelled(model.tokenizer, words)
    vectors = word_vectors(table, spellings)
    return project(words, vectors, vectors, axes, "rows of the embedding table", pieces)


def project(
    words: list[str],
    vectors: Array,
    frame: Array,
    axes: Sequence[int],
    method: str,
    pieces: dict[str, list[str]],
) -> WordMap:
    """`vectors` on the principal axes of `frame`, which may be the same words at another time."""
    vectors, frame = unit(vectors), unit(frame)
    directions, _ = principal_axes(frame)
    if len(axes) != 2 or axes[0] == axes[1]:
        raise UsageError("--axes takes two different numbers, as in 0,2.")
    chosen = [check_index("axis", axis, len(directions)) for axis in axes]
    chosen.append(min({*range(len(directions))} - {*chosen}, default=0))
    centred = vectors - vectors.mean(axis=0)
    coordinates = centred @ directions[chosen].T
    shares = np.square(coordinates).sum(axis=0) / max(float(np.square(centred).sum()), 1e-30)
    return WordMap(
        words, coordinates, chosen, shares.tolist(), _clusters(unit(centred)), method, pieces
    )


def _clusters(directions: Array) -> list[int]:
    """Keep joining the two most alike groups, while they are more alike than chance makes them."""
    count = len(directions)
    alike = (directions @ directions.T).astype(np.float64)  # the mean cosine between two groups
    np.fill_diagonal(alike, -np.inf)
    group, sizes = np.arange(count), np.ones(count)
    while alike.max() > 0.5 / directions.shape[1] ** 0.5:
        a, b = divmod(int(alike.argmax()), count)
        alike[a] = alike[:, a] = (sizes[a] * alike[a] + sizes[b] * alike[b]) / (sizes[a] + sizes[b])
        alike[b] = alike[:, b] = -np.inf
        sizes[a] += sizes[b]
        group[group == b] = a
    numbers = {old: new for new, old in enumerate(dict.fromkeys(group.tolist()))}
    return [numbers[old] for old in group.tolist()]
