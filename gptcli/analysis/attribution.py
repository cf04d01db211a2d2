"""Why this token? Each head's, MLP's and input token's share of a logit."""

from dataclasses import dataclass

import numpy as np

from gptcli.analysis.contrast import contrast, targets
from gptcli.checkpoint.loading import Model, as_batch
from gptcli.errors import GptError
from gptcli.limits import require_memory
from gptcli.model.arrays import Array
from gptcli.model.matmul import widened
from gptcli.model.scoring import backward_bytes
from gptcli.model.tape import recording
from gptcli.model.taps import Tap, activation_names
from gptcli.model.transformer import final_norm, forward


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
class Attribution:
    target: str
    versus: str | None
    logit_difference: float
    components: list[Component]  # they sum to it
    tokens: list[TokenShare]


def attribute(model: Model, text: str, target: str, versus: str | None = None) -> Attribution:
    named, tokens, config = targets(model, text, target, versus), model.read(text), model.config
    if config.post_norm:
        raise GptError("This model normalises its stream after each layer, so it is no plain sum.")
    require_memory(backward_bytes(config, len(tokens)), "The backward pass", "Shorten the text.")
    seen: dict[str, Array] = {}

    def watch(name: str) -> Tap:
        return lambda x: seen.setdefault(name, x)  # no copy: the tape knows arrays by identity

    watched = ("embed", "resid_pre", "resid_post", "attn.z", "mlp_out")
    taps = {name: watch(name) for name in activation_names(config) if name.endswith(watched)}
    with recording() as tape:
        stream = forward(model.transformer, as_batch(tokens.ids), taps=taps)
        normalised = final_norm(model.transformer, stream)
    wanted = contrast(model, named, stream[0, -1])
    seed = np.zeros_like(normalised)
    seed[0, -1] = wanted.direction
    (gradient,) = tape.gradients(normalised, seed, [seen["embed"]])
    shares = np.vecdot(gradient[0], seen["embed"][0]).tolist()

    last = {name: activation[0, -1] for name, activation in seen.items()}
    return Attribution(
        wanted.target,
        wanted.versus,
        float(normalised[0, -1] @ wanted.direction),
        _components(model, last, stream[0, -1], wanted.direction),
        list(map(TokenShare, tokens.labels, tokens.ids, shares)),
    )


def _components(
    model: Model, last: dict[str, Array], stream: Array, direction: Array
) -> list[Component]:
    """The stream is a sum of parts. With the final norm's scale held fixed, so is the logit."""
    config, weights = model.config, model.transformer.weights
    reading = direction * weights.get("ln_final.weight", 1)
    if config.final_norm:
        if config.norm == "layer":
            reading, stream = reading - reading.mean(), stream - stream.mean()
        reading = reading / np.sqrt(np.square(stream).mean() + config.norm_eps)

    parts = [
        Component("embedding", "embedding", None, None, float(last["blocks.0.resid_pre"] @ reading))
    ]
    biases = float(weights["ln_final.bias"] @ direction) if "ln_final.bias" in weights else 0.0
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
            biases += float(weights[block + "attn.out.bias"] @ reading)
        if layer:
            steering += float(
                (last[block + "resid_pre"] - last[f"blocks.{layer - 1}.resid_post"]) @ reading
            )
    rest = {"biases": biases, "steering": steering}
    return parts + [Component(name, name, None, None, x) for name, x in rest.items() if x]
