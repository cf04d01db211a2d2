"""Directions, and flat pictures of many dimensions."""

import numpy as np

from gptcli.arrays import Array


def unit(vectors: Array) -> Array:
    """Each vector scaled to length 1, so that a dot product is a cosine."""
    lengths = np.sqrt(np.vecdot(vectors, vectors)[..., None])
    scaled: Array = vectors / np.maximum(lengths, 1e-12)
    return scaled


def principal_axes(vectors: Array) -> tuple[Array, Array]:
    """PCA: the directions [axis, width] along which the vectors differ most, and their shares."""
    _, spreads, axes = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    # An axis and its opposite are equally good. Fixing the sign makes maps repeatable.
    axes *= np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1, keepdims=True), axis=1))
    return axes, spreads**2 / max(float((spreads**2).sum()), 1e-30)
