"""What to tell the user about a run's outcome. Each remark rests on something that was measured."""

from gptcli.errors import GptError, note
from gptcli.training.record import Metric, Report
from gptcli.training.settings import TrainingSettings


class NothingLearned(GptError):
    """No step gave better weights than those that the run began with."""


def nothing_learned(
    settings: TrainingSettings, first_loss: float, chose_rate: bool
) -> NothingLearned:
    if chose_rate:
        cause = f"Try an --lr below {settings.lr:g}."
    elif settings.val:
        cause = "Lower learning rates did no better: is the text after --val like the corpus?"
    elif settings.source:
        cause = "Lower learning rates did no better: the model knows this kind of text already."
    else:
        cause = "Lower learning rates did no better: the text is too short, or too random."
    return NothingLearned(
        f"The model learned nothing: its loss on held-out text began at {first_loss:.3f} and was "
        f"never lower, so it is not kept. {cause}"
    )


def advise(report: Report, best: Metric, checked: list[Metric]) -> None:
    if report.conversations and report.val_loss_before is not None:
        _advise_on_conversations(report, best, checked)
        return
    if report.val_accuracy is not None:
        _advise_on_accuracy(report, checked[-1])
        return
    if report.best_step < report.steps:
        note(
            f"The loss on held-out text was lowest at step {report.best_step:,} of "
            f"{report.steps:,} and no lower after that, so those weights were kept."
        )
    by_heart = best.train_loss is not None and best.train_loss < 0.85 * (best.val_loss or 0)
    if report.passes > 8 and by_heart and report.val_is_new:
        note(
            "The model knows its own text far better than the held-out text, having read it "
            f"{report.passes:,.0f} times. More text would help it more than more time."
        )


def _advise_on_accuracy(report: Report, last: Metric) -> None:
    trained, held_out = last.train_accuracy or 0, last.val_accuracy or 0
    if report.best_step < report.steps:
        note(
            f"The held-out answers were best at step {report.best_step:,} of {report.steps:,}, "
            "so those weights were kept."
        )
    if trained > 0.9 and (report.val_accuracy or 0) < trained - 0.3:
        note(
            f"At the last step the model answered {trained:.0%} of its own lines and "
            f"{held_out:.0%} of the held-out ones, so it knows them by heart. More lines, more "
            "--steps or more --weight-decay may let it find the rule."
        )


def _advise_on_conversations(report: Report, last: Metric, checked: list[Metric]) -> None:
    lowest = min(checked, key=lambda metric: metric.val_loss or 0)
    if last.step < report.steps:
        note(f"The loss blew up after step {last.step:,}, so those weights were kept.")
    elif (last.val_loss or 0) > 1.2 * (lowest.val_loss or 0) + 0.05:
        note(
            f"The loss on held-out answers was lowest at step {lowest.step:,}, and rose as the "
            "model learned its own by heart. That suits facts. For a style or a skill, fewer "
            "--steps or more examples will do better on new questions."
        )
    elif report.passes < 1:
        note(
            f"The run saw only {report.passes:.0%} of the conversations. That can teach a style, "
            "but a fact must be seen several times: give it a longer --time."
        )
