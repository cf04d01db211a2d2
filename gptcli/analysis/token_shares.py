"""How much each input token matters to a prediction: the second half of `inspect why`."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from gptcli.analysis.contrast import Contrast
from gptcli.analysis.input_gradients import FIRST_POINTS, TOLERANCE, integrated_gradients
from gptcli.analysis.occlusion import occluded_scores, worth_measuring
from gptcli.analysis.random_tokens import substitutes
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.model.cache import Cache
from gptcli.model.parameters import flops_a_token
from gptcli.text.tokens import Tokens

Method = Literal["occlusion", "integrated-gradients"]

_SUBSTITUTES = 4  # for each token. Any single one has a meaning of its own, which would show.
_WORK = 1e12  # arithmetic operations: some seconds
_MOST_POINTS, _FAIR_POINTS = 256, 64  # on one path of integrated gradients


@dataclass(frozen=True)
class TokenShare:
    """How much higher the score is with this token than with random ones in its place."""

    token: str
    id: int
    attribution: float | None  # the mean over those; None if a long text left it unmeasured
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Completeness:
    """Integrated gradients should sum to the score's rise from the baseline."""

    baseline: float  # the mean score of the texts of random tokens
    rise: float
    total: float  # of the tokens' shares
    holds: bool
    points: int  # at which the gradient was taken


def token_shares(
    model: Checkpoint,
    tokens: Tokens,
    cache: Cache | None,
    wanted: Contrast,
    score: float,
    method: Method,
    at_least: int,
    seed: int,
) -> tuple[list[TokenShare], Completeness | None]:
    """`cache` holds a decoder's pass over the text. An encoder's mask is never replaced."""
    ids, is_causal = np.array(tokens.ids), model.config.causal
    masks = [] if is_causal else [wanted.position]
    others = substitutes(model.tokenizer, ids, _SUBSTITUTES, seed)
    others[:, masks] = ids[masks]
    in_matrices, for_each_key = flops_a_token(model.config)
    keys = len(ids) / 2 if is_causal else len(ids)
    budget, completeness = int(_WORK / (in_matrices + for_each_key * keys)), None  # in tokens
    if method == "occlusion":
        fewest = at_least + len(masks)
        positions = worth_measuring(model, ids, wanted, budget // _SUBSTITUTES, fewest)
        shares = score - occluded_scores(model, ids, cache, wanted, others, positions)
    else:
        positions = np.arange(len(ids))
        shares, completeness = _integrate(model, ids, others, wanted, score, budget)
    measured = {
        at: (float(each.mean()), float(each.min()), float(each.max()))
        for at, each in zip(positions.tolist(), shares.T, strict=True)
        if at not in masks
    }
    return [
        TokenShare(label, tokens.ids[at], *measured.get(at, (None, None, None)))
        for at, label in enumerate(tokens.labels)
    ], completeness


def _integrate(
    model: Checkpoint, ids: Ids, baselines: Ids, wanted: Contrast, score: float, budget: int
) -> tuple[Array, Completeness]:
    """[baseline, time]. A long text gets fewer baselines, and then fewer points on the path.

    The baselines are real tokens. A zero or mean embedding is so short that the first norm blows
    it up, and nearly all of the change then falls in the path's first instant.
    """
    points = max(budget // len(ids), FIRST_POINTS)
    baselines = baselines[: max(points // _FAIR_POINTS, 1)]
    each = min(points // len(baselines), _MOST_POINTS)
    paths = [integrated_gradients(model, ids, start, wanted, each) for start in baselines]
    shares = np.stack([path.shares for path in paths])
    baseline, total = float(np.mean([p.baseline for p in paths])), float(shares.mean(axis=0).sum())
    holds = abs(total - (score - baseline)) <= TOLERANCE * float(np.abs(shares).mean(axis=0).sum())
    used = sum(path.points for path in paths)
    return shares, Completeness(baseline, score - baseline, total, holds, used)
