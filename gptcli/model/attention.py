"""Attention: each token gathers information from the tokens that it finds relevant."""

import numpy as np

from gptcli.arrays import Array, Mask
from gptcli.engine.cpu.fusion import fused
from gptcli.engine.cpu.tiles import MASKED, band, tiled
from gptcli.engine.ops import matmul, op, upper_triangle
from gptcli.model.activations import soft_cap
from gptcli.model.positions import token_positions
from gptcli.model.probabilities import softmax
from gptcli.model.taps import NamedTap, no_tap


@op
@tiled
def attend(
    q: Array,
    k: Array,
    v: Array,
    mask: Array,
    scale: float,
    tap: NamedTap | None = None,
    *,
    cap: float = 0,
) -> Array:
    """softmax(q·kᵀ / √d + mask) · v. q, k, v and the result are [batch, heads, time, d]."""
    dot_products = matmul(q, k.mT)  # [batch, heads, query, key]
    pattern = attention_pattern(dot_products, scale, mask, tap=tap or no_tap, cap=cap)
    return matmul(pattern, v)


@fused
def attention_pattern(
    dot_products: Array, scale: float, mask: Array, *, tap: NamedTap, cap: float = 0
) -> Array:
    """How much each query takes from each key. `scale` is 1 / √d."""
    scores = dot_products * scale
    if cap:
        scores = soft_cap(scores, cap)
    scores = tap("attn.attn_scores", scores + mask)
    return tap("attn.pattern", softmax(scores))


def attention_mask(
    queries: int,
    keys: int,
    causal: bool,
    padding: Mask | None,
    visible: Mask | None = None,
    window: int = 0,
) -> Array:
    """[..., query, key]: 0 where a query may look, and a huge negative number where it may not.

    The queries are the last tokens; with a cache, the keys start earlier.
    With a sliding window, a query sees only that many tokens of its own text, ending with itself.
    """
    mask = upper_triangle(queries, keys, MASKED) if causal else np.zeros((1, keys), np.float32)
    if 0 < window < keys:
        if padding is None and visible is None:
            return band(queries, keys, window)
        positions = token_positions(keys, padding, visible)[:, None]  # [batch, 1, key]
        too_early = positions[..., None, :] <= positions[..., -queries:, None] - window
        mask = mask + too_early * np.float32(MASKED)
    if padding is not None:  # [batch, key]
        mask = mask + padding[:, None, None, :keys] * np.float32(MASKED)
    return mask if visible is None else mask + ~visible * np.float32(MASKED)
