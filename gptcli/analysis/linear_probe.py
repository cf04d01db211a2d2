"""How well a linear classifier reads labels off vectors that it was not fitted to.

It is ridge regression from standardised vectors to one-hot labels. That needs only sums over the
rows, so they can stay on disk, and a fold's training sums are the whole less its own.
"""

from collections.abc import Callable, Iterable

import numpy as np

from gptcli.arrays import Array, Ids

FOLDS = 5
_PENALTY = 0.1  # times the width: a tenth of a standardised vector's squared length

Blocks = Callable[[], Iterable[tuple[Ids, Array]]]  # each time, all rows: their numbers and vectors


def stratified_folds(labels: Ids, random: np.random.Generator) -> Ids:
    """A fold for each row, with each label's rows dealt out evenly."""
    order, folds = np.lexsort([random.random(len(labels)), labels]), np.empty_like(labels)
    folds[order] = np.arange(len(labels)) % FOLDS
    return folds


def shuffled_within(labels: Ids, folds: Ids, random: np.random.Generator) -> Ids:
    """Each fold keeps its own mix of labels, so the folds suit the shuffled labels too."""
    shuffled = labels.copy()
    for fold in range(FOLDS):
        shuffled[folds == fold] = random.permutation(labels[folds == fold])
    return shuffled


def held_out_accuracies(blocks: Blocks, labellings: Ids, folds: Ids) -> Array:
    """One for each column of `labellings` [row, labelling]. Every row is held out once."""
    classes = int(labellings.max()) + 1

    def sums(fold: int | None) -> Array:
        """[1 + width, 1 + width + labelling × class]: of [1, x] times [1, x, targets]."""
        total: Array = np.zeros(())
        for rows, x in within(fold):
            targets = np.eye(classes)[labellings[rows]].reshape(len(rows), -1)
            total = total + np.hstack([x.T @ x, x.T @ targets])
        return total

    def within(fold: int | None) -> Iterable[tuple[Ids, Array]]:
        for rows, vectors in blocks():
            if (own := np.full(len(rows), True) if fold is None else folds[rows] == fold).any():
                yield rows[own], np.column_stack([np.ones(own.sum()), vectors[own]])

    whole, right = sums(None), np.zeros(labellings.shape[1])
    for fold in range(FOLDS):
        weights = _fitted(whole - sums(fold))
        for rows, x in within(fold):
            guesses = (x @ weights).reshape(len(rows), -1, classes).argmax(axis=2)
            right += (guesses == labellings[rows]).sum(axis=0)
    return right / len(labellings)


def _fitted(sums: Array) -> Array:
    """[1 + width, targets]. To standardise a feature is to penalise it by its variance."""
    size = len(sums)
    gram, count = sums[:, :size].copy(), sums[0, 0]
    squares = gram.diagonal()[1:] / count
    variances = squares - (gram[0, 1:] / count) ** 2
    floor = 1e-8 * squares.mean() + 1e-20  # a feature that never varies gets no weight
    features = np.arange(1, size)
    gram[features, features] += _PENALTY * (size - 1) * (variances + floor)
    return np.linalg.solve(gram, sums[:, size:])
