"""A model's shape: its summary, and what it costs to run."""

from collections.abc import Mapping

from gptcli.limits import format_bytes
from gptcli.views.architecture import HOW_IT_COUNTS, CostView, SummaryView
from gptcli.views.chart import Chart, Series
from gptcli.views.style import magnitude, percent
from gptcli.views.svg.bars import Bars
from gptcli.views.svg.figure import Figure, Section
from gptcli.views.svg.plot import Plot
from gptcli.views.svg.table import Table


def summary(view: SummaryView) -> Figure:
    return Figure(
        view.heading(),
        view.result.origin,
        [
            Section(Table(("", ""), list(view.described().items())), "Architecture", half=True),
            _parts(view.result.parts),
            Section(Table(*view.tensors()), "Tensors"),
        ],
    )


def cost(view: CostView) -> Figure:
    result, rows = view.result, view.result.contexts
    series = [
        Series("weight matrices", [(x.context, x.linear_flops) for x in rows], marked=True),
        Series("attention", [(x.context, x.attention_flops) for x in rows], marked=True),
    ]
    chart = Chart("", "tokens in the text (log scale)", "FLOPs (log scale)", series, log_x=True)
    table = [
        [
            f"{'*' * (row.context == result.config.context)}{row.context:,}",
            magnitude(row.flops),
            percent(row.attention_share),
            format_bytes(row.kv_cache_bytes) if result.config.causal else "none",
        ]
        for row in rows
    ]
    return Figure(
        f"What it costs to run {result.parameters:,} parameters",
        result.origin,
        [
            Section(Plot(chart, 250, log_y=True), "FLOPs to read a text", half=True),
            Section(Table((">tokens", ">FLOPs", ">attention", ">KV cache"), table), half=True),
            _parts(result.parts),
        ],
        HOW_IT_COUNTS,
        inputs={"Shape": view.shape()},
    )


def _parts(parts: Mapping[str, int]) -> Section:
    bars = Bars(list(parts), {"": list(parts.values())}, "parameters", magnitude)
    return Section(bars, "Parameters by part", half=True)
