"""Telling the model where each token stands. Attention alone cannot see order."""

import math
from functools import cache

import numpy as np

from gptcli.arrays import Array, Ids, Mask
from gptcli.engine.derivatives import Rules
from gptcli.engine.ops import op, with_derivative
from gptcli.model.config import Rope


def token_positions(tokens: int, padding: Mask | None, visible: Mask | None) -> Ids:
    """Where each token stands in its own text: [batch, tokens], or one row for all."""
    positions: Ids = np.arange(tokens)[None]
    if padding is not None:  # it takes up no position
        positions = np.maximum(positions - padding[:, :tokens].cumsum(axis=1), 0)
    if visible is not None:  # a token's position is the number of tokens that it sees before it
        positions = visible.sum(axis=1)[None] - 1
    return positions


def sinusoids(positions: Ids, width: int) -> Array:
    """The first Transformer's fixed position vectors, sin and cos in turn: [...] → [..., width]."""
    dimension = np.arange(width)
    angles = positions[..., None] / 10_000 ** (dimension // 2 * 2 / width)
    return np.where(dimension % 2, np.cos(angles), np.sin(angles)).astype(np.float32)


def distance_buckets(queries: range, keys: int, buckets: int, farthest: int = 128) -> Ids:
    """[query, key]: which learned bias each pair takes. Half of them are for later keys.

    Near distances have a bucket each. Farther ones share buckets that widen logarithmically.
    """
    ahead = np.arange(keys) - np.array(queries)[:, None]
    distance, each_way, exact = np.abs(ahead), buckets // 2, buckets // 4
    share = np.log2(np.maximum(distance, exact) / exact) / np.log2(farthest / exact)
    shared = np.minimum(exact + (share * (each_way - exact)).astype(int), each_way - 1)
    bucket: Ids = np.where(distance < exact, distance, shared) + each_way * (ahead > 0)
    return bucket


def distance_bias(table: Array, queries: range, keys: int) -> Array:
    """[buckets, heads] → [1, heads, query, key], to add to every layer's attention scores."""
    bias: Array = table.T[None, :, distance_buckets(queries, keys, len(table))]
    return bias


@cache
def rope_frequencies(rope: Rope, head_width: int) -> Array:
    """Radians a position for each pair of a head's dimensions, fastest first: [head_width / 2]."""
    turning = int(head_width * rope.fraction)
    exponents = np.arange(0, turning, 2, dtype=np.float32) / max(turning, 1)
    # Rounded to float32 at the steps where transformers rounds: far positions magnify a last bit.
    frequencies = 1 / (rope.theta ** exponents.astype(np.float64)).astype(np.float32)
    unstretched: Array | float = 0.0
    if rope.llama3:
        low, high, context = rope.llama3
        turns_in_context = frequencies * context / (2 * np.pi)
        unstretched = ((turns_in_context - low) / (high - low)).clip(0, 1)
    elif rope.yarn:
        unstretched = _yarn_ramp(rope.theta, turning, *rope.yarn)
    frequencies = (1 - unstretched) * frequencies / rope.stretch + unstretched * frequencies
    return np.pad(
        frequencies, (0, (head_width - turning) // 2)
    )  # the rest of the head stands still


def _yarn_ramp(
    theta: float, width: int, few: float, many: float, context: float, whole_pairs: bool
) -> Array:
    """For each pair: 1 if it made `many` turns in the original context, 0 if only `few`."""
    first, last = (
        width / 2 * math.log(context / (2 * math.pi * turns), theta) for turns in (many, few)
    )
    if whole_pairs:
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, width - 1)
    pairs = np.arange(width // 2, dtype=np.float32)
    ramp: Array = 1 - ((pairs - first) / (last - first or 0.001)).clip(0, 1)
    return ramp


def rope_rotations(positions: Ids, frequencies: Array) -> Array:
    """Each rotation as a complex number of length 1: [...] → [..., head_width / 2]."""
    angles = positions[..., None].astype(np.float32) * frequencies
    rotations: Array = np.cos(angles) + 1j * np.sin(angles)
    return rotations


def _rotate_derivative(y: Array, x: Array, rotations: Array) -> Rules:
    """The gradient turns back by the same angle."""
    return [lambda dy: rotate(dy if dy.strides[-1] == dy.itemsize else dy.copy(), rotations.conj())]


@op
@with_derivative(_rotate_derivative, rotations=np.exp(1j * np.arange(3)))
def rotate(x: Array, rotations: Array) -> Array:
    """Turn each pair of neighbouring numbers in x, seen as a point in the complex plane.

    When both q and k are turned, their dot product depends only on the difference between
    their angles, and so on the distance between the two tokens.
    """
    pairs = x.view(np.promote_types(x.dtype, np.complex64))
    turned: Array = pairs * rotations
    return turned.view(x.dtype)
