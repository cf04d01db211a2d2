"""How well does a chat model know these answers?"""

import math
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import CHARACTERS_A_TOKEN, Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.errors import UsageError, note
from gptcli.generation.decoder import Window
from gptcli.generation.generate import GenerationSettings, Prompt, stream
from gptcli.generation.sampling import Sampling
from gptcli.model.probabilities import cross_entropy
from gptcli.result import Result
from gptcli.running.scoring import losses
from gptcli.text.answers import Transcriber, Transcript, give_template
from gptcli.text.conversations import Example
from gptcli.text.tokens import shared_start

_AT_ONCE = 256  # conversations


@dataclass(frozen=True)
class AnswerScore:
    line: int  # of its record
    question: str
    answer: str
    tokens: int  # with the one that ends it
    loss: float
    exact: bool  # greedy decoding gives it word for word, and then stops


@dataclass(frozen=True)
class ChatScore(Result):
    model: str
    loss: float
    perplexity: float
    bits_per_byte: float
    exact: float  # the share of the answers
    answers: list[AnswerScore]


def score_answers(model: Checkpoint, examples: Iterable[Example]) -> ChatScore:
    """Each answer follows the turns as they are written, not the model's own earlier answers."""
    model.require_decoder()
    if give_template(tokenizer := copy(model.tokenizer)):
        note(f"{model.name} has no chat template, so it gets the one that tuning would give it.")
    transcriber, rest, size = Transcriber(tokenizer), iter(examples), 0
    model = replace(model, end_ids=model.end_ids | {transcriber.end_id})
    answers: list[AnswerScore] = []
    while some := list(islice(rest, _AT_ONCE)):
        answers += _scored(model, some, [_fitting(model, transcriber, each) for each in some])
        size += sum(example.answer_bytes for example in some)
    if not answers:
        raise UsageError("There are no conversations to score.")
    nats = sum(answer.loss * answer.tokens for answer in answers)
    loss = nats / sum(answer.tokens for answer in answers)
    exact = sum(answer.exact for answer in answers) / len(answers)
    perplexity = math.exp(min(loss, 700))
    return ChatScore(model.name, loss, perplexity, nats / math.log(2) / size, exact, answers)


def _fitting(model: Checkpoint, transcriber: Transcriber, example: Example) -> Transcript:
    context, size = model.config.context, sum(len(m["content"]) for m in example.messages)
    if size > CHARACTERS_A_TOKEN * context or len(row := transcriber(example)) > context + 1:
        raise example.error(
            f"this conversation is longer than the context of {model.name}, {context:,} tokens"
        )
    return row


def _scored(
    model: Checkpoint, examples: Sequence[Example], rows: Sequence[Transcript]
) -> Iterator[AnswerScore]:
    def loss_and_likeliest(logits: Array, targets: Ids) -> Array:
        likeliest = logits[:, : model.tokenizer.vocab_size].argmax(axis=1)
        return np.column_stack([cross_entropy(logits, targets), likeliest])

    with team(at_most=sum(map(len, rows)) // 1024 + 1) as workers:
        tables = losses(model.transformer, rows, workers, loss_and_likeliest)
    for example, row, table in zip(examples, rows, tables, strict=True):
        parts = np.split(table, np.cumsum([len(span) for span in row.answers])[:-1])
        for number, span, part in zip(example.answers, row.answers, parts, strict=True):
            question, answer = (m["content"] for m in example.messages[number - 1 : number + 1])
            exact = _is_exact(model, row, span, part[:, 1].astype(int).tolist())
            yield AnswerScore(
                example.line, question, answer, len(span), float(part[:, 0].mean()), exact
            )


def _is_exact(model: Checkpoint, row: Transcript, span: range, likeliest: list[int]) -> bool:
    """Decoding is needed only if the first token that differs could still spell the same text."""
    own = row.ids[span.start : span.stop]
    if (same := shared_start(own, likeliest)) == len(own):
        return True
    expected, turn = model.tokenizer.decode(own[:-1]).strip(), likeliest[same]
    begun = model.tokenizer.decode(own[:same] + [turn] * (turn not in model.end_ids))
    if not expected.startswith(begun.strip().rstrip("\ufffd")):
        return False
    if turn in model.end_ids:
        return begun.strip() == expected
    room = min(2 * len(own) + 4, model.config.context + 1 - span.start)
    prompt, written = Prompt("", Window(list(row.ids[: span.start]))), ""
    for step in stream(model, prompt, GenerationSettings(room, Sampling(temperature=0))):
        if step.is_whole:
            return step.finish_reason == "eos" and step.text.strip() == expected
        if not expected.startswith((written := written + step.text).strip()):
            break
    return False
