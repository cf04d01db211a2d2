"""Why this token? Each head's, MLP's and input token's share of a logit."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gptcli.analysis.gradients import logit_gradients
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.autograd import value_of
from gptcli.engine.ops import widened
from gptcli.errors import GptError
from gptcli.model.taps import activation_names
from gptcli.result import Result


@dataclass(frozen=True)
class Component:
    name: str  # "9.9", "mlp 9", "embedding"
    kind: str
    layer: int | None
    head: int | None
    contribution: float


@dataclass(frozen=True)
class TokenShare:
    token: str
    id: int
    attribution: float  # gradient times input


@dataclass(frozen=True)
class Attribution(Result):
    target: str
    versus: str | None
    logit_difference: float
    components: list[Component]  # they sum to it
    tokens: list[TokenShare]


def attribute(
    model: Checkpoint, text: str, target: str | int, versus: str | int | None = None
) -> Attribution:
    model.require_decoder()
    if (config := model.config).post_norm:
        raise GptError("This model normalises its stream after each layer, so it is no plain sum.")
    last: dict[str, Array] = {}  # each part at the last token

    def keep(name: str, activation: Array) -> Array:
        last[name] = value_of(activation)[0, -1].copy()
        return activation

    parts = ("resid_pre", "resid_post", "attn.z", "mlp_out")
    taps = {name: partial(keep, name) for name in activation_names(config) if name.endswith(parts)}
    found, tokens = logit_gradients(model, text, target, versus, ["embed"], taps), model.read(text)
    shares = np.vecdot(found.gradients["embed"], found.activations["embed"]).tolist()
    stream = last[f"blocks.{config.layers - 1}.resid_post"]
    return Attribution(
        found.contrast.target,
        found.contrast.versus,
        found.logit,
        _components(model, last, stream, found.contrast.direction),
        list(map(TokenShare, tokens.labels, tokens.ids, shares)),
    )


def _components(
    model: Checkpoint, last: dict[str, Array], stream: Array, direction: Array
) -> list[Component]:
    """The stream is a sum of parts. With the final norm's scale held fixed, so is the logit."""
    config, weights = model.config, model.transformer.weights
    reading = direction * widened(weights.get("ln_final.weight", np.ones(1, np.float32)))
    if config.final_norm:
        if config.norm == "layer":
            reading, stream = reading - reading.mean(), stream - stream.mean()
        reading = reading / np.sqrt(np.square(stream).mean() + config.norm_eps)

    parts = [
        Component("embedding", "embedding", None, None, float(last["blocks.0.resid_pre"] @ reading))
    ]
    biases = (
        float(widened(weights["ln_final.bias"]) @ direction) if "ln_final.bias" in weights else 0.0
    )
    steering = 0.0
    for layer in range(config.layers):
        block = f"blocks.{layer}."
        z = last[block + "attn.z"]  # [heads, head_width]
        by_head = np.vecdot(
            z, (reading @ widened(weights[block + "attn.out.weight"])).reshape(z.shape)
        )
        parts += [
            Component(f"{layer}.{h}", "head", layer, h, x) for h, x in enumerate(by_head.tolist())
        ]
        parts.append(
            Component(f"mlp {layer}", "mlp", layer, None, float(last[block + "mlp_out"] @ reading))
        )
        if config.out_bias:
            biases += float(widened(weights[block + "attn.out.bias"]) @ reading)
        if layer:
            steering += float(
                (last[block + "resid_pre"] - last[f"blocks.{layer - 1}.resid_post"]) @ reading
            )
    rest = {"biases": biases, "steering": steering}
    return parts + [Component(name, name, None, None, x) for name, x in rest.items() if x]
