"""The options that change a result's numbers, in a caption's words."""

from collections.abc import Callable, Mapping
from typing import Any

from gptcli.text.lines import excerpt


def changes_in(options: Mapping[str, Any]) -> list[str]:
    """The same words whether the options came from the command line or from Python."""
    return [
        spell(options[name], options)
        for name, (neutral, spell) in _OPTIONS.items()
        if options.get(name) not in (None, neutral, [], [neutral])
    ]


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _ablated(parts: Any, options: Mapping[str, Any]) -> str:
    names = dict.fromkeys(",".join(_listed(parts)).replace(",", " ").split())
    is_many = len(names) > 1 or any("*" in name for name in names)
    kind = "" if any(name.startswith("mlp") for name in names) else f"head{'s' * is_many} "
    texts = options.get("ablate_with")
    fate = f"set to {'their' if is_many else 'its'} mean over {texts}" if texts else "ablated"
    return f"{kind}{', '.join(names)} {fate}"


def _steered(direction: str, options: Mapping[str, Any]) -> str:
    layer, strength = options.get("steer_layer"), options.get("steer_strength")
    where = "the middle layer" if layer is None else f"layer {layer}"
    times = 1 if strength is None else strength
    return f"steering by “{excerpt(direction, 80)}” × {times:g} before {where}"


def _stops(texts: Any, _: Mapping[str, Any]) -> str:
    return "a stop at " + " or ".join(f"“{excerpt(str(text))}”" for text in _listed(texts))


def _temperatures(values: Any, _: Mapping[str, Any]) -> str:
    return "temperature " + ", ".join(f"{value:g}" for value in _listed(values))


def _said(words: str) -> Callable[[Any, Mapping[str, Any]], str]:
    return lambda value, _: words.format(excerpt(value, 80) if isinstance(value, str) else value)


# For each option, the value at which it changes nothing, and how any other is said.
_OPTIONS: dict[str, tuple[Any, Callable[[Any, Mapping[str, Any]], str]]] = {
    "ablate": ("", _ablated),
    "steer": (None, _steered),
    "rope_scale": (1, _said("RoPE stretched × {:g}")),
    "quantize": (None, _said("weights quantized to {}")),
    "precision": ("float32", _said("{} precision")),
    "chat": (False, _said("the chat template")),
    "system": (None, _said("the system prompt “{}”")),
    "pair": (None, _said("the second sentence “{}”")),
    "bos": (False, _said("a start token")),
    "allow_special": (False, _said("special spellings read as tokens")),
    "repeat_penalty": (1, _said("repeat penalty {:g}")),
    "temperature": (1, _temperatures),
    "top_k": (0, _said("top-k {}")),
    "top_p": (1, _said("top-p {:g}")),
    "min_p": (0, _said("min-p {:g}")),
    "stop": (None, _stops),
    "ignore_eos": (False, _said("end-of-text tokens ignored")),
    "seed": (None, _said("seed {}")),
    "among": (None, _said("only the given words as candidates")),
    "window": (None, _said("a window of {:,} tokens")),
}
