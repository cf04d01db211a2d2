"""What makes one MLP neuron fire, and what does its firing do to the logits?"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from gptcli.analysis.direct_effects import TokenEffect, direct_logits, strongest
from gptcli.analysis.heads import opening_id
from gptcli.analysis.passages import Passage
from gptcli.analysis.readings import readings
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.errors import GptError, UsageError, check_index
from gptcli.model.config import Config
from gptcli.result import Result
from gptcli.text.tokens import Tokens

_WINDOW = 256  # tokens that the model sees at once, at the most
_AT_ONCE = 32  # passages are tokenized together
_BEFORE, _AFTER = 14, 4  # tokens that an example shows around its peak
_FEWEST_USES = 3  # of a token, for its mean to be listed


@dataclass(frozen=True)
class Example:
    text: str
    activation: float
    token: str  # the one that has it
    file: str
    line: int
    tokens: list[str]
    activations: list[float]
    position: int  # of `token` in `tokens`


@dataclass(frozen=True)
class TokenMean:
    token: str
    id: int
    activation: float
    count: int


@dataclass(frozen=True)
class Neuron(Result):
    layer: int
    neuron: int
    source: str
    tokens: int  # in the corpus
    positive: float  # the share of them on which it is above zero
    mean: float
    examples: list[Example]  # highest first
    negative_examples: list[Example]  # lowest first; a gated neuron may fire either way
    fires_on: list[TokenMean]
    promotes: list[TokenEffect]  # for each unit of activation
    suppresses: list[TokenEffect]


@dataclass(frozen=True)
class _Window:
    passage: Passage
    tokens: Tokens
    positions: Sequence[int]  # among those tokens
    read: int  # characters of the corpus, up to its end


def parse_neuron(config: Config, name: str) -> tuple[int, int]:
    """ "3.1204" → (3, 1204). As in --ablate, it may be written mlp3.1204."""
    if not (match := re.fullmatch(r"(?:mlp)?([0-9]{1,9})\.([0-9]{1,9})", name.strip())):
        raise UsageError(f"{name!r} is not a neuron. Write LAYER.NEURON, as in 3.1204.")
    layer = check_index("layer", int(match[1]), config.layers)
    return layer, check_index("neuron", int(match[2]), config.mlp_width)


def neuron(
    model: Checkpoint,
    name: str,
    corpus: Iterable[Passage],
    source: str,
    top: int,
    wrap: Callable[[Sequence[str]], list[str]],
    progress: Callable[[int], object],
) -> Neuron:
    """`wrap` gives texts as the model is to read them. `progress` gets the characters so far."""
    model.require_decoder()
    layer, index = parse_neuron(model.config, name)
    highest, lowest = _Peaks(top, 1), _Peaks(top, -1)
    sums, counts = np.zeros((2, model.config.vocab_size))
    start, positive = opening_id(model.tokenizer), 0

    # A start token takes the first position, which many models treat unlike any other.
    rows = (
        (window, [start, *(window.tokens.ids[at] for at in window.positions)])
        for window in _windows(model, corpus, wrap)
    )
    site, read = f"blocks.{layer}.mlp.post", 0
    for window, (values,) in readings(model.transformer, rows, [site], lambda x: x[1:, index]):
        ids = [window.tokens.ids[at] for at in window.positions]
        np.add.at(sums, ids, values)
        np.add.at(counts, ids, 1)
        positive += int((values > 0).sum())
        highest.offer(window, values)
        lowest.offer(window, values)
        progress(read := max(read, window.read))
    if not (total := int(counts.sum())):
        raise GptError(f"There is no text in {source}.")

    is_listed = counts >= min(_FEWEST_USES, counts.max())
    means = strongest(model, np.where(is_listed, sums / np.maximum(counts, 1), -np.inf), top)
    down = widened(model.transformer.weights[f"blocks.{layer}.mlp.down.weight"])
    (effects,) = direct_logits(model, down[None, :, index])
    return Neuron(
        layer,
        index,
        source,
        total,
        positive / total,
        float(sums.sum() / total),
        highest.examples,
        [example for example in lowest.examples if example.activation < 0],
        [TokenMean(x.token, x.id, x.effect, int(counts[x.id])) for x in means if x.effect > 0],
        strongest(model, effects, top),
        strongest(model, effects, top, -1),
    )


def _windows(
    model: Checkpoint, corpus: Iterable[Passage], wrap: Callable[[Sequence[str]], list[str]]
) -> Iterator[_Window]:
    """A passage that is too long is cut into equal parts."""
    if not (longest := min(model.config.context, _WINDOW) - 1):
        raise GptError("This model's context has no room for a token after the start token.")
    rest, read = iter(corpus), 0
    while some := list(islice(rest, _AT_ONCE)):
        with model.tokenizer.rare_words_allowed():
            cut = model.tokenizer.split_many(wrap([passage.text for passage in some]))
        for passage, tokens in zip(some, cut, strict=True):
            first = next((at for at, span in enumerate(tokens.spans) if span), len(tokens))
            size = len(tokens) - first
            for part in range(parts := -(-size // longest)):
                own = range(first + part * size // parts, first + (part + 1) * size // parts)
                done = read + len(passage.text) * (part + 1) // parts
                yield _Window(passage, tokens, own, done)
            read += len(passage.text) + 1


class _Peaks:
    """The windows with the highest peaks so far; with a negative sign, the lowest."""

    def __init__(self, count: int, sign: int) -> None:
        self._count, self._sign = count, sign
        self.examples: list[Example] = []

    def offer(self, window: _Window, values: Array) -> None:
        peak, sign, kept = int((self._sign * values).argmax()), self._sign, self.examples
        if len(kept) == self._count and sign * values[peak] <= sign * kept[-1].activation:
            return
        ranked = sorted([*kept, _example(window, values, peak)], key=lambda x: -sign * x.activation)
        distinct: dict[str, Example] = {}  # a corpus may say the same thing many times
        for example in ranked:
            distinct.setdefault(example.text, example)
        self.examples = list(distinct.values())[: self._count]


def _example(window: _Window, values: Array, peak: int) -> Example:
    first, last = max(peak - _BEFORE, 0), peak + _AFTER + 1
    tokens, shown, passage = window.tokens, window.positions[first:last], window.passage
    spans = [span for at in shown if (span := tokens.spans[at])]
    place = (tokens.spans[window.positions[peak]] or spans[-1])[0]
    lines_in = tokens.text.count("\n", 0, place) * (
        passage.spans_lines and tokens.text == passage.text
    )
    return Example(
        tokens.text[spans[0][0] : spans[-1][1]],
        float(values[peak]),
        tokens.labels[window.positions[peak]],
        passage.text.source,
        passage.text.number + lines_in,
        [tokens.labels[at] for at in shown],
        values[first:last].tolist(),
        peak - first,
    )
