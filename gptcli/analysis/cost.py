"""Where are the parameters, and what does more context cost in arithmetic and memory?"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gptcli.checkpoint.families import GPT2
from gptcli.errors import UsageError
from gptcli.model.cache import cache_bytes
from gptcli.model.config import Config, head_width, layers_with
from gptcli.model.parameters import count_parameters, flops_a_token, part_of, weight_shapes
from gptcli.result import Result

# layers, heads, width, context: Radford et al. 2019 and Brown et al. 2020
PUBLISHED = {
    "gpt2": (12, 12, 768, 1024),
    "gpt2-medium": (24, 16, 1024, 1024),
    "gpt2-large": (36, 20, 1280, 1024),
    "gpt2-xl": (48, 25, 1600, 1024),
    "gpt3": (96, 96, 12288, 2048),
}


@dataclass(frozen=True)
class ContextCost:
    """One forward pass over a whole text of this length."""

    context: int
    linear_flops: int  # the weight matrices: grows with the length
    attention_flops: int  # q·k and pattern·v: grows with its square
    flops: int
    attention_share: float
    kv_cache_bytes: int  # at 16 bits a number, and only its window for a layer that has one


@dataclass(frozen=True)
class Cost(Result):
    name: str
    config: Config
    parameters: int
    parts: dict[str, int]
    contexts: list[ContextCost]


def published(preset: str) -> Config:
    if preset not in PUBLISHED:
        raise UsageError(f"--preset must be one of {', '.join(PUBLISHED)}.")
    layers, heads, width, context = PUBLISHED[preset]
    return Config(
        50257,
        context,
        layers,
        width,
        heads,
        heads,
        width // heads,
        4 * width,
        **GPT2.features,
        tied=True,
        activation="gelu_tanh",
    )


def resized(config: Config, sizes: dict[str, int]) -> Config:
    """The same kind of model with other sizes. The MLP keeps its proportion to the width."""
    if "width" in sizes or "heads" in sizes:
        width = sizes.get("width", config.width)
        heads = sizes.get("heads", max(width // config.head_width, 1))
        derived = {"heads": heads, "kv_heads": heads, "head_width": head_width(width, heads)}
        sizes = derived | {"mlp_width": width * config.mlp_width // config.width} | sizes
    return replace(config, **sizes)  # type: ignore[arg-type]


def parameters_by_part(config: Config) -> dict[str, int]:
    parts: Counter[str] = Counter()
    for name, shape in weight_shapes(replace(config, layers=1)).items():
        parts[part_of(name)] += math.prod(shape) * (config.layers if "blocks" in name else 1)
    return dict(parts)


def cost(name: str, config: Config, context: int | Sequence[int] = ()) -> Cost:
    """One length is the model's context. Several are the lengths to list."""
    contexts = [context] if isinstance(context, int) else list(context)
    if len(contexts) == 1:
        config = replace(config, context=contexts.pop())
    usual = [max(int(config.context * 2.0**power), 1) for power in range(-2, 7)]
    rows, sliding = [], layers_with(config.window_layers, config.layers) if config.window else 0
    for length in sorted(set(contexts or usual)):
        linear, a_pair = flops_a_token(config)
        attention = cache = 0
        for layers, seen in (
            (config.layers - sliding, length),
            (sliding, min(config.window, length)),
        ):
            pairs = seen * length - seen * (seen - 1) // 2 if config.causal else length**2
            attention += a_pair * pairs * layers // config.layers
            cache += cache_bytes(config, seen) * layers // config.layers // 2 * config.causal
        total = linear * length + attention
        rows.append(
            ContextCost(length, linear * length, attention, total, attention / total, cache)
        )
    return Cost(name, config, count_parameters(config), parameters_by_part(config), rows)
