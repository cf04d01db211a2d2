"""Which view shows which result."""

from collections.abc import Callable
from typing import Any

from gptcli.result import Result
from gptcli.views import (
    answers,
    architecture,
    attention,
    attribution,
    circuit,
    embedding,
    explanation,
    generation,
    head_circuits,
    head_history,
    head_search,
    heads,
    history,
    learning_step,
    lens,
    neighbours,
    neuron,
    patching,
    positions,
    prediction,
    probe,
    search,
    surprise,
    tokens,
    trace,
    training,
    word_map,
)
from gptcli.views.view import View

_VIEWS: dict[str, Callable[[Any], View]] = {
    "Activations": trace.ActivationsView,
    "Attention": attention.AttentionView,
    "Attribution": attribution.AttributionView,
    "ChatScore": lambda score: answers.ChatScoreView([score]),
    "Circuit": circuit.CircuitView,
    "Cost": architecture.CostView,
    "Cuttings": tokens.CuttingsView,
    "Drift": word_map.DriftView,
    "Explanation": explanation.ExplanationView,
    "FileSearch": search.FileSearchView,
    "HeadCircuits": head_circuits.HeadCircuitsView,
    "HeadHistory": head_history.HeadHistoryView,
    "HeadScores": heads.HeadsView,
    "HeadSearch": head_search.HeadSearchView,
    "History": lambda run: history.HistoryView([run]),
    "LearningStep": learning_step.LearningStepView,
    "Lens": lens.LensView,
    "Merges": tokens.MergesView,
    "Neighbours": neighbours.NeighboursView,
    "Neuron": neuron.NeuronView,
    "Patching": patching.PatchingView,
    "PositionCode": positions.PositionsView,
    "Prediction": prediction.PredictionView,
    "Probe": probe.ProbeView,
    "Sample": generation.SampleView,
    "Score": lambda score: surprise.view_of_scores([score]),
    "Search": search.SearchView,
    "Similarities": embedding.SimilaritiesView,
    "Summary": architecture.SummaryView,
    "TokenVectors": embedding.TokenVectorsView,
    "Tokens": lambda cut: tokens.TokensView(cut.ids, lambda _: cut.labels, cut.origin),
    "Trace": trace.TraceView,
    "Trained": training.ReportView,
    "WordMap": word_map.WordMapView,
}


def view_of(result: Result) -> View:
    return _VIEWS[type(result).__name__](result)
