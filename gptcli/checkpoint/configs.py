"""config.json ↔ Config. A setting that changes the arithmetic is implemented or refused."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NoReturn

from gptcli.checkpoint.families import ACTIVATION_NAMES, FAMILIES, OURS, Family
from gptcli.checkpoint.folder import FORMAT, FORMAT_KEY
from gptcli.errors import GptError, UsageError
from gptcli.model.config import Config, Rope

_NEVER = ("quantization_config", "add_cross_attention", "pruned_heads", "attention_chunk_size")
_LLAMA3 = ("low_freq_factor", "high_freq_factor", "original_max_position_embeddings")


def read_config(settings: Mapping[str, Any]) -> tuple[Family, Config]:
    if (version := settings.get(FORMAT_KEY, FORMAT)) != FORMAT:
        raise GptError(
            f"This model is in format {version}, and this gpt reads {FORMAT}. Upgrade gpt."
        )
    family = FAMILIES.get(str(kind := settings.get("model_type")))
    if family is None:
        known = ", ".join(name for name in FAMILIES if name != OURS.model_type)
        raise GptError(f"The architecture {kind!r} is not supported. These are: {known}.")
    try:
        return family, _read_ours(settings) if family is OURS else _read_theirs(family, settings)
    except KeyError as error:
        raise GptError(f"config.json lacks the key {error}.") from None
    except (UsageError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise GptError(f"config.json is not valid: {error}") from None


def write_config(config: Config) -> tuple[Family, dict[str, Any]]:
    """As the first stock family that reads it back unchanged, or else as our own."""
    for family in FAMILIES.values():
        with suppress(GptError):
            if family is not OURS and read_config(settings := _write(family, config))[1] == config:
                return family, settings
    ours = {"model_type": OURS.model_type, "max_position_embeddings": config.context}
    return OURS, ours | {"shape": asdict(config)}


def _read_ours(settings: Mapping[str, Any]) -> Config:
    rope = settings["shape"]["rope"]
    rope = Rope(**rope | {"llama3": tuple(rope["llama3"]) if rope["llama3"] else None})
    return Config(**settings["shape"] | {"rope": rope})


def _read_theirs(family: Family, settings: Mapping[str, Any]) -> Config:
    renamed = {key: settings[other] for other, key in family.synonyms.items() if other in settings}
    settings = {**family.defaults, **settings, **renamed}
    values = {name: settings.get(key, default) for name, (key, default) in family.keys.items()}
    values |= family.features

    for key in _NEVER:
        if settings.get(key):
            _refuse(key, settings[key])
    for key, value in {**family.only, "is_causal": values.get("causal", True)}.items():
        if settings.get(key) not in (None, value):
            _refuse(key, settings[key])
    _refuse_sliding_window(settings, values["layers"], values["context"])
    if values["activation"] not in ACTIVATION_NAMES:
        _refuse(family.keys["activation"][0], values["activation"])

    for name in values.keys() & {"activation", "mlm_activation"}:
        values[name] = ACTIVATION_NAMES[values[name]]
    if "mlm.dense" in family.tensors:  # until the tensors themselves are seen
        classes = settings.get("architectures") or []
        values["mlm_head"] = any(name.endswith(("MaskedLM", "PreTraining")) for name in classes)
        values["tied"] = values["tied"] and values["mlm_head"]
    values["kv_heads"] = values.get("kv_heads") or values["heads"]
    values["head_width"] = values.get("head_width") or values["width"] // values["heads"]
    values["mlp_width"] = values["mlp_width"] or 4 * values["width"]
    if "positions" not in values:
        values["rope"] = _read_rope(family, settings, values["context"])
    return Config(**values | dict(family.derived(settings, values)))


def _refuse_sliding_window(settings: Mapping[str, Any], layers: int, context: int) -> None:
    window = settings.get("sliding_window")
    if kinds := settings.get("layer_types"):
        if set(kinds) - {"full_attention", "sliding_attention"}:
            _refuse("layer_types", kinds)
        slides = "sliding_attention" in kinds
    else:
        slides = settings.get("max_window_layers", 0) < layers
    if slides and window and window < context and settings.get("use_sliding_window", True):
        _refuse("sliding_window", window)


def _read_rope(family: Family, settings: Mapping[str, Any], context: int) -> Rope:
    """Older files have `rope_theta` beside `rope_scaling`; newer ones, `rope_parameters`."""
    rope = settings.get("rope_scaling") or settings.get("rope_parameters") or {}
    theta_key, fraction_key, usual_fraction = family.rope_keys
    theta = rope.get("rope_theta", settings.get(theta_key, 10_000))
    fraction = rope.get("partial_rotary_factor", settings.get(fraction_key, usual_fraction))
    if fraction != 1 and not family.partial_rope:
        _refuse("partial_rotary_factor", fraction)
    if any(isinstance(value, dict) for value in rope.values()):
        _refuse("rope_parameters", rope)
    kind = rope.get("rope_type", rope.get("type", "default"))
    if kind == "dynamic":  # it differs only past the context, which is never entered
        kind = "default"
    if kind not in ("default", "linear", "llama3"):
        _refuse("rope_type", kind)
    llama3 = None
    if kind == "llama3":
        low, high, original = _LLAMA3
        llama3 = rope[low], rope[high], settings.get(original, rope.get(original, context))
    return Rope(theta, fraction, 1.0 if kind == "default" else rope["factor"], llama3)


def _write(family: Family, config: Config) -> dict[str, Any]:
    architecture = family.architecture
    if config.mlm_head:
        architecture = architecture.removesuffix("Model") + "ForMaskedLM"
    settings: dict[str, Any] = {
        "model_type": family.model_type,
        "architectures": [architecture],
    }
    settings |= {key: getattr(config, name) for name, (key, _) in family.keys.items()}
    settings["max_position_embeddings"] = config.context
    spellings = (key for key, ours in ACTIVATION_NAMES.items() if ours == config.activation)
    settings[family.keys["activation"][0]] = next(spellings, None)
    if config.positions == "rope":
        # The older keys, which every version of transformers and llama.cpp reads.
        rope, (theta_key, fraction_key, _) = config.rope, family.rope_keys
        settings |= {theta_key: rope.theta, "rope_scaling": None}
        if family.partial_rope:
            settings[fraction_key] = rope.fraction
        if rope.llama3:
            bands = dict(zip(_LLAMA3, rope.llama3, strict=True))
            settings["rope_scaling"] = {"rope_type": "llama3", "factor": rope.stretch, **bands}
        elif rope.stretch != 1:
            settings["rope_scaling"] = {"rope_type": "linear", "factor": rope.stretch}
    return settings | dict(family.written(config))


def _refuse(key: str, value: object) -> NoReturn:
    raise GptError(
        f"config.json sets {key} to {str(value)[:60]}, which changes the arithmetic "
        "in a way that gpt does not implement."
    )
