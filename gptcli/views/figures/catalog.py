"""Which figure shows which view."""

from importlib import import_module

from gptcli.views.svg.figure import Figure
from gptcli.views.view import View

# By name, so that a command imports only the one that it needs.
_FIGURES = {
    "ActivationsView": "trace.activations",
    "AttentionView": "attention.attention",
    "AttributionView": "causes.attribution",
    "ChatScoreView": "surprise.chat_score",
    "CircuitView": "circuit.circuit",
    "ContextView": "surprise.context_use",
    "CostView": "architecture.cost",
    "CuttingsView": "tokens.cuttings",
    "DriftView": "word_map.drift",
    "ExplanationView": "attention.explanation",
    "FileSearchView": "embedding.file_search",
    "HeadCircuitsView": "parts.head_circuits",
    "HeadHistoryView": "heads.head_history",
    "HeadSearchView": "heads.head_search",
    "HeadsView": "heads.head_scores",
    "HistoryView": "training.history",
    "LearningStepView": "training.learning_step",
    "LensView": "prediction.lens",
    "MergesView": "tokens.merges",
    "NeighboursView": "embedding.neighbours",
    "NeuronView": "parts.neuron",
    "PatchingView": "causes.patching",
    "PositionsView": "positions.positions",
    "PredictionView": "prediction.prediction",
    "ProbeView": "parts.probe",
    "ReportView": "training.report",
    "SampleView": "generation.sample",
    "ScoreView": "surprise.score",
    "SearchView": "embedding.search",
    "SideBySideView": "generation.side_by_side",
    "SimilaritiesView": "embedding.similarities",
    "SummaryView": "architecture.summary",
    "TokenVectorsView": "embedding.token_vectors",
    "TokensView": "tokens.tokens",
    "TraceView": "trace.trace",
    "ValueView": "tokens.value",
    "VectorView": "embedding.vector",
    "WordMapView": "word_map.word_map",
}


def figure_of(view: View) -> Figure:
    module, function = _FIGURES[type(view).__name__].split(".")
    figure: Figure = getattr(import_module(f"gptcli.views.figures.{module}"), function)(view)
    return figure
