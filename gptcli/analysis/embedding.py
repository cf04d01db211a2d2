"""A text as one vector, pooled as a sentence model's own files say."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.analysis.embedding_input import TextReader
from gptcli.analysis.geometry import unit
from gptcli.analysis.lens import stream_names
from gptcli.arrays import Array, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.errors import UsageError, check_index, note
from gptcli.model.transformer import final_norm
from gptcli.result import HasOrigin, Result
from gptcli.running.vectors import vector_for_each
from gptcli.text.lines import excerpt
from gptcli.text.tokens import Tokens, is_word
from gptcli.text.words import in_a_sentence

_TEXTS_AT_ONCE = 2048  # sorted by length together
MOST_COMPARED = 2000

# [time, width] → [width]. The second argument is the first token's position.
_POOL: dict[str, Callable[[Array, int], Array]] = {
    "mean": lambda x, _: x.mean(axis=0),
    "cls": lambda x, _: x[0],
    "lasttoken": lambda x, _: x[-1],
    "max": lambda x, _: x.max(axis=0),
    "mean_sqrt_len_tokens": lambda x, _: x.sum(axis=0) / len(x) ** 0.5,
    "weightedmean": lambda x, first: np.average(x, 0, np.arange(first, first + len(x)) + 1),
}


@dataclass(frozen=True)
class Embeddings(HasOrigin):
    texts: list[str]
    vectors: Array  # [text, width]
    method: str  # how they were made, in words


@dataclass(frozen=True)
class TokenVectors(Result):
    """Each token's row of the embedding table: its vector before any context."""

    text: str
    tokens: list[str]
    ids: list[int]
    vectors: Array  # [token, width]


@dataclass(frozen=True)
class Similarities(Result):
    texts: list[str]
    similarity: Array  # [text, text]
    method: str
    word: str | None = None
    by_layer: Array | None = None  # [1 + layer, text, text]; the first is the input to layer 0
    # [1 + layer]: the mean cosine between the word in one text and the other words of another
    baseline: Array | None = None
    layer: int | None = None  # with `word`: the one that `similarity` is taken after


@dataclass(frozen=True)
class Match:
    text: str
    similarity: float


@dataclass(frozen=True)
class Search(Result):
    query: str
    matches: list[Match]
    searched: int


def embed(
    model: Checkpoint,
    groups: Iterable[Sequence[str]],
    layer: int | None = None,
    word: str | None = None,
    *,
    truncate: bool = False,
    prompt: str | None = None,
) -> Iterator[Embeddings]:
    """Vectors in order, a few thousand at a time. With `word`, that word's vector in each text.

    `prompt` names one of a sentence model's prompts, such as "query" or "document".
    """
    layers, reader = model.config.layers, TextReader(model, truncate, prompt)
    depth = check_index("layer", layers - 1 if layer is None else layer, layers) + 1
    pooling = reader.pooling
    if unknown := set(pooling.modes) - set(_POOL):
        raise UsageError(f"This model pools by {unknown.pop()!r}, which is not supported.")
    what = f"the word {word!r}" if word else f"{' and '.join(pooling.modes)} pooling"
    dense = pooling.dense if word is None and depth == layers else ()  # trained on nothing else
    method = f"{what} after layer {depth - 1}" + ", a dense layer" * len(dense)
    method += ", length 1" if pooling.normalize else ""
    for group in groups:
        for start in range(0, len(group), _TEXTS_AT_ONCE):
            texts = list(group[start : start + _TEXTS_AT_ONCE])
            model = model.resident() if len(texts) > 16 else model
            vectors = _vectors(model, texts, depth, reader, word)
            for step in dense:
                vectors = step(vectors)
            vectors = unit(vectors) if pooling.normalize else vectors
            yield Embeddings(texts, vectors[:, : pooling.width], method)
    if reader.cut:
        note(f"Cut {reader.cut:,} of the texts to their first {reader.longest:,} tokens.")


