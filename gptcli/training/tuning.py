"""The choices that are particular to fine-tuning: LoRA or every weight, the rates, the length."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import Team
from gptcli.engine.devices import Device
from gptcli.engine.policy import LARGE
from gptcli.model.config import Config
from gptcli.model.lora import first_adapter
from gptcli.model.parameters import count_parameters
from gptcli.model.transformer import Transformer
from gptcli.running.prediction_batches import Row
from gptcli.running.scoring import losses
from gptcli.running.weights import on_device, resident, trainable
from gptcli.training import sizing
from gptcli.training.conversation_set import ConversationSet
from gptcli.training.optimizer import Rates
from gptcli.training.plan import filled
from gptcli.training.presets import PRESETS, Recipe
from gptcli.training.settings import TrainingSettings
lazy from gptcli.checkpoint.hub import repository_of

_RANK = 16
_FITS_A_LAPTOP = 200_000_000  # parameters
_MOST_WORK = 1200  # with no --time: two or three minutes on two fast cores
_MOST_ON_A_GPU = 2000  # steps
_PASSES, _FEWEST_STEPS = 5, 100  # for conversations
_STEP_TOKENS = 2048
_MOST_ROUNDING_ERROR = 0.12  # in a token's loss

# A pretrained model has much to lose, so its steps are small. These suit GPT-2's weights.
_GPT2_SPREAD = 0.13
_EVERY_WEIGHT = Recipe(
    {},
    mlp_ratio=0,
    rates={
        "adamw": Rates(2e-4, 2e-4, 2e-4, 2e-4, (0.8, 0.99)),
        "muon": Rates(2e-3, 2e-4, 2e-4, 2e-4),
    },
    warm_up=3,
    fixed=TrainingSettings(optimizer="adamw", weight_decay=0.0, dropout=0.0),
)
_LORA = replace(
    _EVERY_WEIGHT,
    rates={"adamw": Rates(2e-3, 0, 0, 0, (0.8, 0.99)), "muon": Rates(1e-2, 0, 0, 0)},
)


def usual_rank(config: Config, is_chat: bool) -> int:
    """A small model has too few weights for LoRA to save anything. Plain text, such as a new
    language, gains from every weight for as long as they fit a laptop."""
    return _RANK if count_parameters(config) > (LARGE if is_chat else _FITS_A_LAPTOP) else 0


def recipe_for(model: Transformer, rank: int) -> Recipe:
    """A preset's shape gets its rates, turned down. Any other is taken for a pretrained model."""
    config, features = model.config, vars(model.config) | {"positions": "learned"}
    for preset in PRESETS.values() if count_parameters(config) <= LARGE and not rank else ():
        is_as_wide = config.mlp_width == preset.mlp_ratio * config.width
        if is_as_wide and preset.features.items() <= features.items():
            return replace(_scaled(preset, 1 / 3), warm_up=10, fixed=TrainingSettings())
    # Adam moves each weight by about the learning rate, so small weights need a lower one.
    matrices = (
        w for name, w in model.weights.items() if name.startswith("blocks.") and w.ndim == 2
    )
    spread = float(np.median([w[:16].astype(np.float32).std() for w in matrices]))
    smaller = min(spread / _GPT2_SPREAD, 1) or 1
    return _scaled(_LORA, smaller**0.5) if rank else _scaled(_EVERY_WEIGHT, smaller**1.5)


def _scaled(recipe: Recipe, factor: float) -> Recipe:
    rates = {name: each.scaled_to(each.blocks * factor) for name, each in recipe.rates.items()}
    return replace(recipe, rates=rates)


def with_length(
    settings: TrainingSettings, config: Config, data: ConversationSet, gpus: int
) -> TrainingSettings:
    """Enough passes for a fact to stick. Many more only teach the answers' wording by heart."""
    row = data.tokens / data.lines
    usual = min(max(2 * round(_STEP_TOKENS / row / 2), 2), 8)
    settings = filled(settings, batch=usual * max(min(4 * gpus, data.lines // 500), 1))
    batch = settings.batch or 1
    enough = max(math.ceil(_PASSES * data.lines / batch), _FEWEST_STEPS)
    if settings.time:
        return filled(settings, steps=2 * enough)
    a_step = batch * row * sizing.work_a_token(config, int(row), frozen=bool(settings.lora))
    most = _MOST_ON_A_GPU if gpus else max(round(_MOST_WORK / a_step), _FEWEST_STEPS)
    return filled(settings, steps=min(enough, most))


def student(source: Transformer, rank: int, seed: int, device: Device) -> Transformer:
    """With LoRA, the source's weights stay as they are stored."""
    if not rank:
        return trainable(replace(source, device=device))
    frozen = on_device(source, device)
    adapter = {name: device.put(w) for name, w in first_adapter(source.config, rank, seed).items()}
    return replace(frozen, weights={**resident(frozen).weights, **adapter})


def survives_rounding(model: Transformer, rows: Sequence[Row]) -> bool:
    """Some models, such as Pythia, keep huge numbers whose small differences matter."""
    exact, rounded = (
        np.concatenate(losses(replace(model, precision=each), rows, Team(1, None)))
        for each in ("float32", "bfloat16")
    )
    return bool(np.abs(exact - rounded).mean() < _MOST_ROUNDING_ERROR)


def base_of(source: Checkpoint) -> list[str]:
    """The name by which an adapter finds its base model, and a mark that it is still the same."""
    weights, digest = source.transformer.weights, hashlib.blake2b()
    for name in weights:
        if name.endswith(("out.weight", "down.weight", "embed.weight")):
            digest.update(np.ascontiguousarray(weights[name][:1]).tobytes())
    name = repository_of(source.folder) or str(source.folder.path.resolve())
    return [name, digest.hexdigest()[:16]]
