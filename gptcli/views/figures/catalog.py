"""Which figure shows which view."""

from collections.abc import Callable
from typing import Any

from gptcli.views.figures import (
    architecture,
    attention,
    causes,
    embedding,
    generation,
    heads,
    positions,
    prediction,
    surprise,
    tokens,
    trace,
    training,
    word_map,
)
from gptcli.views.svg.figure import Figure
from gptcli.views.view import View

_FIGURES: dict[str, Callable[[Any], Figure]] = {
    "ActivationsView": trace.activations,
    "AttentionView": attention.attention,
    "AttributionView": causes.attribution,
    "ChatScoreView": surprise.chat_score,
    "ContextView": surprise.context_use,
    "CostView": architecture.cost,
    "CuttingsView": tokens.cuttings,
    "DriftView": word_map.drift,
    "ExplanationView": attention.explanation,
    "HeadSearchView": heads.head_search,
    "HeadsView": heads.head_scores,
    "HistoryView": training.history,
    "LearningStepView": training.learning_step,
    "LensView": prediction.lens,
    "MergesView": tokens.merges,
    "NeighboursView": embedding.neighbours,
    "PatchingView": causes.patching,
    "PositionsView": positions.positions,
    "PredictionView": prediction.prediction,
    "ReportView": training.report,
    "SampleView": generation.sample,
    "ScoreView": surprise.score,
    "SearchView": embedding.search,
    "SideBySideView": generation.side_by_side,
    "SimilaritiesView": embedding.similarities,
    "SummaryView": architecture.summary,
    "TokenVectorsView": embedding.token_vectors,
    "TokensView": tokens.tokens,
    "TraceView": trace.trace,
    "ValueView": tokens.value,
    "VectorView": embedding.vector,
    "WordMapView": word_map.word_map,
}


def figure_of(view: View) -> Figure:
    return _FIGURES[type(view).__name__](view)