def _vectors(
    model: Checkpoint, texts: list[str], depth: int, reader: TextReader, word: str | None
) -> Array:
    split = model.read_each(texts) if word is not None else []
    rows = [tokens.ids for tokens in split] or reader.rows(texts)
    places, first = [tokens.find(word or "") for tokens in split], reader.unpooled()

    def pooled(group: list[int], streams: Array) -> Iterator[Array]:
        if depth == model.config.layers:
            streams = final_norm(model.transformer, streams)
        for index, padded in zip(group, streams, strict=True):
            x = padded[-len(rows[index]) :]
            if places:
                yield x[places[index]].mean(axis=0)
            else:
                start = min(first, len(x) - 1)
                yield np.concatenate([_POOL[m](x[start:], start) for m in reader.pooling.modes])

    return vector_for_each(model.transformer, rows, pooled, depth)


def token_vectors(model: Checkpoint, text: str) -> TokenVectors:
    tokens = model.read(in_a_sentence(model.tokenizer, text) if is_word(text) else text)
    rows = widened(model.transformer.weights["embed.weight"][tokens.ids])
    return TokenVectors(text, tokens.labels, tokens.ids, rows)


def compare(
    model: Checkpoint,
    texts: Sequence[str],
    layer: int | None = None,
    word: str | None = None,
    *,
    truncate: bool = False,
) -> Similarities:
    if len(texts) > MOST_COMPARED:
        raise UsageError(f"At most {MOST_COMPARED:,} texts can be compared in pairs. Try --search.")
    if word is None:
        (found,) = embed(model, [texts], layer, truncate=truncate)
        return Similarities(found.texts, _cosines(found.vectors), found.method)

    layers, model = model.config.layers, model.resident()
    layer = check_index("layer", layers - 1 if layer is None else layer, layers)
    names = ["blocks.0.resid_pre", *stream_names(model.config)]
    paths, others = [], {}
    for index, tokens in enumerate(map(model.read, texts)):
        places = tokens.find(word)
        streams = list(activations(model, tokens.ids, names).values())
        streams[-1] = final_norm(model.transformer, streams[-1])
        stages = np.stack(streams)  # [1 + layer, token, width]
        paths.append(stages[:, places].mean(axis=1))
        if rest := _other_words(tokens, word, places, model.config.causal):
            others[index] = np.mean([unit(stages[:, at].mean(axis=1)) for at in rest], axis=0)
    by_layer, baseline = _cosines(np.stack(paths, axis=1)), None
    if others and len(texts) > 1:
        # A mean of cosines is a dot product with a mean of unit vectors.
        directions = unit(np.stack(paths))
        total = directions.sum(axis=0)
        sums = [np.vecdot(total - directions[index], mean) for index, mean in others.items()]
        baseline = np.mean(sums, axis=0) / (len(texts) - 1)
    method = f"the word {word!r} after layer {layer}"
    return Similarities(list(texts), by_layer[layer + 1], method, word, by_layer, baseline, layer)


def _other_words(tokens: Tokens, word: str, places: list[int], causal: bool) -> list[list[int]]:
    """Their positions. A GPT's first token is left out: its vector is unlike any word's."""
    taken = {*places, *([0] if causal else [])}
    return [
        [at for at in each.positions if not tokens.labels[at].isspace()] or each.positions
        for each in tokens.words()
        if each.start is not None
        and each.text[:1].isalnum()
        and each.text.casefold() != word.strip().casefold()
        and each.positions
        and taken.isdisjoint(each.positions)
    ]


def search(query: Embeddings, lines: Iterable[Embeddings], top: int) -> Search:
    """Only the best so far are kept, so the lines may be any number."""
    direction, best, searched = unit(query.vectors[0]), list[Match](), 0
    for found in lines:
        cosines = unit(found.vectors) @ direction
        best += [Match(found.texts[i], float(cosines[i])) for i in largest(cosines, top)]
        best = sorted(best, key=lambda match: -match.similarity)[:top]
        searched += len(found.texts)
    if not searched:
        raise UsageError(
            f"There are no lines to search for {excerpt(query.texts[0])!r}. Give "
            "them with -i or on stdin."
        )
    return Search(query.texts[0], best, searched)


def _cosines(vectors: Array) -> Array:
    directions = unit(vectors)
    cosines: Array = (directions @ directions.mT).clip(-1, 1)
    return cosines
