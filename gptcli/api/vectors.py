"""The calls behind `gpt embed`."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import cast

import numpy as np

from gptcli.api.arguments import Count, Index, argument, checked
from gptcli.api.inputs import Text, Texts, as_paths, is_one, one_or_many
from gptcli.api.loaded import Loaded
from gptcli.arrays import Array
from gptcli.checkpoint.pooling import read_pooling
from gptcli.errors import NEEDS_TEXT, UsageError
from gptcli.text.tokens import distinct_words
lazy from gptcli.analysis.edits import parse_sum
lazy from gptcli.analysis.embedding import (
    Embeddings,
    Search,
    Similarities,
    TokenVectors,
    compare,
    embed,
    search,
    token_vectors,
)
lazy from gptcli.analysis.neighbours import Neighbours, nearest
lazy from gptcli.analysis.search import FileSearch, search_files
lazy from gptcli.analysis.word_map import WordMap, word_map


class Vectors(Loaded):
    @checked
    def embed(
        self,
        texts: Texts,
        *,
        layer: Index | None = None,
        word: str | None = None,
        truncate: bool = False,
    ) -> Array:
        """[width] for one text, and [texts, width] for a list."""
        if not len(texts):
            raise UsageError(NEEDS_TEXT)
        model = self._packed_if_it_pays(self._ready(), strings := self._strings(texts))
        found = embed(model, [strings], layer, word, truncate=truncate)
        vectors = np.concatenate([each.vectors for each in found])
        return vectors.reshape(-1) if is_one(texts) else vectors

    @checked
    def iter_embed(
        self,
        batches: Iterable[Sequence[str]],
        *,
        layer: Index | None = None,
        word: str | None = None,
        truncate: bool = False,
    ) -> Iterator[Embeddings]:
        """For any number of texts, in flat memory. A batch is answered before the next is read."""
        batches = map(self._strings, batches) if self._chat else batches
        return embed(self._ready(), batches, layer, word, truncate=truncate)

    @checked
    def compare(
        self,
        texts: Sequence[Text],
        *,
        layer: Index | None = None,
        word: str | None = None,
        truncate: bool = False,
    ) -> Similarities:
        return compare(self._ready(), self._strings(texts), layer, word, truncate=truncate)

    @property
    def is_sentence_model(self) -> bool:
        """Whether it was tuned so that texts of like meaning get like vectors."""
        return read_pooling(self._checkpoint.folder) is not None

    @checked
    def search(
        self,
        query: Text,
        lines: os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        top: Count = 10,
        layer: Index | None = None,
        truncate: bool = False,
        index: str | os.PathLike[str] | None = None,
        passages: bool | None = None,
        encoding: str | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Search | FileSearch:
        """The lines that are closest in meaning, of any number. Paths stand for files and folders.

        Those are cut into `passages` if one is a folder, and into lines otherwise.
        `progress` is called with the share of the embedding that is done.
        """
        model, (question,) = self._ready(), self._strings([query])
        if not question:
            raise UsageError("--search needs a query.")
        if isinstance(lines, Iterator):  # of lines, or of paths as `glob` gives them
            first = list(islice(lines, 1))
            are_paths = any(isinstance(each, os.PathLike) for each in first)
            lines = [*first, *lines] if are_paths else chain(first, lines)
        if roots := as_paths(lines, surely=index is not None or passages is not None):
            return search_files(
                model,
                question,
                roots,
                self._options,
                index_file=None if index is None else Path(index),
                by_line=not (any(map(Path.is_dir, roots)) if passages is None else passages),
                top=top,
                layer=layer,
                truncate=truncate,
                encoding=encoding,
                progress=progress,
            )
        rest = iter(lines.splitlines() if isinstance(lines, str) else cast(Iterable[str], lines))
        (asked,) = embed(model, [[question]], layer, truncate=truncate, prompt="query")
        batches = iter(lambda: argument("lines", islice(rest, 2048), Sequence[str]), [])
        return search(
            asked, embed(model, batches, layer, truncate=truncate, prompt="document"), top
        )

    @one_or_many
    def token_vectors(self, text: Texts) -> list[TokenVectors]:
        return [token_vectors(self._checkpoint, one) for one in self._strings(text)]

    @checked
    def near(self, word: str, *, top: Count = 10, among: Iterable[str] | None = None) -> Neighbours:
        """`among` is words, or texts whose words are ranked in place of the tokens."""
        return self._nearest([(1, word)], top, among)

    @checked
    def analogy(
        self, sum: str, *, top: Count = 10, among: Iterable[str] | None = None
    ) -> Neighbours:
        """Nearest to a sum such as "king - man + woman"."""
        return self._nearest(parse_sum(sum), top, among)

    @checked
    def map(
        self,
        words: str | Sequence[str],
        *,
        axes: Sequence[int] = (0, 1),
        layer: Index | None = None,
    ) -> WordMap:
        return word_map(
            self._checkpoint, words.split() if isinstance(words, str) else words, axes, layer
        )

    def _nearest(
        self, terms: Sequence[tuple[int, str]], top: int, among: Iterable[str] | None
    ) -> Neighbours:
        texts = [among] if isinstance(among, str) else among
        words = None if texts is None else distinct_words(f"{text}\n" for text in texts)
        return nearest(self._checkpoint, terms, top, words)
