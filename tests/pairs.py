"""Pairs of different lengths for models with random weights. Ids stand for the texts."""

import numpy as np

# (tokens, place of the first difference). One differs at once, and one at its end alone.
_SHAPES = [(7, 3), (4, 0), (9, 8), (9, 2), (2, 1)]


def random_pairs(seed=0):
    random, pairs = np.random.default_rng(seed), []
    for length, differs in _SHAPES:
        *clean, other, target, versus = random.choice(280, length + 3, replace=False).tolist()
        corrupt = [*clean[:differs], other, *clean[differs + 1 :]]
        pairs.append({"clean": clean, "corrupt": corrupt, "target": target, "versus": versus})
    return pairs
