"""The architectures that `gpt train` builds, each with its first weights and its rates."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.checkpoint.families import GPT2, LLAMA
from gptcli.model.config import Config
from gptcli.model.parameters import weight_shapes
from gptcli.training.optimizer import Rates
from gptcli.training.settings import TrainingSettings


@dataclass(frozen=True)
class Recipe:
    features: Mapping[str, Any]  # of the Config
    mlp_ratio: int
    rates: Mapping[str, Rates]  # for each optimizer
    spread: float | None = None  # of the first weights; None is the scheme in `first_weights`
    cooldown: float = 0.6  # the last share of the run, in which the rate falls to zero
    warm_up: int = 0  # steps
    fixed: TrainingSettings = field(default_factory=TrainingSettings)  # unless the user sets them


_TUNED_BETAS = (0.6, 0.99)
PRESETS = {
    # Llama's block: RMSNorm, RoPE, a gated MLP, no biases.
    "default": Recipe(
        {**LLAMA.features, "activation": "silu"},
        mlp_ratio=2,
        rates={
            "muon": Rates(0.035, 0.1, 0.004, 0.01, _TUNED_BETAS),
            "adamw": Rates(0.004, 0.1, 0.004, 0.01, (0.85, 0.99)),
        },
    ),
    "gpt2": Recipe(
        {**GPT2.features, "activation": "gelu_tanh", "tied": True},
        mlp_ratio=4,
        rates={
            "muon": Rates(0.008, 0.005, 0.005, 0.005),
            "adamw": Rates(0.002, 0.002, 0.002, 0.002),
        },
        spread=0.02,
        warm_up=40,
    ),
    # Andrej Karpathy's microgpt.
    "microgpt": Recipe(
        {
            "positions": "learned",
            "activation": "relu",
            "norm_gains": False,
            "embed_norm": True,
            "final_norm": False,
        },
        mlp_ratio=4,
        rates=dict.fromkeys(("muon", "adamw"), Rates(0.01, 0.01, 0.01, 0.01, (0.85, 0.99))),
        spread=0.08,
        cooldown=1.0,
        fixed=TrainingSettings(
            lines=True,
            tokenizer="char",
            layers=1,
            heads=4,
            width=16,
            context=16,
            batch=1,
            steps=1000,
            optimizer="adamw",
            weight_decay=0.0,
            dropout=0.0,
        ),
    ),
}


def first_weights(config: Config, spread: float | None, seed: int) -> dict[str, Array]:
    """By default each block starts out adding nothing, and every next token is equally likely."""
    random, weights = np.random.default_rng(seed), {}
    for name, shape in weight_shapes(config).items():
        writes = name.endswith(("out.weight", "down.weight"))  # into the residual stream
        if len(shape) == 1:
            weights[name] = np.full(shape, 0 if name.endswith("bias") else 1, np.float32)
            continue
        if spread is not None:
            size = spread / math.sqrt(2 * config.layers) if writes and config.tied else spread
        elif writes or name == "unembed.weight":
            size = 0.0
        else:
            size = 0.5 / math.sqrt(shape[1]) if name.startswith("blocks.") else 1.0
        weights[name] = random.standard_normal(shape, np.float32) * size
    if spread is None:
        # A direction that all tokens share acts as a bias: heads can attend by position alone.
        weights["embed.weight"] += 0.5 * random.standard_normal(config.width, np.float32)
    return weights
