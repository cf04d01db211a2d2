"""Why this token? Each head's, MLP's and input token's share of a logit."""

from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from gptcli.analysis.contrast import Contrast, contrast, targets
from gptcli.analysis.input_gradients import FIRST_POINTS, TOLERANCE, integrated_gradients, log_score
from gptcli.analysis.occlusion import occluded_scores, worth_measuring
from gptcli.analysis.random_tokens import substitutes
from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.ops import widened
from gptcli.errors import GptError, note
from gptcli.model.cache import Cache
from gptcli.model.parameters import flops_a_token
from gptcli.model.taps import Look, activation_names
from gptcli.model.transformer import forward
from gptcli.result import Result

Method = Literal["occlusion", "integrated-gradients"]

_SUBSTITUTES = 4  # for each token. Any single one has a meaning of its own, which would show.
_WORK = 1e12  # arithmetic operations, for the input tokens' shares: some seconds
_MOST_POINTS, _FAIR_POINTS = 256, 64  # on one path of integrated gradients


@dataclass(frozen=True)
class Component:
    name: str  # "9.9", "mlp 9", "embedding"
    kind: str
    layer: int | None
    head: int | None
    contribution: float


@dataclass(frozen=True)
class TokenShare:
    """How much higher the score is with this token than with random ones in its place."""

    token: str
    id: int
    attribution: float | None  # the mean over those; None if a long text left it unmeasured
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Completeness:
    """Integrated gradients should sum to the score's rise from the baseline."""

    baseline: float  # the mean score of the texts of random tokens
    rise: float
    total: float  # of the tokens' shares
    holds: bool
    points: int  # at which the gradient was taken


@dataclass(frozen=True)
class Attribution(Result):
    target: str
    versus: str | None
    logit_difference: float
    components: list[Component]  # they sum to it
    tokens: list[TokenShare]
    method: Method  # of the tokens' shares
    score: float  # what they explain: the logit difference, or with no `versus`, log p(target)
    completeness: Completeness | None  # for integrated gradients
    mask: int | None = None  # for an encoder, the position that is explained


def attribute(
    model: Checkpoint,
    text: str,
    target: str | int,
    versus: str | int | None = None,
    method: Method = "occlusion",
    at_least: int = 10,
    seed: int = 0,
) -> Attribution:
    named = targets(model, text, target, versus)
    if (config := model.config).post_norm:
        raise GptError("This model normalises its stream after each layer, so it is no plain sum.")
    last: dict[str, Array] = {}  # each part at the last token

    def keep(name: str, activation: Array) -> None:
        last[name] = activation[0, -1].copy()

    parts = ("resid_pre", "resid_post", "attn.z", "attn_out", "mlp_out", "_post.normalized")
    taps = {n: Look(partial(keep, n)) for n in activation_names(config) if n.endswith(parts)}
    tokens, model = model.read(text), model.resident()
    ids, cache = np.array(tokens.ids), Cache(config, 1, len(tokens), model.transformer.device)
    stream = forward(model.transformer, ids[None], cache=cache, taps=taps)[0, -1]
    wanted = contrast(model, named, stream)
    score = float(log_score(model, stream[None], wanted)[0])

    others = substitutes(model.tokenizer, ids, _SUBSTITUTES, seed)
    in_matrices, for_each_key = flops_a_token(config)
    budget = int(_WORK / (in_matrices + for_each_key * len(ids) / 2))  # in tokens run forward
    completeness = None
    if method == "occlusion":
        positions = worth_measuring(model, ids, wanted, budget // _SUBSTITUTES, at_least)
        shares = score - occluded_scores(model, ids, cache, wanted, others, positions)
    else:
        positions = np.arange(len(ids))
        shares, completeness = _integrate(model, ids, others, wanted, score, budget)
    measured = {
        at: (float(each.mean()), float(each.min()), float(each.max()))
        for at, each in zip(positions.tolist(), shares.T, strict=True)
    }
    return Attribution(
        wanted.target,
        wanted.versus,
        float(wanted.measure(model, stream)),
        _components(model, last, stream, wanted.direction),
        [
            TokenShare(label, tokens.ids[at], *measured.get(at, (None, None, None)))
            for at, label in enumerate(tokens.labels)
        ],
        method,
        score,
        completeness,
    )


def _integrate(
    model: Checkpoint, ids: Ids, baselines: Ids, wanted: Contrast, score: float, budget: int
) -> tuple[Array, Completeness]:
    """[baseline, time]. A long text gets fewer baselines, and then fewer points on the path.

    The baselines are real tokens. A zero or mean embedding is so short that the first norm blows
    it up, and nearly all of the change then falls in the path's first instant.
    """
    points = max(budget // len(ids), FIRST_POINTS)
    baselines = baselines[: max(points // _FAIR_POINTS, 1)]
    each = min(points // len(baselines), _MOST_POINTS)
    paths = [integrated_gradients(model, ids, start, wanted, each) for start in baselines]
    shares = np.stack([path.shares for path in paths])
    baseline, total = float(np.mean([p.baseline for p in paths])), float(shares.mean(axis=0).sum())
    holds = abs(total - (score - baseline)) <= TOLERANCE * float(np.abs(shares).mean(axis=0).sum())
    used = sum(path.points for path in paths)
    return shares, Completeness(baseline, score - baseline, total, holds, used)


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

    if config.logit_cap:
        note(f"These are logits before the model squashes them to within ±{config.logit_cap:g}.")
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
        heads_reading, made = reading, last[block + "mlp_out"]
        if config.output_norm:  # its scale is held fixed too, so the heads still add up
            size = np.sqrt(np.square(last[block + "attn_out"]).mean() + config.norm_eps)
            heads_reading = reading * widened(weights[block + "ln1_post.weight"]) / size
            made = last[block + "ln2_post.normalized"]
        by_head = np.vecdot(
            z, (heads_reading @ widened(weights[block + "attn.out.weight"])).reshape(z.shape)
        )
        parts += [
            Component(f"{layer}.{h}", "head", layer, h, x) for h, x in enumerate(by_head.tolist())
        ]
        parts.append(Component(f"mlp {layer}", "mlp", layer, None, float(made @ reading)))
        if config.out_bias:
            biases += float(widened(weights[block + "attn.out.bias"]) @ heads_reading)
        if layer:
            steering += float(
                (last[block + "resid_pre"] - last[f"blocks.{layer - 1}.resid_post"]) @ reading
            )
    rest = {"biases": biases, "steering": steering}
    return parts + [Component(name, name, None, None, x) for name, x in rest.items() if x]
