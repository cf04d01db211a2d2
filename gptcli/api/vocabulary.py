"""A model's tokenizer. It needs neither the weights nor NumPy."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from gptcli.api.arguments import Index, checked
from gptcli.api.inputs import Texts, as_strings, one_or_many
from gptcli.api.origins import made_from, origin_of
from gptcli.checkpoint.locate import default_model, local_names, locate
from gptcli.checkpoint.vocabulary import read_tokenizer
from gptcli.errors import UsageError, notes_kept
from gptcli.result import Origin
from gptcli.text.stream import decode_numbers
from gptcli.text.tokenizer import Tokenizer
from gptcli.text.tokens import Tokens
lazy from gptcli.analysis.fragmentation import Cuttings, cut
lazy from gptcli.analysis.merges import Merges, merge_steps
lazy from gptcli.text.bulk import BulkEncoder

Name = str | os.PathLike[str] | None  # whatever -m takes


def local_models() -> list[str]:
    """The names that need no path: those trained here, and the aliases."""
    return local_names()


def model_name(model: Name) -> str:
    with notes_kept([], alone=True):  # a caption names the model, and need not say why
        return default_model() if model is None else os.fspath(model)


@checked
def load_tokenizer(
    model: Name = None, *, bos: bool = False, allow_special: bool = False, chat: bool = False
) -> Vocabulary:
    tokenizer = read_tokenizer(locate(name := model_name(model), weights=False))
    tokenizer.bos, tokenizer.allow_special = bos, allow_special
    return Vocabulary(name, tokenizer, chat)


class Vocabulary:
    def __init__(self, name: str, tokenizer: Tokenizer, chat: bool = False) -> None:
        self.name, self._tokenizer, self._chat = name, tokenizer, chat
        self._options: dict[str, Any] = {  # how it was opened, for captions
            "chat": chat,
            "bos": tokenizer.bos,
            "allow_special": tokenizer.allow_special,
        }

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def origin(self, **inputs: str) -> Origin:
        """What a figure says of a plain value, such as a count, that came from these inputs."""
        return origin_of(self, inputs, {}, [])

    @one_or_many
    def tokenize(self, text: Texts) -> list[Tokens]:
        return self._tokenizer.split_many(self._strings(text))

    @one_or_many
    def encode(self, text: Texts) -> list[list[int]]:
        """The ids alone, which is faster."""
        return self._tokenizer.encode_many(self._strings(text))

    @checked
    def decode(self, ids: Sequence[Index]) -> str:
        return "".join(self.iter_decode([" ".join(map(str, ids))]))

    def labels(self, ids: Iterable[int]) -> list[str]:
        return self._tokenizer.labels(ids)

    def iter_encode(
        self, chunks: Iterable[str], form: Callable[[list[int]], Any] = list
    ) -> Iterator[list[Any]]:
        """One text of any size, in flat memory: for each chunk, `form` of each run of ids."""
        if self._chat:
            return iter([[form(self.encode("".join(chunks)))]])
        return BulkEncoder(self._tokenizer, form).encode_whole(chunks)

    def iter_decode(self, chunks: Iterable[str]) -> Iterator[str]:
        """Text from ids that are written out, with spaces or commas between them."""
        return decode_numbers(self._tokenizer, chunks)

    def count(self, text: str | Iterable[str]) -> int:
        """The tokens of one text, which may come in chunks."""
        return sum(map(sum, self.iter_encode([text] if isinstance(text, str) else text, len)))

    @one_or_many
    def merges(self, text: Texts) -> list[Merges]:
        steps = ((one, merge_steps(self._tokenizer, one)) for one in self._strings(text))
        return [Merges(self._tokenizer.split(one), words) for one, words in steps]

    def _strings(self, text: Texts) -> list[str]:
        return as_strings(self._tokenizer, text, self._chat)


@checked
def compare_tokenizers(text: str, models: Sequence[Vocabulary | Name]) -> Cuttings:
    opened = [each if isinstance(each, Vocabulary) else load_tokenizer(each) for each in models]
    if any(each._chat for each in opened):
        raise UsageError("Each chat template makes another text, so --chat takes one -m.")
    cuttings = cut({each.name: each._tokenizer for each in opened}, text)
    options = {name: any(x._options[name] for x in opened) for name in ("bos", "allow_special")}
    return made_from(", ".join(each.name for each in opened), cuttings, **options)
