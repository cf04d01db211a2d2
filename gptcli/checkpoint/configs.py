"""config.json ↔ Config. A setting that changes the arithmetic is implemented or refused."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from gptcli.checkpoint.families import ACTIVATION_NAMES, FAMILIES, OURS
from gptcli.checkpoint.family import Family, refuse
from gptcli.checkpoint.folder import FORMAT, FORMAT_KEY
from gptcli.checkpoint.layer_patterns import refuse_window
from gptcli.checkpoint.rope_keys import read_rope, rope_keys
from gptcli.errors import GptError, UsageError
from gptcli.model.config import Config, Rope

_NEVER = ("quantization_config", "add_cross_attention", "pruned_heads", "attention_chunk_size")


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
    def with_tuples(stored: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tuple(x) if isinstance(x, list) else x for name, x in stored.items()}

    shape = with_tuples(settings["shape"])
    for name in ("rope", "local_rope"):
        if shape.get(name):
            shape[name] = Rope(**with_tuples(shape[name]))
    return Config(**shape)


def _read_theirs(family: Family, settings: Mapping[str, Any]) -> Config:
    settings = {**settings, **(settings.get(family.section) or {})}
    renamed = {key: settings[other] for other, key in family.synonyms.items() if other in settings}
    settings = {**family.defaults, **settings, **renamed}
    values = {name: settings.get(key, default) for name, (key, default) in family.keys.items()}
    values |= family.features

    for key in _NEVER:
        if settings.get(key):
            refuse(key, settings[key])
    for key, value in {**family.only, "is_causal": values.get("causal", True)}.items():
        if settings.get(key) not in (None, value):
            refuse(key, settings[key])
    if values["activation"] not in ACTIVATION_NAMES:
        refuse(family.keys["activation"][0], values["activation"])

    for name in values.keys() & {"activation", "mlm_activation"}:
        values[name] = ACTIVATION_NAMES[values[name]]
    if "mlm.dense" in family.tensors:  # until the tensors themselves are seen
        classes = settings.get("architectures") or []
        values["mlm_head"] = any(name.endswith(("MaskedLM", "PreTraining")) for name in classes)
        values["tied"] = values["tied"] and values["mlm_head"]
    values["kv_heads"] = values.get("kv_heads") or values["heads"]
    values["head_width"] = values.get("head_width") or values["width"] // values["heads"]
    values["mlp_width"] = values["mlp_width"] or 4 * values["width"]
    values |= family.derived(settings, values)
    if "window" not in values:
        refuse_window(settings, values)
    if "positions" not in values and "rope" not in values:
        values["rope"] = read_rope(family, settings, values["context"])
    return Config(**values)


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
        settings |= rope_keys(family, config.rope)
    return settings | dict(family.written(config))
