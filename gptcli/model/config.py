"""What a transformer is made of. A config names features, never a model family."""

import math
from dataclasses import dataclass, field, fields
from typing import Literal, get_args, get_origin

from gptcli.errors import UsageError
from gptcli.model.activations import ACTIVATIONS

Positions = Literal["rope", "learned", "sinusoidal", "none"]
Pattern = tuple[bool, ...]  # one for each layer, starting again when it runs out


@dataclass(frozen=True)
class Rope:
    """Rotary positions: pairs of a head's dimensions turn by an angle that grows with position."""

    theta: float = 10_000.0  # the slowest pair turns about 1/theta radians a position
    fraction: float = 1.0  # of each head that turns at all
    stretch: float = 1.0  # slows the turning, so that a longer text covers the same angles
    # Llama 3 stretches only the slow pairs: (low factor, high factor, original context).
    llama3: tuple[float, float, float] | None = None
    # So does YaRN: (few turns, many turns, original context, whether to round to whole pairs).
    yarn: tuple[float, float, float, bool] | None = None
    sharpening: float = 1.0  # of both q and k: over a longer text, attention would spread thin

    def __post_init__(self) -> None:
        factors = *(self.llama3 or ()), *(self.yarn or ())[:3], self.sharpening
        if not all(0 < x < math.inf for x in (self.theta, self.stretch, *factors)):
            raise UsageError("The RoPE base and scaling factors must be positive numbers.")
        if not 0 <= self.fraction <= 1:
            raise UsageError("The rotary fraction must be between 0 and 1.")


@dataclass(frozen=True)
class Config:
    vocab_size: int
    context: int  # the most tokens that the model sees at once
    layers: int
    width: int  # of the residual stream
    heads: int
    kv_heads: int  # fewer than `heads` when several heads share keys and values
    head_width: int
    mlp_width: int

    causal: bool = True  # False for an encoder, whose tokens also see later ones
    window: int = 0  # a sliding window: a token sees only this many, itself included
    window_layers: Pattern = (True,)  # the others see the whole text
    positions: Positions = "rope"
    rope: Rope = field(default_factory=Rope)
    rope_layers: Pattern = (True,)  # the others know order from the mask alone
    local_rope: Rope | None = None  # for the layers with a window, if theirs differs
    first_position: int = 0  # the first token's row in a learned table of positions
    distance_buckets: int = 0  # each head adds a learned bias to its scores, by distance
    token_types: int = 0  # rows in the table that tells the sentences of a pair apart
    embed_scale: float = 1.0
    tied: bool = False  # the embedding table is also the output layer
    output_layer: bool = True  # a base model may be saved without one
    mlm_head: bool = False  # an encoder's output head: it scores tokens for a masked position
    mlm_activation: str = "gelu"

    norm: Literal["rms", "layer"] = "rms"
    norm_eps: float = 1e-5
    norm_gains: bool = True
    post_norm: bool = False  # normalise after adding a branch, not before entering it
    output_norm: bool = False  # normalise what a branch made, before it is added
    input_norm: bool = True  # with that, the norm before the branch may be left out
    embed_norm: bool = False
    final_norm: bool = True
    qk_norm: bool = False
    qk_norm_across_heads: bool = False  # or else each head is normalised by itself

    activation: str = "relu2"  # its name in activations.py
    gated: bool = False
    parallel: bool = False  # attention and MLP both read the block's input

    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    scale_by_width: bool = True  # divide attention scores by √head_width
    scale_by_depth: bool = False  # and by the layer's number
    score_width: float = 0.0  # takes the place of head_width in that
    score_cap: float = 0.0  # attention scores are squashed to stay within ± this
    logit_cap: float = 0.0  # and logits within ± this

    def __post_init__(self) -> None:
        for spec in fields(self):
            if not _is_valid(value := getattr(self, spec.name), spec.type, spec.name, spec.default):
                raise UsageError(f"{value!r} is not a valid value for {spec.name}.")
        if self.heads % self.kv_heads:
            raise UsageError(f"{self.heads} heads cannot share {self.kv_heads} key/value heads.")
        if self.causal and (self.mlm_head or self.distance_buckets):
            raise UsageError("Only an encoder can have mlm_head or distance_buckets.")
        if self.window and not self.causal:
            raise UsageError("Only a decoder can have a sliding window.")
        if self.output_norm and (self.post_norm or self.parallel):
            raise UsageError("output_norm cannot be combined with post_norm or parallel.")
        if self.output_norm and not (self.norm == "rms" and self.norm_gains):
            raise UsageError("output_norm needs RMSNorm with gains.")
        if not (self.input_norm or self.output_norm):
            raise UsageError("A model without input_norm needs output_norm.")
        if self.positions == "rope" and (self.head_width % 2 or self.rotary_width % 2):
            raise UsageError(
                f"Rotary positions turn pairs of numbers, but each head has {self.rotary_width}. "
                "Choose a width that is a multiple of twice the heads."
            )

    @property
    def predicts(self) -> bool:
        """Whether it has logits for the next token."""
        return self.causal and self.output_layer

    @property
    def has_logits(self) -> bool:
        """For the next token, or for a masked one."""
        return self.predicts or self.mlm_head

    @property
    def rotary_width(self) -> int:
        return int(self.head_width * self.rope.fraction)

    def window_of(self, layer: int) -> int:
        """0 if this layer sees the whole text."""
        return self.window if self.window_layers[layer % len(self.window_layers)] else 0

    def rope_of(self, layer: int) -> Rope | None:
        """None if this layer does not turn q and k."""
        if self.positions != "rope" or not self.rope_layers[layer % len(self.rope_layers)]:
            return None
        return self.local_rope if self.local_rope and self.window_of(layer) else self.rope

    def score_scale(self, layer: int) -> float:
        """What each q·k is multiplied by before the softmax."""
        scale = 1 / math.sqrt(self.score_width or self.head_width) if self.scale_by_width else 1.0
        if rope := self.rope_of(layer):
            scale *= rope.sharpening**2
        return scale / (layer + 1) if self.scale_by_depth else scale


def _is_valid(value: object, kind: object, name: str, default: object) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if name.endswith("activation"):
        return isinstance(value, str) and value in ACTIVATIONS
    if kind is int:
        return type(value) is int and value >= (0 if default == 0 else 1)
    if kind is float:
        return isinstance(value, int | float) and 0 <= value < math.inf
    if kind == Pattern:
        return isinstance(value, tuple) and {*map(type, value)} == {bool}
    return type(value) in (get_args(kind) or [kind])


def layers_with(pattern: Pattern, layers: int) -> int:
    """How many of the layers a pattern picks."""
    rounds, rest = divmod(layers, len(pattern))
    return rounds * sum(pattern) + sum(pattern[:rest])


def head_width(width: int, heads: int) -> int:
    """The usual split of the stream among the heads."""
    if width % heads:
        fitting = ", ".join(str(n) for n in range(1, min(width, 32) + 1) if width % n == 0)
        raise UsageError(
            f"A width of {width} cannot be split among {heads} heads. These fit: {fitting}."
        )
    return width // heads
