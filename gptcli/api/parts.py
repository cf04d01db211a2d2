"""The calls that ask what one head, one neuron or one layer holds."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from gptcli.api.arguments import Count, Index, argument, checked
from gptcli.api.loaded import Loaded
from gptcli.errors import UsageError
lazy from gptcli.analysis.edits import parse_heads
lazy from gptcli.analysis.head_circuits import HeadCircuits, head_circuits
lazy from gptcli.analysis.labelled import labelled, records_in
lazy from gptcli.analysis.neuron import Neuron
lazy from gptcli.analysis.neuron import neuron as measure
lazy from gptcli.analysis.passages import Passage, passages, placed
lazy from gptcli.analysis.probe import Probe, probe
lazy from gptcli.text.records import Record
lazy from gptcli.training.documents import Reader, name_of

_LIST = "the list"
_MOST_SHOWN = 1000


class Parts(Loaded):
    @checked
    def head(self, head: str, words: Sequence[str] = (), *, top: Count = 8) -> HeadCircuits:
        """What the head "LAYER.HEAD" reads and writes: for common tokens, or for these words."""
        first, *others = parse_heads(self.config, head)
        if others:
            raise UsageError("--head names one head, as in 9.9.")
        return head_circuits(self._ready(), *first, words, _limited(top))

    @checked
    def neuron(
        self,
        neuron: str,
        corpus: str | os.PathLike[str] | Iterable[Any],
        *,
        top: Count = 10,
        field: str | None = None,
        lines: bool = False,
        encoding: str | None = None,
        progress: Callable[[int], object] | None = None,
    ) -> Neuron:
        """What excites "LAYER.NEURON" in a file, a folder, or a list of texts and `Path`s.

        `progress` gets the number of characters read so far.
        """
        given = [Path(corpus)] if isinstance(corpus, str | os.PathLike) else corpus
        paths = [x for x in given if isinstance(x, Path)] if isinstance(given, list) else []

        def read() -> Iterator[Passage]:
            for number, one in enumerate(given, 1):
                if isinstance(one, Path):
                    yield from passages(one, Reader(encoding, field, lines=lines))
                elif (text := argument("Each text", one, str)).strip():
                    yield Passage(placed(text, _LIST, number))

        source, report = ", ".join(map(name_of, paths)) or _LIST, progress or _ignore
        return measure(self._ready(2), neuron, read(), source, _limited(top), self._strings, report)

    @checked
    def probe(
        self,
        records: str | os.PathLike[str] | Iterable[Any],
        *,
        field: str | None = None,
        label: str = "label",
        pool: Literal["last", "mean"] | None = None,
        truncate: bool = False,
        seed: Index = 0,
        encoding: str | None = None,
        progress: Callable[[float], object] | None = None,
    ) -> Probe:
        """A linear probe at each layer, on a file of records or a list of dicts or of pairs.

        `progress` gets the share of the work that is done.
        """
        if isinstance(records, str | os.PathLike):
            source, read = name_of(Path(records)), records_in(Path(records), encoding)
        else:
            source, read = _LIST, _as_records(records, field or "text", label)
        pool = pool or ("last" if self.config.causal else "mean")
        given, report = labelled(read, source, field, label), progress or _ignore
        return probe(self._ready(2), given, source, pool, truncate, seed, self._strings, report)


def _as_records(given: Iterable[Any], field: str, label: str) -> Iterator[Record]:
    for number, one in enumerate(given, 1):
        if isinstance(one, tuple | list) and len(one) == 2:
            one = {field: one[0], label: one[1]}
        if not isinstance(one, Mapping):
            raise UsageError(f"Record {number:,} should be a dict, or a text and its label.")
        yield Record(_LIST, number, {str(name): value for name, value in one.items()})


def _limited(top: int) -> int:
    if top > _MOST_SHOWN:
        raise UsageError(f"--top is at most {_MOST_SHOWN:,}.")
    return top


def _ignore(_: float) -> None:
    pass
