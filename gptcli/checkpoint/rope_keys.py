"""config.json's settings for rotary positions ↔ Rope.

Older files have `rope_theta` beside `rope_scaling`; newer ones, `rope_parameters`. We write the
older keys, which every version of transformers and llama.cpp reads.
"""

import math
from dataclasses import replace
from typing import Any

from gptcli.checkpoint.family import Family, Settings, refuse
from gptcli.checkpoint.layer_patterns import FULL, SLIDING
from gptcli.model.config import Config, Rope

_ORIGINAL = "original_max_position_embeddings"
_LLAMA3 = "low_freq_factor", "high_freq_factor", _ORIGINAL
_YARN = "beta_slow", "beta_fast", _ORIGINAL, "truncate"


def read_rope(family: Family, settings: Settings, context: int) -> Rope:
    theta_key, fraction_key, usual_fraction = family.rope_keys
    keys = {
        "rope_theta": settings.get(theta_key, 10_000),
        "partial_rotary_factor": settings.get(fraction_key, usual_fraction),
        **(settings.get("rope_scaling") or settings.get("rope_parameters") or {}),
    }
    if _ORIGINAL in settings:
        keys[_ORIGINAL] = settings[_ORIGINAL]
    return _read(keys, context, family.partial_rope)


def read_two_ropes(settings: Settings, context: int) -> tuple[Rope, Rope]:
    """For the layers that see the whole text, and for those with a window."""
    by_kind = settings.get("rope_parameters") or {}
    if by_kind.keys() - {FULL, SLIDING}:
        refuse("rope_parameters", by_kind)
    shared = {"partial_rotary_factor": settings.get("partial_rotary_factor", 1.0)}
    full = {"rope_theta": settings["rope_theta"], **(by_kind.get(FULL) or {})}
    full |= settings.get("rope_scaling") or {}
    local = {"rope_theta": settings["rope_local_base_freq"], **(by_kind.get(SLIDING) or {})}
    if not (full.get("truncate", True) and local.get("truncate", True)):
        refuse("truncate", False)  # transformers overlooks it here
    return _read(shared | full, context, False), _read(shared | local, context, False)


def _read(keys: Settings, context: int, may_be_partial: bool) -> Rope:
    if any(isinstance(value, dict) for value in keys.values()):
        refuse("rope_parameters", {k: v for k, v in keys.items() if isinstance(v, dict)})
    kind, fraction = (
        keys.get("rope_type", keys.get("type", "default")),
        keys["partial_rotary_factor"],
    )
    if fraction != 1 and (kind == "yarn" or not may_be_partial):
        refuse("partial_rotary_factor", fraction)
    plain, original = Rope(keys["rope_theta"], fraction), keys.get(_ORIGINAL, context)
    if kind in ("default", "dynamic"):  # that differs only past the context, which is never entered
        return plain
    if kind == "linear":
        return replace(plain, stretch=keys["factor"])
    if kind == "llama3":
        bands = keys["low_freq_factor"], keys["high_freq_factor"], original
        return replace(plain, stretch=keys["factor"], llama3=bands)
    if kind != "yarn":
        refuse("rope_type", kind)
    if plain.theta <= 1:
        raise ValueError("YaRN needs a rope_theta above 1.")
    stretch = context / original if keys["factor"] is None else keys["factor"]
    few, many = keys.get("beta_slow") or 1, keys.get("beta_fast") or 32
    ramp = few, many, original, bool(keys.get("truncate", True))
    return replace(plain, stretch=stretch, yarn=ramp, sharpening=_sharpening(keys, stretch))


def _sharpening(keys: Settings, stretch: float) -> float:
    def by_rule(slope: float) -> float:
        return 1 + 0.1 * slope * math.log(max(stretch, 1))

    if keys.get("attention_factor") is not None:
        return float(keys["attention_factor"])
    if keys.get("mscale") and keys.get("mscale_all_dim"):
        return by_rule(keys["mscale"]) / by_rule(keys["mscale_all_dim"])
    return by_rule(1)


def rope_keys(family: Family, rope: Rope) -> dict[str, Any]:
    theta_key, fraction_key, _ = family.rope_keys
    fraction = {fraction_key: rope.fraction} if family.partial_rope else {}
    return {theta_key: rope.theta, "rope_scaling": _scaling(rope), **fraction}


def two_ropes_keys(config: Config) -> dict[str, Any]:
    """What `rope_keys` leaves out. Only the newer keys can stretch the layers with a window."""
    local = config.local_rope or Rope()
    if not (scaling := _scaling(local)):
        return {"rope_local_base_freq": local.theta}
    full = {"rope_type": "default", "rope_theta": config.rope.theta}  # rope_scaling adds to it
    return {"rope_parameters": {FULL: full, SLIDING: scaling | {"rope_theta": local.theta}}}


def _scaling(rope: Rope) -> dict[str, Any] | None:
    if rope.llama3:
        bands = dict(zip(_LLAMA3, rope.llama3, strict=True))
        return {"rope_type": "llama3", "factor": rope.stretch, **bands}
    if rope.yarn:
        ramp = dict(zip(_YARN, rope.yarn, strict=True)) | {"attention_factor": rope.sharpening}
        return {"rope_type": "yarn", "factor": rope.stretch, **ramp}
    return {"rope_type": "linear", "factor": rope.stretch} if rope.stretch != 1 else None
