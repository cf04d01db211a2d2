"""What does one head read and write? Its QK and OV circuits, token by token.

QK says which token attends to which. OV says what attending to a token does to the logits.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.composition import Composition, at_any_distance, compositions, output_weights
from gptcli.analysis.direct_effects import TokenEffect, direct_logits, strongest
from gptcli.analysis.heads import opening_id
from gptcli.analysis.random_tokens import common_tokens
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.policy import job
from gptcli.errors import GptError, UsageError, note
from gptcli.model.taps import capture
from gptcli.model.transformer import forward
from gptcli.result import Result
from gptcli.text.words import word_ids

AMONG = 5  # a token counts as copied if it is among so many that the head raises most
_TOKENS, _MOST_WORDS, _AT_ONCE, _SHOWN = 2048, 2048, 256, 3


@dataclass(frozen=True)
class Reading:
    """A row of the QK circuit: the keys that this query scores highest."""

    token: str
    id: int
    keys: list[TokenEffect]


@dataclass(frozen=True)
class Writing:
    """A row of the OV circuit: the logits that move most when the head attends to this token."""

    token: str
    id: int
    promotes: list[TokenEffect]
    suppresses: list[TokenEffect]


@dataclass(frozen=True)
class HeadCircuits(Result):
    layer: int
    head: int
    copying: float  # the share of the tokens whose own logit is among those raised most
    suppression: float  # the same, of those lowered most
    matching: float  # the share of the queries whose best key is the same token
    eigenvalue_score: float  # Σλ / Σ|λ| of OV: 1 if it only copies, -1 if it only suppresses
    tokens: int  # that the shares are of
    words: list[str]  # if the user chose them
    qk: list[Reading]
    ov: list[Writing]
    earlier: list[Composition]  # strongest first
    later: list[Composition]
    chance_copying: float
    chance_composition: float  # of random matrices
    rotary: bool


def head_circuits(
    model: Checkpoint, layer: int, head: int, words: Sequence[str], top: int
) -> HeadCircuits:
    model.require_decoder()
    config, chosen = model.config, _first_tokens(model, words)
    common = common_tokens(model.tokenizer)[:_TOKENS]
    ids = np.concatenate([chosen, np.setdiff1d(common, chosen)])
    count, top = len(chosen) or len(ids), max(top, min(len(chosen), 50))
    # Less their means, which hold the biases and whatever all tokens share.
    q, k, v = (x - x.mean(axis=0) for x in _token_qkv(model, ids, layer, head))

    scores = at_any_distance(config, q[:count]) @ k.T * config.score_scale(layer)  # [query, key]
    # [head_width, vocab]
    to_logits = direct_logits(model, output_weights(model.transformer, layer)[head])
    above, below, sizes = _own_ranks(v[:count], to_logits, ids)
    eigenvalues = np.linalg.eigvals(to_logits[:, ids] @ v)  # as of the [token, token] circuit
    labels = model.tokenizer.labels(ids)

    def reading(row: int) -> Reading:
        best = np.argsort(-scores[row], kind="stable")[:_SHOWN]
        keys = [TokenEffect(labels[n], int(ids[n]), float(scores[row, n])) for n in best]
        return Reading(labels[row], int(ids[row]), keys)

    def writing(row: int) -> Writing:
        ends = (strongest(model, v[row] @ to_logits, _SHOWN, sign) for sign in (1, -1))
        return Writing(labels[row], int(ids[row]), *ends)

    queries = np.argsort(-scores.max(axis=1), kind="stable")
    if not words:  # one query for each best key, or a single key could fill the list
        queries = queries[np.sort(np.unique(scores.argmax(axis=1)[queries], return_index=True)[1])]
    earlier, later = (
        sorted(side, key=lambda x: -max(x.q, x.k, x.v))
        for side in compositions(model.transformer, layer, head)
    )
    return HeadCircuits(
        layer,
        head,
        float(np.mean(above < AMONG)),
        float(np.mean(below < AMONG)),
        float(np.mean(scores.argmax(axis=1) == np.arange(count))),
        float(eigenvalues.sum().real / (np.abs(eigenvalues).sum() or 1)),
        count,
        list(words),
        list(map(reading, queries[:top])),
        list(map(writing, np.argsort(-sizes, kind="stable")[:top])),
        earlier,
        later,
        min(AMONG / model.tokenizer.vocab_size, 1),
        config.width**-0.5,
        config.positions == "rope",
    )


def _first_tokens(model: Checkpoint, words: Sequence[str]) -> Ids:
    if len(words) > _MOST_WORDS:
        raise UsageError(f"That is {len(words):,} words, and the limit is {_MOST_WORDS:,}.")
    spelled = {word: word_ids(model.tokenizer, word) for word in words}
    if split := [repr(word) for word, ids in spelled.items() if len(ids) > 1]:
        listed = ", ".join(split[:8]) + ", …" * (len(split) > 8)
        note(f"These words take several tokens, and the first stands for each: {listed}.")
    return np.array(list(dict.fromkeys(ids[0] for ids in spelled.values())), np.intp)


def _token_qkv(model: Checkpoint, ids: Ids, layer: int, head: int) -> list[Array]:
    """The head's query, key and value for each token alone: three of [token, head_width].

    Many models finish embedding a token in their first layer. So a later head is given the stream
    as that layer leaves it, with the token read after a start token.
    """
    transformer, config = model.transformer, model.config
    if config.context < 2:
        raise GptError("In a context of one token, a head has nothing to attend to.")
    shared = head // (config.heads // config.kv_heads)
    places = {f"blocks.{layer}.attn.{x}": head if x == "q" else shared for x in "qkv"}
    pairs = np.column_stack([np.full(len(ids), opening_id(model.tokenizer)), ids])
    found = []
    with job(config, 3 * len(ids) / config.layers):
        for some in np.split(pairs, range(_AT_ONCE, len(pairs), _AT_ONCE)):
            stream, (taps, kept) = forward(transformer, some, depth=min(layer, 1)), capture(places)
            entering = layer, np.ascontiguousarray(stream[:, 1:])
            forward(transformer, some[:, 1:], taps=taps, restart=entering, depth=layer + 1)
            found.append([kept[name][:, 0, place].copy() for name, place in places.items()])
    return [np.concatenate(parts) for parts in zip(*found, strict=True)]


def _own_ranks(values: Array, to_logits: Array, ids: Ids) -> Array:
    """For each token: how many others it raises at least as much as itself, how many no more,
    and the size of its largest effect."""
    parts = []
    for start in range(0, len(values), _AT_ONCE):
        logits = values[start : start + _AT_ONCE] @ to_logits
        own = np.take_along_axis(logits, ids[start : start + len(logits), None], axis=1)
        above, below = (np.count_nonzero(x, axis=1) - 1 for x in (logits >= own, logits <= own))
        parts.append([above, below, np.maximum(logits.max(axis=1), -logits.min(axis=1))])
    return np.concatenate(parts, axis=1)
