"""What can be said of a model without loading it first: its shape, and how its training went."""

from collections.abc import Callable, Sequence
from typing import Literal

from gptcli.api.arguments import Count, Index, checked
from gptcli.api.origins import made_from
from gptcli.api.vocabulary import Name, model_name
from gptcli.checkpoint.locate import locate
from gptcli.errors import UsageError
lazy from gptcli.analysis import cost as costs
lazy from gptcli.analysis.cost import Cost
lazy from gptcli.analysis.head_history import HeadHistory, heads_over_time, versions
lazy from gptcli.analysis.history import Drift, History, read_drift, read_history
lazy from gptcli.analysis.positions import PositionCode, fixed_positions, model_positions
lazy from gptcli.analysis.summary import Summary, summarize
lazy from gptcli.api.model import load
lazy from gptcli.checkpoint.configs import read_config
lazy from gptcli.checkpoint.loading import open_transformer


@checked
def summary(model: Name = None) -> Summary:
    return made_from(name := model_name(model), summarize(name, locate(name)))


@checked
def positions(
    model: Name = None,
    *,
    kind: Literal["sinusoidal", "rope"] | None = None,
    width: Count | None = None,
    context: Count | None = None,
) -> PositionCode:
    """A model's own, or with `kind` those of a fixed scheme."""
    if (kind and model) or (width and not kind):
        raise UsageError("Choose a model's own positions, or a scheme with --kind and --width.")
    if kind:
        return made_from("none: a fixed scheme", fixed_positions(kind, width or 64, context or 64))
    name = model_name(model)
    return made_from(name, model_positions(open_transformer(locate(name)), context))


@checked
def cost(
    model: Name = None,
    *,
    preset: str | None = None,
    layers: Count | None = None,
    heads: Count | None = None,
    width: Count | None = None,
    vocab_size: Count | None = None,
    context: Count | Sequence[Count] = (),
) -> Cost:
    """Sizes change the preset or the model; alone, they change GPT-2."""
    if preset and model:
        raise UsageError("Choose a model or --preset, not both.")
    by_hand = {"layers": layers, "heads": heads, "width": width, "vocab_size": vocab_size}
    sizes = {size: value for size, value in by_hand.items() if value}
    if preset or (sizes and not model):
        name, config = preset or "gpt2", costs.published(preset or "gpt2")
    else:
        _, config = read_config(
            locate(name := model_name(model), weights=False).json("config.json")
        )
    name = f"{name}, resized" if sizes else name
    return made_from(name, costs.cost(name, costs.resized(config, sizes), context))


@checked
def history(model: Name = None) -> History:
    """How its training went."""
    return made_from(name := model_name(model), read_history(name, locate(name, weights=False)))


@checked
def head_history(
    model: Name | Sequence[Name] = None,
    *,
    seed: Index = 0,
    device: str | None = None,
    progress: Callable[[float], object] | None = None,
) -> HeadHistory:
    """Head scores at each snapshot of a run; or for a list of versions, as MODEL@STEP names them.

    `progress` gets the share of them that is done.
    """
    given = model if isinstance(model, Sequence) and not isinstance(model, str) else [model]
    name, steps = versions(list(map(model_name, given)))
    scores = {}
    for step, version in steps.items():  # one model is in memory at a time
        scores[step] = load(version, device=device).heads(seed=seed)
        if progress:
            progress(len(scores) / len(steps))
    return made_from(name, heads_over_time(name, scores))


@checked
def drift(words: Sequence[str], model: Name = None, *, axes: Sequence[int] = (0, 1)) -> Drift:
    """How these words' embeddings moved during its training."""
    return made_from(
        name := model_name(model), read_drift(locate(name, weights=False), words, axes)
    )
