"""One step of learning on one text, in memory: loss, gradient, update."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import Team
from gptcli.engine.ops import widened
from gptcli.errors import UsageError
from gptcli.limits import require_memory
from gptcli.model.parameters import count_parameters, part_of
from gptcli.result import Result
from gptcli.running.gradients import loss_and_gradients, training_bytes
from gptcli.running.scoring import losses
from gptcli.running.weights import trainable


@dataclass(frozen=True)
class PartGradient:
    part: str
    layer: int | None
    norm: float


@dataclass(frozen=True)
class TokenChange:
    token: str
    id: int
    probability_before: float
    probability_after: float


@dataclass(frozen=True)
class WeightChange:
    name: str
    index: list[int]
    before: float
    gradient: float
    after: float


@dataclass(frozen=True)
class LearningStep(Result):
    loss_before: float
    loss_after: float
    lr: float
    gradients: list[PartGradient]
    tokens: list[TokenChange]  # all but the first
    example: WeightChange  # the weight with the largest gradient


def learn(model: Checkpoint, text: str, lr: float | None = None) -> LearningStep:
    """Plain gradient descent. By default the rate aims to take a fifth off the loss."""
    model.require_decoder()
    if len(tokens := model.read(text)) < 2:
        raise UsageError("Learning needs two tokens: one to see and one to predict. Or add --bos.")
    if lr is not None and not 0 < lr < math.inf:
        raise UsageError("--lr must be above 0.")
    needed = 12 * count_parameters(model.config) + training_bytes(model.config, len(tokens))
    require_memory(needed, "One learning step", "Choose a smaller model or a shorter text.")
    student, rows, alone = trainable(model.transformer), [np.array(tokens.ids)], Team(1, None)
    (before,) = losses(student, rows, alone)
    loss, gradients = loss_and_gradients(student, rows, 1 / len(before))
    on_device, gradients = gradients, {name: widened(x) for name, x in gradients.items()}

    squares: defaultdict[tuple[str, int | None], float] = defaultdict(float)
    for name, gradient in gradients.items():
        part = part_of(name)
        layer = int(name.split(".")[1]) if part in ("attention", "mlp") else None
        squares[part, layer] += float(np.vdot(gradient, gradient))

    # A small step lowers the loss by rate · |gradient|². If it overshoots, the default is halved.
    rate = 2 * (lr or 0.2 * loss / max(sum(squares.values()), 1e-30))
    stepped = dict(student.weights)
    for _ in range(1 if lr else 8):
        rate /= 2
        for name, weight in student.weights.items():  # each takes the place of the last try's
            stepped[name] = weight - rate * on_device[name]
        (after,) = losses(replace(student, weights=stepped), rows, alone)
        if after.mean() < loss:
            break

    name = max(gradients, key=lambda name: max(gradients[name].max(), -gradients[name].min()))
    index = np.unravel_index(np.abs(gradients[name]).argmax(), gradients[name].shape)
    numbers = (float(each[name][index]) for each in (student.weights, gradients, stepped))
    probabilities = np.exp(-before).tolist(), np.exp(-after).tolist()
    return LearningStep(
        loss,
        float(after.mean()),
        rate,
        [PartGradient(*key, math.sqrt(total)) for key, total in squares.items()],
        list(map(TokenChange, tokens.labels[1:], tokens.ids[1:], *probabilities)),
        WeightChange(name, [int(i) for i in index], *numbers),
    )
