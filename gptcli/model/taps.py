"""Taps: functions that look at a named activation, and return the array to carry on with.

The names follow TransformerLens, without `hook_`. Every array has the batch as its first axis.
The forward pass changes no array in place, so a tap may keep the one that it is given.
"""

import difflib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache, partial

from gptcli.arrays import Array
from gptcli.engine.devices import CPU, Device
from gptcli.errors import UsageError
from gptcli.model.config import Config

type Tap = Callable[[Array], Array]
type Taps = Mapping[str, Tap]
type NamedTap = Callable[[str, Array], Array]


@dataclass(frozen=True)
class Site:
    axes: tuple[str, ...]  # "position", "key", or a size in the config
    meaning: str


_STREAM, _HIDDEN = ("position", "width"), ("position", "mlp_width")
_BY_HEAD, _SHARED = (("position", heads, "head_width") for heads in ("heads", "kv_heads"))
_PAIRS = ("heads", "position", "key")
SITES = {  # those inside a layer start with blocks.N.
    "embed": Site(_STREAM, "its row of the embedding table"),
    "pos_embed": Site(_STREAM, "its position's vector, added to that"),
    "ln_embed.normalized": Site(_STREAM, "normalised"),
    "resid_pre": Site(_STREAM, "the residual stream enters the layer"),
    "ln1.normalized": Site(_STREAM, "normalised"),
    "attn.q": Site(_BY_HEAD, "query: what it looks for, per head"),
    "attn.k": Site(_SHARED, "key: what it offers"),
    "attn.v": Site(_SHARED, "value: what it passes on"),
    "attn.rot_q": Site(_BY_HEAD, "query, turned by position"),
    "attn.rot_k": Site(_SHARED, "key, turned by position"),
    "attn.attn_scores": Site(_PAIRS, "q·k for each pair, scaled and masked"),
    "attn.pattern": Site(_PAIRS, "softmax: attention weights"),
    "attn.z": Site(_BY_HEAD, "values, mixed by those weights"),
    "attn_out": Site(_STREAM, "projected to the stream's width"),
    "ln1_post.normalized": Site(_STREAM, "normalised"),
    "resid_mid": Site(_STREAM, "added to the stream"),
    "ln2.normalized": Site(_STREAM, "normalised"),
    "mlp.pre": Site(_HIDDEN, "feed-forward: widen"),
    "mlp.pre_linear": Site(_HIDDEN, "widen again, to be gated"),
    "mlp.post": Site(_HIDDEN, "activate"),
    "mlp_out": Site(_STREAM, "narrow"),
    "ln2_post.normalized": Site(_STREAM, "normalised"),
    "resid_post": Site(_STREAM, "added to the stream: the layer's output"),
    "ln_final.normalized": Site(_STREAM, "normalised one last time"),
    "logits": Site(("position", "vocab_size"), "a score for each next token"),
}


@cache
def activation_names(config: Config) -> dict[str, Site]:
    """Every name that can be tapped in this model, in the order of the forward pass."""
    names = [
        "embed",
        *(["pos_embed"] if config.positions in ("learned", "sinusoidal") else []),
        *(["ln_embed.normalized"] if config.embed_norm else []),
        *(
            f"blocks.{layer}.{name}"
            for layer in range(config.layers)
            for name in _layer_names(config, layer)
        ),
        *(["ln_final.normalized"] if config.final_norm else []),
        *(["logits"] if config.predicts else []),
    ]
    return {name: SITES[inside_layer(name)] for name in names}


def _layer_names(config: Config, layer: int) -> list[str]:
    rotated = ["attn.rot_q", "attn.rot_k"] if config.rope_of(layer) else []
    attention = ["attn.q", "attn.k", "attn.v", *rotated, "attn.attn_scores", "attn.pattern"]
    attention += ["attn.z", "attn_out"]
    mlp = ["mlp.pre", *(["mlp.pre_linear"] if config.gated else []), "mlp.post", "mlp_out"]
    middle = [] if config.parallel else ["resid_mid"]

    def with_norms(norm: str, branch: list[str]) -> list[str]:
        if config.post_norm:
            return [*branch, f"{norm}.normalized"]
        before = [f"{norm}.normalized"] if config.input_norm else []
        after = [f"{norm}_post.normalized"] if config.output_norm else []
        return [*before, *branch, *after]

    first, second = with_norms("ln1", attention), with_norms("ln2", mlp)
    return ["resid_pre", *first, *middle, *second, "resid_post"]


def inside_layer(name: str) -> str:
    return name.split(".", 2)[2] if name.startswith("blocks.") else name


def shape_of(config: Config, name: str, tokens: int) -> list[int]:
    """For one text, without the batch."""
    return [getattr(config, axis, tokens) for axis in activation_names(config)[name].axes]


def matching_names(config: Config, globs: Iterable[str]) -> list[str]:
    """In the order of the forward pass. A name or glob that matches nothing is an error."""
    names, chosen = activation_names(config), set[str]()
    for glob in globs:
        found = [glob] if glob in names else [name for name in names if fnmatchcase(name, glob)]
        if not found:
            near = difflib.get_close_matches(glob, names, 1)
            hint = f"Did you mean {near[0]}?" if near else "Names look like blocks.0.attn.pattern."
            raise UsageError(
                f"No activation matches {glob!r}. {hint} `gpt inspect trace` lists them."
            )
        chosen.update(found)
    return [name for name in names if name in chosen]


@dataclass(frozen=True)
class Look:
    """A tap that changes nothing, which lets attention stay fast."""

    look: Callable[[Array], object]

    def __call__(self, activation: Array) -> Array:
        self.look(activation)
        return activation


def no_tap(name: str, activation: Array) -> Array:
    return activation


def capture(names: Iterable[str]) -> tuple[Taps, dict[str, Array]]:
    """Taps that keep these activations, and the dict that a forward pass will fill."""
    kept: dict[str, Array] = {}
    return {name: Look(partial(kept.__setitem__, name)) for name in names}, kept


def through_numpy(taps: Taps, device: Device) -> Taps:
    """The same taps for a model on another device: each activation goes there and back."""

    def carried(tap: Tap) -> Tap:
        if isinstance(tap, Look):
            return Look(lambda x: tap(device.fetch(x)))
        return lambda x: device.put(tap(device.fetch(x)))

    return taps if device is CPU else {name: carried(tap) for name, tap in taps.items()}


def chain(first: Taps, second: Taps) -> Taps:
    """Both sets of taps. Where they meet, the second sees what the first returned."""

    def both(name: str) -> Tap:
        return lambda x: second[name](first[name](x))

    return {**first, **second, **{name: both(name) for name in first.keys() & second.keys()}}
