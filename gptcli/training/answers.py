"""A few held-out questions, to show what a run did to the model's answers."""

from collections.abc import Sequence

from gptcli.checkpoint.loading import Checkpoint
from gptcli.generation.generate import greedy
from gptcli.running.prediction_batches import Row
from gptcli.text.answers import Transcript
from gptcli.text.conversations import Example
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.dataset import evenly

_COUNT, _MOST_TOKENS = 3, 40


def questions(data: ConversationSet) -> list[tuple[Example, Transcript]]:
    return data.examples(_COUNT)


def answers(model: Checkpoint, asked: Sequence[tuple[Example, Transcript]]) -> list[str]:
    """Greedy, to each conversation's last question. One that is cut short ends in an ellipsis."""
    longest = max(len(row.answers[-1]) for _, row in asked)
    prompts = [row.ids[: row.answers[-1].start] for _, row in asked]
    samples = greedy(model, prompts, min(longest + 8, _MOST_TOKENS))
    return [sample.text.strip() + "…" * (sample.finish_reason == "length") for sample in samples]


def completed_lines(model: Checkpoint, rows: Sequence[Row], count: int) -> str:
    """A few lines with the model's greedy answers, and the right one where they differ."""
    chosen = (rows[index] for index in evenly(len(rows), count / len(rows)))
    asked = [row for row in chosen if isinstance(row, Transcript)]
    prompts = [row.ids[: row.answers[0].start] for row in asked]
    samples = greedy(model, prompts, max(len(row.answers[0]) for row in asked))
    lines, decode = [], model.tokenizer.decode
    for row, prompt, sample in zip(asked, prompts, samples, strict=True):
        own, right = [t for t in sample.ids if t not in model.end_ids], row.ids[len(prompt) : -1]
        remark = "" if own == right else f"  (should be {decode(right).strip()})"
        lines.append(decode([*prompt[1:], *own]).replace("\n", " ") + remark)
    return "\n".join(lines)


def compared(
    asked: Sequence[tuple[Example, Transcript]], before: Sequence[str], after: Sequence[str]
) -> list[dict[str, str]]:
    return [
        {
            "question": example.messages[example.answers[-1] - 1]["content"],
            "expected": example.messages[example.answers[-1]]["content"],
            "before": old,
            "after": new,
        }
        for (example, _), old, new in zip(asked, before, after, strict=True)
    ]
