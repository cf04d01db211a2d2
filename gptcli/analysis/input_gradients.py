"""A prediction as a function of the input embeddings: its gradient, and integrated gradients."""

from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.analysis.contrast import Contrast
from gptcli.arrays import Array, Ids, largest
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.autograd import gradients, track, value_of
from gptcli.engine.cpu.threads import team
from gptcli.engine.ops import finite
from gptcli.engine.policy import job
from gptcli.limits import require_memory
from gptcli.model.probabilities import cross_entropy
from gptcli.model.transformer import forward, readout
from gptcli.running.gradients import backward_bytes

TOLERANCE = 0.02  # of the shares' total size: the error that an integral may have
FIRST_POINTS = 9
_BATCH_TOKENS = 256


@dataclass(frozen=True)
class Integral:
    shares: Array  # [time]. If the integral is exact, they sum to the score less `baseline`.
    baseline: float  # the score where the path starts
    points: int


def log_score(model: Checkpoint, streams: Array, contrast: Contrast) -> Array:
    """[batch, width] → [batch]: log p(target), less log p(versus) if there is one.

    With both, that is their logit difference. One logit alone would not do: a change of input
    moves all the logits together, which changes no probability.
    """
    if contrast.versus is None:
        return -cross_entropy(model.logits(streams), np.full(streams.shape[0], contrast.ids[0]))
    scores: Array = (readout(model.transformer, streams) * contrast.direction).sum(axis=-1)
    return scores + contrast.bias


def embeddings(model: Checkpoint, ids: Ids) -> Array:
    """[time, width], without positions."""
    return activations(model, ids.tolist(), ["embed"])["embed"]


def input_gradients(model: Checkpoint, inputs: Array, contrast: Contrast) -> tuple[Array, Array]:
    """Embeddings [batch, time, width] → each row's score [batch], and its gradient."""
    batch, time, _ = inputs.shape
    require_memory(
        batch * backward_bytes(model.config, time), "The backward pass", "Shorten the text."
    )
    tracked, unread = track(inputs), np.zeros((batch, time), np.intp)
    with job(model.config, 2 * batch * time):
        streams = forward(model.transformer, unread, taps={"embed": lambda _: tracked})
        scores = log_score(model, streams[:, contrast.position], contrast)
        (gradient,) = gradients(scores, np.ones(batch, np.float32), [tracked])
    return finite(value_of(scores)), gradient


def integrated_gradients(
    model: Checkpoint, ids: Ids, baseline: Ids, contrast: Contrast, most_points: int
) -> Integral:
    """Slide every embedding from the baseline's to the text's, and add up each token's slope.

    A transformer's score changes in a few sudden steps along that path, which evenly spaced points
    miss. But the score is known at each point, so each interval's error is too: the worst are
    halved until the error is small, or the points run out.
    """
    start = embeddings(model, baseline)
    change = embeddings(model, ids) - start
    rows = max(_BATCH_TOKENS // len(ids), 1)

    def measure(alphas: Array) -> Array:
        """[point, 2 + time]: how far along it is, its score, and each token's slope."""
        scores, gradient = input_gradients(model, start + alphas[:, None, None] * change, contrast)
        return np.column_stack([alphas, scores, np.vecdot(gradient, change)])

    alphas = np.linspace(0, 1, FIRST_POINTS, dtype=np.float32)
    points = np.empty((0, 2 + len(ids)), np.float32)
    # A long text's backward pass takes much memory, so those run one at a time.
    with job(model.config, 2 * most_points * len(ids)), team(1 if rows == 1 else None) as workers:
        while True:
            batches = min(max(-(-len(alphas) // rows), workers.size), len(alphas))
            points = np.vstack([points, *workers.map(measure, np.array_split(alphas, batches))])
            points = points[points[:, 0].argsort()]
            alphas, scores, slopes = points[:, 0], points[:, 1], points[:, 2:]
            areas = np.diff(alphas)[:, None] * (slopes[:-1] + slopes[1:]) / 2  # trapezoids
            errors, shares = np.abs(areas.sum(axis=1) - np.diff(scores)), areas.sum(axis=0)
            if errors.sum() <= TOLERANCE * np.abs(shares).sum() or len(points) >= most_points:
                return Integral(shares, float(scores[0]), len(points))
            worst = largest(errors, min(len(points) // 3, most_points - len(points)))
            alphas = (alphas[worst] + alphas[worst + 1]) / 2
