"""The calls behind `gpt generate`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypedDict, Unpack

from gptcli.api.arguments import Count, Index, checked
from gptcli.api.inputs import Text, Texts, listed, messages, one_or_many
from gptcli.api.loaded import Loaded
from gptcli.checkpoint.loading import Checkpoint
lazy from gptcli.generation.conversation import Conversation
lazy from gptcli.generation.generate import (
    GenerationSettings,
    Piece,
    Prompt,
    Sample,
    generate,
    prompt_of,
    stream,
)
lazy from gptcli.generation.sampling import Sampling


class Filters(TypedDict, total=False):
    top_k: int
    top_p: float
    min_p: float
    repeat_penalty: float


class Options(Filters, total=False):
    max_tokens: Count | None  # 200, or 512 in a chat
    temperature: float
    stop: str | Sequence[str]
    ignore_eos: bool
    probs: Index
    seed: Index | None
    chat: bool
    system: str | None


class Writing(Loaded):
    @one_or_many
    def generate(self, prompt: Texts = "", **options: Unpack[Options]) -> list[Sample]:
        return self.generate_many(prompt, **options)

    @checked
    def generate_many(
        self, prompts: Texts, *, samples: Count = 1, **options: Unpack[Options]
    ) -> list[Sample]:
        """`samples` continuations of each prompt, in order, computed in batches."""
        return list(self.iter_generate(prompts, samples=samples, **options))

    @checked
    def iter_generate(
        self, prompts: Texts, *, samples: Count = 1, **options: Unpack[Options]
    ) -> Iterator[Sample]:
        given, options = listed(prompts), self._with_chat(options)
        settings = _settings(options, given)
        model = self._for_decoding(len(given) * samples)
        return generate(
            model, (self._prompt(one, settings, options) for one in given), settings, samples
        )

    @checked
    def stream(self, prompt: Text = "", **options: Unpack[Options]) -> Iterator[str]:
        steps = self.iter_steps(prompt, **options)
        return (step.text for step in steps if step.text and not step.is_whole)

    @checked
    def iter_steps(self, prompt: Text = "", **options: Unpack[Options]) -> Iterator[Piece | Sample]:
        """A piece for each token, with its `options` if `probs` is set; then the whole sample."""
        settings = _settings(options := self._with_chat(options), [prompt])
        return stream(self._for_decoding(1), self._prompt(prompt, settings, options), settings)

    @checked
    def chat(self, **options: Unpack[Options]) -> Conversation:
        """Its `reply(text)` yields as `iter_steps` does, and remembers the turn."""
        return Conversation(
            self._for_decoding(1), _settings({**options, "chat": True}, []), options.get("system")
        )

    def _with_chat(self, options: Options) -> Options:
        return {**options, "chat": True} if self._chat else options

    def _prompt(self, prompt: Any, settings: GenerationSettings, options: Options) -> Prompt:
        is_text = isinstance(prompt, str)
        if not (_is_history(prompt) or (is_text and _is_chat(options))):
            return prompt_of(self._checkpoint, prompt if is_text else self._strings([prompt])[0])
        *earlier, last = messages([{"role": "user", "content": prompt}] if is_text else prompt)
        conversation = Conversation(self._checkpoint, settings, options.get("system"), earlier)
        return conversation.prompt(last["content"], last["role"])

    def _for_decoding(self, batch: int) -> Checkpoint:
        self._checkpoint.require_decoder()
        return self._packed if self._checkpoint.packing_pays(batch) else self._ready(2)


def _is_chat(options: Options) -> bool:
    return options.get("chat", False) or options.get("system") is not None


def _is_history(prompt: Any) -> bool:
    return not isinstance(prompt, str) and len(prompt) > 0 and isinstance(prompt[0], Mapping)


def _settings(options: Options, prompts: Sequence[Any]) -> GenerationSettings:
    names = ("temperature", *Filters.__annotations__)
    filters: dict[str, Any] = {name: value for name, value in options.items() if name in names}
    is_chat, stop = _is_chat(options) or any(map(_is_history, prompts)), options.get("stop", ())
    return GenerationSettings(
        options.get("max_tokens") or (512 if is_chat else 200),
        Sampling(**filters),
        [stop] if isinstance(stop, str) else stop,
        options.get("ignore_eos", False),
        options.get("probs", 0),
        options.get("seed"),
    )
