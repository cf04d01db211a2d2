"""Attention: each token gathers information from the tokens that it finds relevant."""

from collections.abc import Callable

import numpy as np

from gptcli.model.arrays import Array, Ids
from gptcli.model.ops import softmax
from gptcli.model.tape import Backward, Gradients, differentiable, is_recording

# Queries are handled this many at a time. That skips most masked scores, keeps the work in
# the processor's cache, and makes memory grow with the text's length and not with its square.
_TILE = 64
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
    padding: Ids | None = None,
    tap: Callable[[str, Array], Array] | None = None,
) -> tuple[Array, Backward]:
    """softmax(scale · q·kᵀ + mask) · v, for every head. The result has the shape of q.

    The queries belong to the last tokens; keys and values may start earlier, in a cache.
    `padding` counts the filler tokens at the start of each row. A `tap` sees the whole of
    the scores and of the pattern, as [batch, heads, query, key].
    """
    batch, queries, heads, _ = q.shape
    keys, kv_heads = k.shape[1:3]

    def by_head(x: Array) -> Array:
        """A view as [batch, kv_heads, heads that share them, time, head_width]."""
        return x.reshape(batch, x.shape[1], kv_heads, -1, x.shape[3]).transpose(0, 2, 3, 1, 4)

    def tapped(name: str, x: Array) -> Array:
        return tap(name, x.reshape(batch, heads, queries, keys)).reshape(x.shape) if tap else x

    z = np.empty(q.shape, q.dtype)
    query, key, value, mixed = by_head(q * scale), by_head(k), by_head(v), by_head(z)
    tiles = []
    step = queries if tap else _TILE
    for start in range(0, queries, step):
        count = min(step, queries - start)
        visible = keys - queries + start + count if causal else keys
        rows, columns = np.s_[..., start : start + count, :], np.s_[..., :visible, :]

        scores = query[rows] @ key[columns].mT  # [..., query, key]
        if causal and count > 1:  # no token sees a later one
            np.copyto(scores[..., -count:], _HIDDEN, where=~np.tri(count, dtype=bool))
        if padding is not None:
            filler = np.arange(visible) < padding.reshape(batch, 1, 1, 1, 1)
            np.copyto(scores, _HIDDEN, where=filler)
        scores = tapped("attn.attn_scores", scores)
        pattern = tapped("attn.pattern", softmax(scores, out=scores))
        np.matmul(pattern, value[columns], out=mixed[rows])
        if is_recording():
            tiles.append((rows, columns, pattern))

    def backward(dz: Array) -> Gradients:
        dq, dk, dv = np.empty_like(z), np.zeros(k.shape, k.dtype), np.zeros(v.shape, v.dtype)
        dmixed = by_head(dz)
        # The softmax's derivative needs each row's Σ pattern · dpattern, which equals z · dz.
        average = np.vecdot(dmixed, mixed)[..., None]
        for rows, columns, pattern in tiles:
            dscores = dmixed[rows] @ value[columns].mT
            dscores -= average[rows]
            dscores *= pattern
            np.matmul(dscores, key[columns], out=by_head(dq)[rows])
            by_head(dk)[columns] += _sum_sharers(dscores.mT @ query[rows])
            by_head(dv)[columns] += _sum_sharers(pattern.mT @ dmixed[rows])
        dq *= scale
        return dq, dk, dv

    return z, backward


def _sum_sharers(x: Array) -> Array:
    return x if x.shape[2] == 1 else x.sum(axis=2, keepdims=True)
