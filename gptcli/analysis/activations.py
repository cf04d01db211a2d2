"""Any of the forward pass's named activations, for one text."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from gptcli.checkpoint.loading import Model, as_batch
from gptcli.errors import UsageError
from gptcli.limits import require_memory
from gptcli.model.arrays import Array
from gptcli.model.config import Config
from gptcli.model.taps import activation_names, capture
from gptcli.model.transformer import final_norm, forward, unembed


def matching_names(config: Config, globs: Iterable[str]) -> list[str]:
    names, chosen = activation_names(config), set()
    for glob in globs:
        if not (found := [name for name in names if fnmatchcase(name, glob)]):
            raise UsageError(
                f"No activation matches {glob!r}. Names look like blocks.0.attn.pattern; "
                "`gpt inspect trace` lists them."
            )
        chosen.update(found)
    return [name for name in names if name in chosen]


def activations(model: Model, ids: Sequence[int], names: Sequence[str]) -> dict[str, Array]:
    """Each without its batch axis. The pass stops after the last layer that is needed."""
    config = model.config
    size = sum(4 * len(ids) * _values_a_token(config, name, len(ids)) for name in names)
    require_memory(size, "Keeping these activations", "Choose fewer, or a shorter text.")
    taps, kept = capture(names)
    to_the_end = "logits" in names or "ln_final.normalized" in names
    layers = [int(name.split(".")[1]) for name in names if name.startswith("blocks.")]
    depth = None if to_the_end else max(layers, default=-1) + 1
    stream = forward(model.transformer, as_batch(ids), taps=taps, depth=depth)
    if to_the_end:
        (unembed if "logits" in names else final_norm)(model.transformer, stream, taps)
    return {name: kept[name][0] for name in names}


def _values_a_token(config: Config, name: str, tokens: int) -> int:
    if name.endswith(("pattern", "attn_scores")):
        return config.heads * tokens
    if name == "logits":
        return config.vocab_size
    return config.mlp_width if ".mlp." in name else config.width
