"""Bringing a search index up to date: reading files, cutting them, and embedding what is new."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from gptcli.analysis.embedding import embed
from gptcli.analysis.embedding_input import TextReader
from gptcli.analysis.geometry import unit
from gptcli.analysis.search_files import File, digest_of, text_of
from gptcli.analysis.search_index import Entry, Part, SearchIndex, vectors_of
from gptcli.arrays import Array
from gptcli.checkpoint.loading import CHARACTERS_A_TOKEN, Checkpoint
from gptcli.errors import GptError, UsageError, note
from gptcli.text.passages import Cutter
from gptcli.text.reading import NotText

MOST_TOKENS = 256  # of a passage. A longer one has so many subjects that it matches none well.
_BATCH = 128  # passages that are embedded and saved together: the most that a crash loses


class Update:
    def __init__(
        self,
        model: Checkpoint,
        index: SearchIndex,
        layer: int | None,
        by_line: bool,
        encoding: str | None,
    ) -> None:
        self._index, self._by_line, self._encoding = index, by_line, encoding
        self._tokenizer, self._reader = model.tokenizer, TextReader(model, False, "document")
        tokens = min(self._reader.longest, MOST_TOKENS)
        self._cutter = Cutter(model.tokenizer, self._encode, tokens, CHARACTERS_A_TOKEN * tokens)
        self._asked: deque[list[str]] = deque()  # each batch that is put here is embedded next
        self._embeddings = embed(model, iter(self._asked.popleft, None), layer, prompt="document")
        self._parts: list[tuple[str, int, list[tuple[int, str]]]] = []  # these wait to be saved
        self._files: list[tuple[bytes, Entry]] = []
        self._vectors: dict[str, Array | None] = {}  # of their passages; None until computed
        self._has_unknown = False
        self.embedded = 0
        self.unreadable: dict[str, str] = {}  # why, by the file's name

    def run(
        self,
        files: Sequence[File],
        known: Mapping[bytes, Entry],
        gone: Sequence[bytes],
        progress: Callable[[float], object] | None,
    ) -> None:
        sizes = {entry.digest: entry.passages for entry in known.values()}
        done, total, with_unknown = 0, max(sum(file.size for file in files), 1), []
        # Each passage would otherwise have a note of its own about its unknown characters.
        with self._tokenizer.rare_words_allowed():
            for file in files:
                self._has_unknown = False
                digest, passages = self._read(file, sizes)
                with_unknown += [file.name] * self._has_unknown
                earlier = self._earlier(digest, known.get(file.path)) if passages else {}
                for first in range(0, len(passages), _BATCH):
                    self._add(digest, first, passages[first : first + _BATCH], earlier)
                    if progress:
                        progress((done + file.size * first / len(passages)) / total)
                if file.name not in self.unreadable:
                    size = sizes.setdefault(digest, len(passages))
                    self._files.append((file.path, Entry(file.stamp, digest, size)))
                done += file.size
            self._save()
        lost = [file.path for file in files if file.name in self.unreadable and file.path in known]
        if gone or lost or len(self.unreadable) < len(files):
            self._index.forget([*gone, *lost])
        if with_unknown:
            more = f" and {len(with_unknown) - 1:,} more" * (len(with_unknown) > 1)
            note(
                f"This tokenizer does not know some of the text in {with_unknown[0]}{more}, "
                "and reads that as its unknown token."
            )

    def _read(self, file: File, sizes: Mapping[str, int]) -> tuple[str, list[tuple[int, str]]]:
        """The text's digest, and its passages unless the index has them."""
        try:
            digest = digest_of(text := text_of(file, self._encoding))
            if digest not in sizes:
                return digest, list(self._cutter.passages(text, by_line=self._by_line))
            return digest, []
        except NotText:
            pass
        except UsageError:
            raise
        except GptError as error:
            cause = error.message.removeprefix(f"Cannot read {file.name}:").removeprefix(file.name)
            self.unreadable[file.name] = cause.removeprefix(" is ").strip(" .")
        return "", []

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        rows, unknown = self._reader.whole_rows(texts), self._tokenizer.unknown_id
        if not self._tokenizer.byte_level:
            self._has_unknown |= any(unknown in ids for ids in rows)
        return rows

    def _earlier(self, digest: str, before: Entry | None) -> dict[str, Array]:
        """Vectors by passage: from the file's last version, and from a run that was cut short."""
        return {
            text: vector
            for each in ([before.digest, digest] if before else [digest])
            for part in self._index.parts(each)
            for (_, text), vector in zip(part.unpacked(), vectors_of([part]), strict=True)
        }

    def _add(
        self, digest: str, first: int, passages: list[tuple[int, str]], earlier: Mapping[str, Array]
    ) -> None:
        self._parts.append((digest, first, passages))
        for _, text in passages:
            self._vectors.setdefault(text, earlier.get(text))
        if max(len(self._vectors), len(self._parts)) >= _BATCH:
            self._save()

    def _save(self) -> None:
        if new := [text for text, vector in self._vectors.items() if vector is None]:
            self._asked.append(new)
            self._vectors.update(zip(new, unit(next(self._embeddings).vectors), strict=True))
            self.embedded += len(new)
        parts = [
            Part.of(digest, first, some, np.array([self._vectors[text] for _, text in some]))
            for digest, first, some in self._parts
        ]
        if parts or self._files:
            self._index.add(parts, self._files)
        self._parts, self._files, self._vectors = [], [], {}
