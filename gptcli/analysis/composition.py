"""Which heads could talk to each other? (Elhage et al., 2021)

A head writes to the stream through its OV matrix, and a later one reads through a matrix of its
own. Their composition is ‖read · write‖ / (‖read‖ ‖write‖), in Frobenius norms.
"""

from dataclasses import dataclass

import numpy as np

from gptcli.analysis.direct_effects import gain, through_norm
from gptcli.arrays import Array
from gptcli.engine.ops import widened
from gptcli.model.config import Config
from gptcli.model.parameters import qkv_widths
from gptcli.model.positions import rope_frequencies, rope_rotations, rotate
from gptcli.model.transformer import Transformer

DISTANCES = 64  # over which rotary positions are averaged


@dataclass(frozen=True)
class Composition:
    """With one other head: through the later one's queries, keys and values."""

    layer: int
    head: int
    q: float
    k: float
    v: float


def compositions(
    model: Transformer, layer: int, head: int
) -> tuple[list[Composition], list[Composition]]:
    """With every earlier head, and with every later one."""
    own_reads, own_writes = _factors(model, layer)
    earlier: list[Composition] = []
    later: list[Composition] = []
    for other in range(model.config.layers):
        if other == layer:
            continue
        reads, writes = _factors(model, other)
        joined = own_reads[:, [head]] @ writes if other < layer else reads @ own_writes[head]
        scores = np.linalg.norm(joined, axis=(2, 3)).T.tolist()  # [head, q k v]
        found = [Composition(other, n, *row) for n, row in enumerate(scores)]
        (earlier if other < layer else later).extend(found)
    return earlier, later


def output_weights(model: Transformer, layer: int) -> Array:
    """[head, head_width, width]: what each number of a head's output adds to the stream."""
    config, weight = model.config, widened(model.weights[f"blocks.{layer}.attn.out.weight"])
    return weight.T.reshape(config.heads, config.head_width, config.width)


def at_any_distance(config: Config, queries: Array) -> Array:
    """[..., head_width]: queries whose product with a key is its mean over the nearer distances."""
    if config.positions != "rope":
        return queries
    distances = np.arange(1, min(DISTANCES, config.context) + 1)
    turns = rope_rotations(distances, rope_frequencies(config.rope, config.head_width))
    return rotate(np.ascontiguousarray(queries), turns.mean(axis=0))


def _factors(model: Transformer, layer: int) -> tuple[Array, Array]:
    """Reading [q k v, head, head_width, width] and writing [head, width, head_width], of norm 1.

    QK and OV are each a product of two thin matrices. The far one matters only through its Gram
    matrix, so the square root of that stands in for it, and no width × width matrix is made.
    """
    config, block = model.config, f"blocks.{layer}"
    qkv = through_norm(model, f"{block}.ln1", widened(model.weights[f"{block}.attn.qkv.weight"]))
    parts = np.split(qkv, np.cumsum(qkv_widths(config))[:2])
    q, k, v = (part.reshape(-1, config.head_width, config.width) for part in parts)
    k, v = (x.repeat(config.heads // config.kv_heads, axis=0) for x in (k, v))
    q = at_any_distance(config, q.mT * gain(model, f"{block}.attn.q_norm")).mT
    k = (k.mT * gain(model, f"{block}.attn.k_norm")).mT
    out = output_weights(model, layer)
    if config.norm == "layer":  # no reader sees the mean
        out = out - out.mean(axis=-1, keepdims=True)
    reads = np.stack([_gram_root(k) @ q, _gram_root(q) @ k, _gram_root(out) @ v])
    return _of_norm_one(reads), _of_norm_one(_gram_root(v) @ out).mT


def _gram_root(thin: Array) -> Array:
    """R with RᵀR = thin · thinᵀ."""
    values, vectors = np.linalg.eigh(thin @ thin.mT)
    root: Array = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT
    return root


def _of_norm_one(matrices: Array) -> Array:
    """One that is all zeros, as in a new model, stays so."""
    norms = np.linalg.norm(matrices, axis=(-2, -1), keepdims=True)
    scaled: Array = matrices / np.where(norms, norms, 1)
    return scaled
