"""A few held-out questions, to show what a run did to the model's answers."""

from collections.abc import Sequence

from gptcli.checkpoint.loading import Checkpoint
from gptcli.generation.generate import greedy
from gptcli.text.answers import Transcript
from gptcli.text.conversations import Example
from gptcli.training.conversation_set import ConversationSet

_COUNT, _MOST_TOKENS = 3, 40


def questions(data: ConversationSet) -> list[tuple[Example, Transcript]]:
    return data.examples(_COUNT)


def answers(model: Checkpoint, asked: Sequence[tuple[Example, Transcript]]) -> list[str]:
    """Greedy, to each conversation's last question. One that is cut short ends in an ellipsis."""
    longest = max(len(row.answers[-1]) for _, row in asked)
    prompts = [row.ids[: row.answers[-1].start] for _, row in asked]
    samples = greedy(model, prompts, min(longest + 8, _MOST_TOKENS))
    return [sample.text.strip() + "…" * (sample.finish_reason == "length") for sample in samples]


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
