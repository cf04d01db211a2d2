"""A linear probe's accuracy at each layer, beside its control."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any

from gptcli.analysis.linear_probe import FOLDS
from gptcli.analysis.probe import SHUFFLES, LayerProbe, Probe
from gptcli.text.lines import excerpt
from gptcli.views.style import BLUE, GREY, bar, caption, table, title
from gptcli.views.view import Drawing, Row, View, fields_of

LIMITS = (
    "A probe shows that the labels can be read off linearly, not that the model uses them, nor "
    "that it is reading what you mean by them: any cue that goes with them will do."
)
_LABELS_NAMED = 6


@dataclass
class ProbeView(View):
    result: Probe

    def data(self) -> Mapping[str, Any]:
        return fields_of(self.result)

    def header(self) -> Sequence[str]:
        return [spec.name for spec in fields(LayerProbe)]

    def rows(self) -> Iterable[Row]:
        return ((layer_name(x), *astuple(x)[1:]) for x in self.stages())

    def draw(self, width: int) -> Drawing:
        yield from (title(self.heading()), caption(f"{self.counts()}. {self.method()}"), "")
        room, readable = min(width - 44, 40), self.result.readable
        yield table(
            (">layer", ">held out", ">95% within", ">shuffled", ""),
            (
                [
                    layer_name(x),
                    f"{x.accuracy:.1%}",
                    f"{x.low:.0%}–{x.high:.0%}",
                    f"{x.control:.1%}",
                    bar(x.accuracy, room, BLUE if x in readable else GREY) if room > 4 else "",
                ]
                for x in self.stages()
            ),
        )
        yield from ("", caption(LIMITS))

    def stages(self) -> list[LayerProbe]:
        return [self.result.embedding, *self.result.layers]

    def heading(self) -> str:
        if not (readable := self.result.readable):
            return "No layer gives the labels clearly better than guessing"
        best = max(readable, key=lambda x: x.accuracy)
        return (
            f"The labels can be read from {_place(readable[0])}, and best at {_place(best)}: "
            f"{best.accuracy:.0%}"
        )

    def counts(self) -> str:
        r = self.result
        commonest = sorted(r.labels.items(), key=lambda item: -item[1])[:_LABELS_NAMED]
        named = ", ".join(f"{count:,} “{excerpt(name, 24)}”" for name, count in commonest)
        return f"{r.records:,} records: {named}{', …' * (len(r.labels) > _LABELS_NAMED)}"

    def method(self) -> str:
        r = self.result
        where = "at each text's last token" if r.pool == "last" else "averaged over each text"
        return (
            f"The stream is read {where}, and each record is held out once, in {FOLDS} folds. "
            f"The control is the mean of {SHUFFLES} shuffles of the labels; always giving the "
            f"commonest gets {r.majority:.1%}."
        )


def layer_name(stage: LayerProbe) -> str:
    return "embed" if stage.layer is None else str(stage.layer)


def _place(stage: LayerProbe) -> str:
    return "the embedding" if stage.layer is None else f"layer {stage.layer}"
