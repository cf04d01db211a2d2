"""The architectures that llama.cpp computes as we do. Each fixes all but a model's sizes."""

from dataclasses import MISSING, dataclass, fields, replace
from typing import Any

from gptcli.checkpoint.configs import write_config
from gptcli.checkpoint.families import GPT2, LLAMA, QWEN2, QWEN3
from gptcli.checkpoint.family import Family
from gptcli.checkpoint.loading import Checkpoint
from gptcli.errors import GptError
from gptcli.model.config import Config, Rope

# A file gives the sizes and these three. Any other feature has its default, or its family's value.
_IN_THE_FILE = ("norm_eps", "tied", "rope.theta")
_USUAL = {
    name: spec.default
    for kind, prefix in ((Config, ""), (Rope, "rope."))
    for spec in fields(kind)
    if spec.default is not MISSING and (name := prefix + spec.name) not in _IN_THE_FILE
}


@dataclass(frozen=True)
class Architecture:
    family: Family
    activation: str
    any_head_width: bool = True  # or else the heads must split the stream evenly
    rotary_neighbours: bool = False  # or else i turns with i + half: NEOX order, as on the hub

    @property
    def name(self) -> str:
        return self.family.model_type

    def layout(self, config: Config) -> tuple[Family, Config]:
        """For `their_tensors`: the hub's layout, but with every matrix [out, in]."""
        if self.rotary_neighbours:  # as ours are, so no row may move
            config = replace(config, positions="none")
        return replace(self.family, transposed=False), config

    def lacks(self, config: Config) -> dict[str, Any]:
        """The model's features that llama.cpp would not follow."""
        fixed = {**_USUAL, **self.family.features, "activation": self.activation}
        if not self.any_head_width:
            fixed["head_width"] = config.width / config.heads
        if config.window >= config.context:  # it never hides anything
            config = replace(config, window=0, window_layers=(True,))
        ours = vars(config) | {f"rope.{name}": x for name, x in vars(config.rope).items()}
        return {name: ours[name] for name, value in fixed.items() if ours[name] != value}


ARCHITECTURES = (
    Architecture(LLAMA, "silu", rotary_neighbours=True),
    Architecture(GPT2, "gelu_tanh", any_head_width=False),
    Architecture(QWEN2, "silu", any_head_width=False),
    Architecture(QWEN3, "silu"),
)


def architecture_of(model: Checkpoint) -> Architecture:
    model.require_decoder()
    own, _ = write_config(model.config)
    nearest = min(ARCHITECTURES, key=lambda a: (a.family is not own, len(a.lacks(model.config))))
    if lacking := nearest.lacks(model.config):
        features = ", ".join(f"{name}={value}" for name, value in lacking.items())
        names = ", ".join(each.name for each in ARCHITECTURES)
        raise GptError(
            f"{model.name} cannot be exported: it has {features}. "
            f"Export covers the usual forms of {names}."
        )
    return nearest
