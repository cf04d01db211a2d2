"""Why this word in the gap? `attribution.py` for an encoder.

An encoder normalises its stream after each sum, and its head has a hidden layer. With each norm's
scale and each neuron's gain held as they were for this text, all of that is linear, so the logit is
again a sum of what each head and MLP wrote.
"""

from functools import partial

import numpy as np

from gptcli.analysis.attribution import Attribution, Component
from gptcli.analysis.contrast import Contrast, contrast_of
from gptcli.analysis.input_gradients import log_score
from gptcli.analysis.masked import read_masked, token_at
from gptcli.analysis.token_shares import Method, token_shares
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.engine.ops import widened
from gptcli.errors import GptError, note
from gptcli.model.activations import ACTIVATIONS
from gptcli.model.probabilities import softmax
from gptcli.model.taps import Look, activation_names
from gptcli.model.transformer import forward

_PARTS = ("resid_pre", "attn.z", "attn_out", "resid_mid", "mlp_out", "resid_post")


def attribute_masked(
    model: Checkpoint,
    text: str,
    target: str | int,
    versus: str | int | None,
    method: Method,
    at_least: int,
    seed: int,
) -> Attribution:
    if not model.config.post_norm or model.config.final_norm:
        raise GptError(
            "This encoder's norms are not where BERT's are, so its logits are not split."
        )
    (tokens, masks), model = read_masked(model, text), model.resident()
    kept: dict[str, Array] = {}  # each part at the masks

    def keep(name: str, activation: Array) -> None:
        kept[name] = activation[0, masks]

    taps = {n: Look(partial(keep, n)) for n in activation_names(model.config) if n.endswith(_PARTS)}
    streams = forward(model.transformer, as_batch(tokens.ids), taps=taps)[0, masks]
    meant = [token_at(model, tokens, position, target) for position in masks]
    chosen = int(softmax(model.logits(streams))[range(len(masks)), meant].argmax())
    position, stream = masks[chosen], streams[chosen]
    if len(masks) > 1:
        note(f"Of {len(masks)} masks, the target is likeliest at position {position}, shown here.")
    others = [] if versus is None else [token_at(model, tokens, position, versus)]
    wanted = contrast_of(model, [meant[chosen], *others], position)
    score = float(log_score(model, stream[None], wanted)[0])
    shares, completeness = token_shares(model, tokens, None, wanted, score, method, at_least, seed)
    return Attribution(
        wanted.target,
        wanted.versus,
        float(wanted.measure(model, stream)),
        _components(model, {name: x[chosen] for name, x in kept.items()}, stream, wanted),
        shares,
        method,
        score,
        completeness,
        mask=position,
    )


def _components(
    model: Checkpoint, kept: dict[str, Array], stream: Array, wanted: Contrast
) -> list[Component]:
    """Walk back from the logit. `reading` is what a change of the stream here would add to it."""
    config, biases, steering = model.config, [wanted.bias], 0.0

    def weight(name: str) -> Array:
        return widened(model.transformer.weights[name])

    def before_norm(name: str, x: Array, reading: Array) -> Array:
        biases.append(float(reading @ weight(f"{name}.bias")))
        scaled = reading * weight(f"{name}.weight")
        return np.asarray((scaled - scaled.mean()) / np.sqrt(x.var() + config.norm_eps))

    def before_linear(name: str, reading: Array) -> Array:
        biases.append(float(reading @ weight(f"{name}.bias")))
        return np.asarray(reading @ weight(f"{name}.weight"))

    hidden = weight("mlm.dense.weight") @ stream + weight("mlm.dense.bias")
    with np.errstate(over="ignore"):  # far below zero, the result is 0 all the same
        active = ACTIVATIONS[config.mlm_activation](hidden)
    gains = np.divide(active, hidden, out=np.zeros_like(hidden), where=hidden != 0)
    reading = before_linear("mlm.dense", gains * before_norm("mlm.ln", active, wanted.direction))

    parts: list[Component] = []
    for layer in reversed(range(config.layers)):
        block = f"blocks.{layer}."
        entering, z, attention, middle, mlp, _ = (kept[block + part] for part in _PARTS)
        reading = before_norm(block + "ln2", middle + mlp, reading)
        by_mlp = Component(f"mlp {layer}", "mlp", layer, None, float(mlp @ reading))
        reading = before_norm(block + "ln1", entering + attention, reading)
        by_head = np.vecdot(z, before_linear(block + "attn.out", reading).reshape(z.shape)).tolist()
        heads = [Component(f"{layer}.{h}", "head", layer, h, x) for h, x in enumerate(by_head)]
        parts = [*heads, by_mlp, *parts]
        if layer:
            steering += float((entering - kept[f"blocks.{layer - 1}.resid_post"]) @ reading)
    embedding = float(kept["blocks.0.resid_pre"] @ reading)
    rest = {"biases": sum(biases), "steering": steering}
    return [
        Component("embedding", "embedding", None, None, embedding),
        *parts,
        *(Component(name, name, None, None, x) for name, x in rest.items() if x),
    ]
