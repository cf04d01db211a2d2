"""The tokens that a text's vector is made from."""

from collections.abc import Sequence

from gptcli.checkpoint.loading import CHARACTERS_A_TOKEN, Checkpoint
from gptcli.checkpoint.pooling import Pooling, read_pooling
from gptcli.errors import NEEDS_TEXT, GptError, UsageError, note
from gptcli.text.lines import described
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Encoded, is_word
from gptcli.text.words import in_a_sentence, whole_form


class TextReader:
    """Texts as a sentence model was tuned to read them. Any other reads a word as views do."""

    def __init__(self, model: Checkpoint, truncate: bool, prompt: str | None = None) -> None:
        self._model, self._truncate = model, truncate
        self._has_noted = prompt == "document"  # in a search, no one chose those words
        self._own = read_pooling(model.folder)
        self.pooling = self._own or Pooling()
        self.prompt = self.pooling.prompt_named(prompt)
        self.longest = min(self.pooling.longest or model.config.context, model.config.context)
        self._most_characters = CHARACTERS_A_TOKEN * self.longest  # the rest is never tokenized
        self.cut = 0
        self._ending = len(model.tokenizer.added_around()[1])

    def whole_rows(self, texts: Sequence[str]) -> list[list[int]]:
        """Whether or not they fit."""
        read = [self._as_read(text, self._most_characters) for text in texts]
        return self._model.tokenizer.encode_many(read)

    def rows(self, texts: Sequence[str]) -> list[list[int]]:
        most, rows = self._most_characters, self.whole_rows(texts)
        for text, ids in zip(texts, rows, strict=True):
            if not (text and ids):
                raise UsageError(NEEDS_TEXT)
            if len(ids) <= self.longest and len(text) <= most:
                continue
            if not self._truncate:
                size = f"{len(ids):,} tokens" if len(text) <= most else f"{len(text):,} characters"
                raise GptError(
                    f"The text {described(text)} has {size}, but {self._model.name} reads a "
                    f"context of {self.longest:,} tokens. Shorten it, or add --truncate."
                )
            del ids[self.longest - self._ending : len(ids) - self._ending]
            self.cut += 1
        if not (self._own or self._has_noted):
            self._has_noted = _note_fragments(self._model.tokenizer, texts, rows)
        return rows

    def unpooled(self) -> int:
        """How many tokens at the start of each text count for nothing."""
        if self.pooling.pools_prompt or not self.prompt:
            return 0
        return len(self._model.tokenizer.encode(self._as_read("", 0))) - bool(self._ending)

    def _as_read(self, text: str, most: int) -> str:
        if isinstance(text, Encoded):
            return text
        if not self._own:
            text = text if len(text) <= most else text[:most]  # a slice would forget its line
            return in_a_sentence(self._model.tokenizer, text) if is_word(text) else text
        text = self.prompt + text[:most]
        return text.lower() if self._own.lower_case else text


def _note_fragments(tokenizer: Tokenizer, texts: Sequence[str], rows: list[list[int]]) -> bool:
    added = sum(map(len, tokenizer.added_around()))
    broken = [t for t, ids in zip(texts, rows, strict=True) if len(ids) > 1 + added and is_word(t)]
    offers = [
        repr(word)
        if (whole := whole_form(tokenizer, word)) == word
        else f"{word!r} (try {whole!r})"
        for word in broken[:4]
    ]
    if broken:
        more = ", and others" * (len(broken) > 4)
        note(f"These words are split into several tokens: {', '.join(offers)}{more}.")
    return bool(broken)
