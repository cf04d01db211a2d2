"""Attention: each token gathers information from the tokens that it finds relevant."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gptcli.fusion import fused
from gptcli.model.arrays import Array, Mask
from gptcli.model.ops import softmax
from gptcli.model.tape import Backward, Gradients, differentiable, is_recording
from gptcli.threads import each

# Queries are handled this many at a time. That skips most masked scores, keeps the work in
# the processor's cache, and makes memory grow with the text's length and not with its square.
_TILE = 64
_MANY_SCORES = 60_000_000  # enough to repay sharing the tiles among the cores
_HIDDEN = -1e30  # a score that the softmax turns into 0; -inf would make NaN of a padding row


@differentiable
def split_heads(
    qkv: Array, *, heads: int, kv_heads: int
) -> tuple[tuple[Array, Array, Array], Backward]:
    """[batch, time, all] → queries, keys and values, each [batch, time, its heads, head_width]."""
    parts = qkv.reshape(*qkv.shape[:2], heads + 2 * kv_heads, -1)
    q, k, v = parts[:, :, :heads], parts[:, :, heads:-kv_heads], parts[:, :, -kv_heads:]
    return (q, k, v), lambda *grads: (np.concatenate(grads, axis=2).reshape(qkv.shape),)


@differentiable
def join_heads(z: Array) -> tuple[Array, Backward]:
    """[batch, time, heads, head_width] → [batch, time, heads · head_width]."""
    return z.reshape(*z.shape[:2], -1), lambda dy: (dy.reshape(z.shape),)


@differentiable
def attend(
    q: Array,
    k: Array,
    v: Array,
    *,
    scale: float,
    causal: bool,
    filler: Array | None = None,
    tap: Callable[[str, Array], Array] | None = None,
) -> tuple[Array, Backward]:
    """softmax(scale · q·kᵀ + mask) · v, for every head. The result has the shape of q.

    The queries belong to the last tokens; keys and values may start earlier, in a cache.
    `filler` is a mask from `hiding`. A `tap` sees the whole of the scores and of the pattern,
    as [batch, heads, query, key].
    """
    batch, queries, heads, _ = q.shape
    keys, kv_heads = k.shape[1:3]

    def by_head(x: Array) -> Array:
        """A view as [batch, kv_heads, heads that share them, time, head_width]."""
        return x.reshape(batch, x.shape[1], kv_heads, -1, x.shape[3]).transpose(0, 2, 3, 1, 4)

    def tapped(name: str, x: Array) -> Array:
        return tap(name, x.reshape(batch, heads, queries, keys)).reshape(x.shape) if tap else x

    z = np.empty_like(q, order="C")
    query, key, value, mixed = by_head(q), by_head(k), by_head(v), by_head(z)
    step = queries if tap else _TILE

    def tile(start: int) -> tuple[slice, slice, Array] | None:
        rows = slice(start, stop := min(start + step, queries))
        seen = slice(keys - queries + stop if causal else keys)  # the keys that these may see

        scores = query[..., rows, :] @ key[..., seen, :].mT  # [..., query, key]
        future = _future(*scores.shape[-2:], q.dtype) if causal and stop > start + 1 else None
        masks = future, None if filler is None else filler[..., seen]
        if tap:
            scores = tapped("attn.attn_scores", _masked(scores, scale, *masks))
            pattern = tapped("attn.pattern", softmax(scores))
        else:
            pattern = _pattern(scores, scale, *masks)
        np.matmul(pattern, value[..., seen, :], out=mixed[..., rows, :])
        return (rows, seen, pattern) if is_recording() else None

    tiles = each(tile, range(0, queries, step), in_parallel=heads * queries * keys > _MANY_SCORES)

    def backward(dz: Array) -> Gradients:
        dq, dmixed = np.empty_like(z), by_head(dz)
        dk = dv = None
        for rows, seen, pattern in filter(None, reversed(tiles)):  # the last tile sees every key
            dpattern = dmixed[..., rows, :] @ value[..., seen, :].mT
            dscores = _through_softmax(dpattern, pattern, scale)
            np.matmul(dscores, key[..., seen, :], out=by_head(dq)[..., rows, :])
            dk = _collected(dk, dscores.mT @ query[..., rows, :])
            dv = _collected(dv, pattern.mT @ dmixed[..., rows, :])
        return dq, *(x[:, :, 0].swapaxes(1, 2) for x in (dk, dv) if x is not None)

    return z, backward


def hiding(padding: Mask) -> Array:
    """[batch, keys] → [batch, 1, 1, 1, keys]: added to the scores, it hides those keys."""
    return padding[:, None, None, None] * np.float32(_HIDDEN)


@fused
def _pattern(scores: Array, scale: float, *masks: Array | None) -> Array:
    return softmax(_masked(scores, scale, *masks))


def _masked(scores: Array, scale: float, *masks: Array | None) -> Array:
    scores *= scale
    for mask in masks:
        if mask is not None:
            scores += mask
    return scores


@fused
def _through_softmax(dpattern: Array, pattern: Array, scale: float) -> Array:
    """A row sums to 1, so a score gains only where its gradient is above the row's average."""
    dpattern -= (dpattern * pattern).sum(axis=-1, keepdims=True)
    dpattern *= pattern * scale
    return dpattern


@lru_cache(maxsize=64)
def _future(queries: int, keys: int, dtype: np.dtype[Any]) -> Array:
    """[queries, keys]: no token sees a later one. Each row is a view into one line of numbers."""
    line = np.repeat(np.array([0, _HIDDEN], dtype), [keys, queries - 1])
    return sliding_window_view(line, keys)[::-1]


def _collected(total: Array | None, part: Array) -> Array:
    """A key's or value's gradient adds up over the tiles, and over the heads that share it."""
    if part.shape[2] > 1:
        part = part.sum(axis=2, keepdims=True)
    if total is None:
        return part
    total[..., : part.shape[-2], :] += part
    return total
