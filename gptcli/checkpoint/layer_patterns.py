"""config.json's lists of which layers do what ↔ our patterns."""

from collections.abc import Callable
from typing import Any

from gptcli.checkpoint.family import Settings, refuse
from gptcli.model.config import Config, Pattern

FULL, SLIDING = "full_attention", "sliding_attention"
_MOST_LAYERS = 4096  # each is asked in turn, so a mistyped number must not be believed


def read_pattern(layers: int, chosen: Callable[[int], bool]) -> Pattern:
    """The shortest that gives every layer's answer, so that equal models have equal configs."""
    if not 0 < layers <= _MOST_LAYERS:
        raise ValueError(f"the number of layers must be between 1 and {_MOST_LAYERS:,}.")
    try:
        each = tuple(map(chosen, range(layers)))
    except IndexError:
        raise ValueError(f"a list of its layers has fewer than {layers} entries.") from None
    return next(each[:n] for n in range(1, layers + 1) if each[n:] == each[: layers - n])


def read_window(settings: Settings, fields: Settings, usual: Callable[[int], bool]) -> Settings:
    """`usual` says whether a layer slides, where there is no `layer_types` to say so."""
    if (kinds := settings.get("layer_types")) and set(kinds) - {FULL, SLIDING}:
        refuse("layer_types", kinds)
    slides = read_pattern(fields["layers"], (lambda n: kinds[n] == SLIDING) if kinds else usual)
    if not (any(slides) and settings.get("sliding_window")):
        return {"window": 0}
    return {"window": settings["sliding_window"], "window_layers": slides}


def window_keys(config: Config) -> dict[str, Any]:
    kinds = [SLIDING if config.window_of(layer) else FULL for layer in range(config.layers)]
    return {"sliding_window": config.window or None, "layer_types": kinds}


def refuse_window(settings: Settings, fields: Settings) -> None:
    """For a family that has none."""
    window, kinds = settings.get("sliding_window"), settings.get("layer_types") or [SLIDING]
    if set(kinds) - {FULL, SLIDING}:
        refuse("layer_types", kinds)
    slides = SLIDING in kinds and settings.get("use_sliding_window", True)
    if slides and window and window < fields["context"]:
        refuse("sliding_window", window)
