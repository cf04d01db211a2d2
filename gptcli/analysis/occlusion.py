"""What is an input token worth? Replace it, run the model again, and see what is lost."""

from copy import copy

import numpy as np

from gptcli.analysis.contrast import Contrast
from gptcli.analysis.input_gradients import embeddings, input_gradients, log_score
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.generation.caches import gather
from gptcli.model.cache import Cache
from gptcli.model.transformer import forward

_BATCH_TOKENS = 256


def worth_measuring(
    model: Checkpoint, ids: Ids, contrast: Contrast, budget: int, at_least: int
) -> Ids:
    """Positions, in order. Each costs a run from there to the end, and `budget` is in tokens.

    If not all fit, one backward pass picks those to which the score is most sensitive. A
    gradient's size is a fair guide to that, though its sign says little about a whole token.
    """
    costs = len(ids) - np.arange(len(ids)) * model.config.causal  # an encoder runs it all again
    if costs.sum() <= budget or len(ids) <= at_least:
        return np.arange(len(ids))
    inputs = embeddings(model, ids)
    _, (gradient,) = input_gradients(model, inputs[None], contrast)
    ranked = np.argsort(-np.linalg.norm(gradient, axis=1) * np.linalg.norm(inputs, axis=1))
    affordable = int((costs[ranked].cumsum() <= budget).sum())
    return np.sort(ranked[: max(affordable, at_least)])


def occluded_scores(
    model: Checkpoint,
    ids: Ids,
    cache: Cache | None,
    contrast: Contrast,
    substitutes: Ids,
    positions: Ids,
) -> Array:
    """[substitute, position]: the score with that one token replaced. `cache` holds the text."""

    def run(batch: Ids) -> Array:
        places, tokens = batch.T
        rows = np.tile(ids, (len(batch), 1))
        rows[np.arange(len(batch)), places] = tokens
        start, before = 0, None
        if cache:
            start = int(places.min())  # nothing changes before it, so the cache still holds there
            before = gather([(_first(cache, start), 0, start)] * len(rows), len(ids) - start)[0]
        streams = forward(model.transformer, rows[:, start:], cache=before)
        return log_score(model, streams[:, contrast.position], contrast)

    changes = np.array([(at, token) for at in positions for token in substitutes[:, at]])
    batches = np.array_split(
        changes, min(-(-len(changes) * len(ids) // _BATCH_TOKENS), len(changes))
    )
    with job(model.config, len(changes) * len(ids) // 2), team(len(batches)) as workers:
        scores = np.concatenate(list(workers.map(run, batches)))
    return scores.reshape(len(positions), -1).T


def _first(cache: Cache, length: int) -> Cache:
    """The same store, cut short. Other threads are reading the cache itself."""
    shorter = copy(cache)
    shorter.length = length
    return shorter
