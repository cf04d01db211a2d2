"""When did each kind of head appear? The scores of heads.py, for each snapshot of a run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from gptcli.analysis.heads import BEHAVIOURS, HeadScore, HeadScores
from gptcli.checkpoint.locate import locate, split_version
from gptcli.errors import GptError, UsageError
from gptcli.result import Result

FORMED = 0.3  # of a head's attention


@dataclass(frozen=True)
class HeadsAtStep:
    step: int
    heads: list[HeadScore]
    first_loss: float | None
    repeat_loss: float | None


@dataclass(frozen=True)
class HeadHistory(Result):
    model: str
    length: int  # of the random tokens that repeat
    snapshots: list[HeadsAtStep]
    appears: dict[str, int | None]  # for each behaviour, the first step with a head above FORMED


def versions(names: Sequence[str]) -> tuple[str, dict[int, str]]:
    """One model's name, and those of its versions by step: all its snapshots, or those named."""
    if len(names) == 1:
        if kept := locate(names[0], weights=False).snapshots():
            return names[0], {step: f"{names[0]}@{step}" for step in kept}
        raise GptError(
            f"{names[0]} has no snapshots. `gpt train --snapshots N` keeps them. For a model on "
            "Hugging Face, name several revisions, as in OWNER/NAME@step512."
        )
    models, steps = set(), {}
    for name in names:
        model, version = split_version(name)
        if number := re.search("[0-9]{1,12}", version or ""):  # as in step512
            models.add(model)
            steps[int(number[0])] = name
    if len(models) != 1 or len(steps) < len(names):
        raise UsageError(
            "--heads follows one model. Name one run, or several versions of one model, each "
            "with its own step after the @."
        )
    return models.pop(), dict(sorted(steps.items()))


def heads_over_time(name: str, scores: dict[int, HeadScores]) -> HeadHistory:
    first, *others = scores.values()
    if any(len(other.heads) != len(first.heads) for other in others):
        raise GptError(f"These versions of {name} differ in their number of heads.")
    snapshots = [HeadsAtStep(at, x.heads, x.first_loss, x.repeat_loss) for at, x in scores.items()]
    appears = {
        behaviour: next(
            (x.step for x in snapshots if any(getattr(h, behaviour) > FORMED for h in x.heads)),
            None,
        )
        for behaviour in BEHAVIOURS
    }
    return HeadHistory(name, first.length, snapshots, appears)
