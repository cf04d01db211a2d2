"""Conversations to train on, and those that are held out. They wait in a scratch file."""

import hashlib
import json
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np

from gptcli.arrays import Ids
from gptcli.errors import GptError, note
from gptcli.text.answers import plainly
from gptcli.text.conversations import Example
from gptcli.training.documents import Reader

FEWEST = 5  # different conversations
_HELD_OUT, _MOST_HELD_OUT = 0.05, 500


class ConversationCorpus:
    lines, has_short_documents, is_held_out_new = False, True, True

    def __init__(
        self, sources: Sequence[Path], validation: Path | None, reader: Reader, scratch: IO[bytes]
    ) -> None:
        self._file, self._starts, self._keys = scratch, array("q"), bytearray()
        self._names: dict[str, int] = {}
        self.size = 0
        for source in sources:
            self._add(reader, source)
        size, self.documents = self.size, len(self._starts)
        if validation:
            self._add(reader, validation)
        self.size, self.fingerprint = size, hashlib.blake2b(self._keys).hexdigest()[:32]
        self.training, self.held_out = self._divided(np.frombuffer(self._keys, np.int64))
        self.division = hashlib.blake2b(self.held_out.tobytes()).hexdigest()[:16]

    def __getitem__(self, index: int) -> Example:
        self._file.seek(self._starts[index])
        source, *rest = json.loads(self._file.readline())
        return Example(self._sources[source], *rest)

    def texts(self, held_out: bool = False) -> Iterator[str]:
        return (plainly(self[index]) for index in (self.held_out if held_out else self.training))

    def sample(self, size: int) -> list[str]:
        return [plainly(self[index]) for index in self.training[:: self.size // size + 1]]

    def _add(self, reader: Reader, path: Path) -> None:
        count = len(self._starts)
        for example in reader.conversations(path):
            source = self._names.setdefault(example.source, len(self._names))
            said = json.dumps([example.messages, example.answers]).encode()
            self._starts.append(self._file.tell())
            self._file.write(b"[%d,%d,%s\n" % (source, example.line, said[1:]))
            self._keys += hashlib.blake2b(said, digest_size=8).digest()
            self.size += sum(len(message["content"]) for message in example.messages)
        if len(self._starts) == count:
            raise GptError(f"{path} holds no conversations.")
        self._sources = list(self._names)

    def _divided(self, keys: Ids) -> tuple[Ids, Ids]:
        """No copy of a held-out conversation is trained on."""
        own, extra = keys[: self.documents], keys[self.documents :]
        distinct = np.sort(np.unique(own, return_index=True)[1])
        if len(extra):
            if not (is_new := ~np.isin(extra, own)).any():
                raise GptError("The conversations after --val are all in the corpus too.")
            if not is_new.all():
                note(
                    f"{(~is_new).sum():,} of the --val conversations are in the corpus: not scored."
                )
            return np.arange(len(own)), len(own) + np.flatnonzero(is_new)
        if len(distinct) < FEWEST:
            raise GptError(
                f"The corpus is too small: it has {len(distinct)} different conversations, and "
                f"training needs at least {FEWEST}."
            )
        count = max(int(_HELD_OUT * len(distinct)), min(len(distinct) // 10, 3), 1)
        runs = np.linspace(0, len(distinct), min(count, _MOST_HELD_OUT) + 1).astype(int)
        held = distinct[np.random.default_rng(0).integers(runs[:-1], runs[1:])]
        return np.flatnonzero(~np.isin(own, own[held])), held
