"""What the shipped examples are said to show."""

import pytest
from helpers import ROOT

import gptcli

pytestmark = pytest.mark.filterwarnings("ignore::gptcli.errors.Note")


@pytest.fixture(autouse=True)
def examples(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")


def test_an_induction_head_appears_suddenly_and_does_the_copying():
    report = gptcli.train(config="examples/induction.yaml")
    history = gptcli.head_history(report.model)
    step, first, last = history.appears["induction"], history.snapshots[0], history.snapshots[-1]
    assert 80 <= step <= 240 and abs(history.appears["previous_token"] - step) <= 60
    assert first.repeat_loss > 3 and last.repeat_loss < 0.3 and last.first_loss > 2.5
    assert max(head.induction for head in last.heads) > 0.8
    heads = [f"{head.layer}.{head.head}" for head in last.heads if head.induction > 0.3]
    assert gptcli.load(report.model, ablate=heads).heads().repeat_loss > 2
    before, after = (gptcli.load(f"{report.model}@{at}").next("qwertyuqwe") for at in (40, 400))
    assert before.candidates[0].probability < 0.2 and after.candidates[0].token == "r"


def test_addition_is_known_by_heart_long_before_its_rule_is_found():
    report = gptcli.train(config="examples/grokking.yaml")
    checked = [metric for metric in report.metrics if metric.val_accuracy is not None]
    by_heart = next(metric for metric in checked if metric.train_accuracy > 0.9)
    half_found = next(metric for metric in checked if metric.val_accuracy > 0.5)
    assert by_heart.step <= 200 and by_heart.val_accuracy < 0.05
    assert half_found.step >= 3 * by_heart.step and report.val_accuracy > 0.9


def test_without_weight_decay_it_stays_known_by_heart():
    with pytest.warns(match="by heart"):
        report = gptcli.train(config="examples/grokking.yaml", weight_decay=0, steps=800)
    assert report.metrics[-1].train_accuracy > 0.99 and report.val_accuracy < 0.1


def test_sorting_is_learned_without_a_wait():
    report = gptcli.train("examples/sorting.txt", lines=True, answer_after="=", steps=300, width=48)
    assert report.val_accuracy > 0.9
    assert all(x.val_accuracy > 0.6 for x in report.metrics if (x.train_accuracy or 0) > 0.9)
