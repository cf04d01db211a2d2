"""The calls behind `gpt attend` and `gpt inspect`, and the activations themselves."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

from gptcli.api.arguments import Count, Index, checked
from gptcli.api.causes import Target
from gptcli.api.inputs import Texts, as_examples, is_one, one_or_many
from gptcli.api.loaded import Loaded
from gptcli.api.writing import Filters
from gptcli.arrays import Array
from gptcli.errors import UsageError
from gptcli.model.taps import matching_names
lazy from gptcli.analysis.activations import Activations, activations, all_logits, user_taps
lazy from gptcli.analysis.answer_scores import ChatScore, score_answers
lazy from gptcli.analysis.attention import Attention, attention
lazy from gptcli.analysis.edits import parse_heads
lazy from gptcli.analysis.explanation import Explanation, explain
lazy from gptcli.analysis.gradients import logit_gradients
lazy from gptcli.analysis.head_search import HeadSearch, find_heads
lazy from gptcli.analysis.heads import HeadScores, score_heads
lazy from gptcli.analysis.learning_step import LearningStep, learn
lazy from gptcli.analysis.lens import Lens, lens
lazy from gptcli.analysis.prediction import UNFILTERED, Prediction, predict
lazy from gptcli.analysis.surprise import Score, context_use, score
lazy from gptcli.analysis.trace import Trace, trace
lazy from gptcli.checkpoint.loading import Checkpoint

Head = Index | str  # its number in each layer, or "LAYER.HEAD"
UserTaps = Mapping[str, Callable[[Array], Any]]


class Inside(Loaded):
    @one_or_many
    def run(self, text: Texts, taps: UserTaps | None = None) -> list[Array]:
        """Logits [position, vocab]. A tap returns the array to carry on with, or None."""
        (model, texts), wrapped = self._ready_for(text), user_taps(self.config, taps or {})
        return [all_logits(model, ids, wrapped) for ids in model.read_many(texts)]

    @one_or_many
    def activations(self, text: Texts, *globs: str) -> list[Activations]:
        (model, texts), names = self._ready_for(text), matching_names(self.config, globs or ["*"])
        return [activations(model, ids, names) for ids in model.read_many(texts)]

    @one_or_many
    def gradients(
        self,
        text: Texts,
        target: Target,
        *globs: str,
        versus: Target | None = None,
        taps: UserTaps | None = None,
    ) -> list[Activations]:
        """For each named activation, the gradient of the target's logit after the last token."""
        model = self._ready(len(texts := self._strings(text)))
        names = matching_names(self.config, globs or ["*"])
        wrapped = user_taps(self.config, taps or {})
        return [
            logit_gradients(model, one, target, versus, names, wrapped).gradients for one in texts
        ]

    @one_or_many
    def next(
        self,
        text: Texts,
        *,
        top: Count = 10,
        temperature: float | Sequence[float] = 1.0,
        **filters: Unpack[Filters],
    ) -> list[Prediction]:
        temperatures = temperature if isinstance(temperature, Sequence) else [temperature]
        samplings = [
            replace(UNFILTERED, temperature=each, **filters) for each in temperatures or [1]
        ]
        return list(predict(*self._ready_for(text), samplings, top))

    @one_or_many
    def score(
        self, text: Texts, *, window: Count | None = None, by_position: bool = False
    ) -> list[Score]:
        """In a list, a text of one token is scored after a start token."""
        model, texts = self._ready_for(text)
        scores = score(model, texts, window, lone=not is_one(text))
        if not by_position:
            return scores
        return [replace(each, by_position=context_use(self._ready(), each)) for each in scores]

    @checked
    def score_chat(self, conversations: str | os.PathLike[str] | Iterable[Any]) -> ChatScore:
        """The assistant's turns in a file of records, or in a list of records or chat histories."""
        return score_answers(self._ready(2), as_examples(conversations))

    @one_or_many
    def attend(
        self,
        text: Texts,
        *,
        pair: str | None = None,
        layer: Index | None = None,
        head: Head | None = None,
        layers: Sequence[Index] = (),
        heads: Sequence[Head] = (),
        words: bool = False,
        no_sink: bool = False,
        each_head: bool = True,
        shrink_to: Count | None = None,
    ) -> list[Attention]:
        """Without `each_head`, only the mean is kept. A head keeps at most `shrink_to` rows."""
        chosen = self._heads([*layers, layer], [*heads, head])
        model, texts = self._ready_with(text, pair)
        options: dict[str, Any] = {
            "words": words,
            "no_sink": no_sink,
            "each_head": each_head,
            "shrink_to": shrink_to,
        }
        return [attention(model, one, *chosen, **options) for one in texts]

    @one_or_many
    def explain(
        self,
        text: Texts,
        word: str | None = None,
        *,
        pair: str | None = None,
        position: Index | None = None,
        layer: Index | None = None,
        head: Head | None = None,
    ) -> list[Explanation]:
        """One row of one head, worked through: by default the last token's, in head 0.0."""
        layers, heads = self._heads([layer], [head])
        model, texts = self._ready_with(text, pair)
        return [
            explain(model, one, word, position, [*layers, 0][0], [*heads, 0][0]) for one in texts
        ]

    @one_or_many
    def find_heads(
        self, text: Texts, *, from_: str | None = None, to: str, pair: str | None = None
    ) -> list[HeadSearch]:
        """Every head, ranked by how much one word, or the last token, looks at another."""
        model, texts = self._ready_with(text, pair)
        return [find_heads(model, one, from_, to) for one in texts]

    @one_or_many
    def trace(
        self,
        text: Texts,
        *,
        layer: Index = 0,
        position: Index | None = None,
        whole: bool | None = None,
    ) -> list[Trace]:
        """`whole` keeps every number, for the diagram. Unset, it does for one text that fits."""
        model, texts = self._ready_for(text)
        whole = False if whole is None and len(texts) > 1 else whole
        return [trace(model, one, layer, position, whole) for one in texts]

    @one_or_many
    def lens(
        self,
        text: Texts,
        *,
        top: Count = 5,
        position: Index | None = None,
        target: Target | None = None,
    ) -> list[Lens]:
        model, texts = self._ready_for(text)
        return [lens(model, one, position, target, top) for one in texts]

    @checked
    def heads(self, *, seed: Index = 0) -> HeadScores:
        return score_heads(self._ready(), seed)

    @one_or_many
    def learn(self, text: Texts, *, lr: float | None = None) -> list[LearningStep]:
        """One step of gradient descent, on a copy of the weights."""
        return [learn(self._checkpoint, one, lr) for one in self._strings(text)]

    def _ready_with(self, text: Texts, pair: str | None) -> tuple[Checkpoint, list[str]]:
        """`pair` is a second sentence for each text."""
        model, texts = self._ready_for(text)
        return model, texts if pair is None else [model.paired(one, pair) for one in texts]

    def _heads(
        self, layers: Sequence[int | None], heads: Sequence[Head | None]
    ) -> tuple[list[int], list[int]]:
        chosen = [layer for layer in layers if layer is not None]
        names = [str(head) for head in heads if head is not None]
        if all(name.isascii() and name.isdigit() for name in names):
            return chosen, list(map(int, names))
        (layer, head), *others = parse_heads(
            self.config, ",".join(n for n in names if not n.isdigit())
        )
        if others or len(names) > 1 or {*chosen} - {layer}:
            raise UsageError(
                "--head LAYER.HEAD names one head. For more, give layers and heads apart."
            )
        return [layer], [head]
