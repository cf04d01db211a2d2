"""Why this token? Each head's, MLP's and input token's share of a logit."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from gptcli.analysis.contrast import contrast, targets
from gptcli.analysis.edges import no_plain_sum
from gptcli.analysis.input_gradients import log_score
from gptcli.analysis.moments import Moments
from gptcli.analysis.pairs import Pair, Pairs, PairSet
from gptcli.analysis.token_shares import Completeness, Method, TokenShare, token_shares
from gptcli.arrays import Array, Ids, Mask
from gptcli.checkpoint.loading import Checkpoint
from gptcli.engine.cpu.threads import team
from gptcli.engine.ops import widened
from gptcli.engine.policy import job
from gptcli.errors import note
from gptcli.model.cache import Cache
from gptcli.model.config import Config
from gptcli.model.taps import Look, Taps, activation_names
from gptcli.model.transformer import final_norm, forward
from gptcli.result import Result
from gptcli.running.batching import pad_left

_BATCH_TOKENS = 512
_ROUNDING = 0.01  # of the shares' total size: what their sum may miss, as it does in bfloat16


@dataclass(frozen=True)
class Component:
    name: str  # "9.9", "mlp 9", "embedding"
    kind: str
    layer: int | None
    head: int | None
    contribution: float
    spread: float = 0.0  # the standard deviation over the pairs


@dataclass(frozen=True)
class Attribution(Result):
    target: str | None
    versus: str | None
    logit_difference: float
    components: list[Component]  # they sum to it
    tokens: list[TokenShare]
    method: Method  # of the tokens' shares
    score: float  # what they explain: the logit difference, or with no `versus`, log p(target)
    completeness: Completeness | None  # for integrated gradients
    mask: int | None = None  # for an encoder, the position that is explained
    unedited: float | None = None  # the logit difference without any ablation or steering
    pairs: PairSet | None = None  # if so, the numbers are means, and `tokens` is empty
    spread: float = 0.0  # of the logit difference
    accuracy: float | None = None  # the share of pairs in which the target leads `versus`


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
    tokens, model, config = model.read(text), model.resident(), model.config
    (taps, last), is_edited = _at_last_token(config), bool(model.transformer.edits)
    ids, cache = np.array(tokens.ids), Cache(config, 1, len(tokens), model.transformer.device)
    stream = forward(model.transformer, ids[None], cache=cache, taps=taps)[0, -1]
    wanted = contrast(model, named, stream)
    score = float(log_score(model, stream[None], wanted)[0])
    (by_part,) = _shares(model, last, stream[None], wanted.direction[None])

    shares, completeness = token_shares(model, tokens, cache, wanted, score, method, at_least, seed)
    return Attribution(
        wanted.target,
        wanted.versus,
        float(wanted.measure(model, stream)),
        _components(config, by_part),
        shares,
        method,
        score,
        completeness,
        unedited=_unedited(model, ids[None], None, wanted.direction[None]).item()
        if is_edited
        else None,
    )


def attribute_pairs(model: Checkpoint, pairs: Pairs) -> Attribution:
    """The parts' mean shares. Different texts have different tokens, so those get none."""
    model = model.resident()

    def run(batch: list[Pair]) -> tuple[Array, Array]:
        ids, padding = pad_left([pair.clean for pair in batch])
        taps, last = _at_last_token(model.config)
        streams = forward(model.transformer, ids, padding=padding, taps=taps)[:, -1]
        wanted = pairs.contrasts(batch, streams)
        directions = np.stack([each.direction for each in wanted])
        lead = np.vecdot(final_norm(model.transformer, streams), directions)
        score = [log_score(model, x[None], w)[0] for x, w in zip(streams, wanted, strict=True)]
        unedited = _unedited(model, ids, padding, directions) if model.transformer.edits else lead
        totals = np.column_stack([lead, score, unedited, lead > 0])
        return totals, _shares(model, last, streams, directions)

    totals, shares = Moments(), Moments()
    with job(model.config, pairs.tokens), team(pairs.count) as workers:
        for of_batch, by_part in workers.map(run, pairs.batches(_BATCH_TOKENS, workers.size)):
            totals.add(of_batch)
            shares.add(by_part)
            pairs.advance(len(by_part))
    lead, score, unedited, accuracy = totals.mean.tolist()
    return Attribution(
        target=None,
        versus=None,
        logit_difference=lead,
        components=_components(model.config, shares.mean, shares.spread),
        tokens=[],
        method="occlusion",
        score=score,
        completeness=None,
        unedited=unedited if model.transformer.edits else None,
        pairs=pairs.about,
        spread=float(totals.spread[0]),
        accuracy=accuracy if pairs.about and pairs.about.has_versus else None,
    )


def _at_last_token(config: Config) -> tuple[Taps, dict[str, Array]]:
    """As `capture`, for each part of the stream."""
    last: dict[str, Array] = {}

    def keep(name: str, activation: Array) -> None:
        last[name] = activation[:, -1].copy()

    parts = ("resid_pre", "resid_post", "attn.z", "attn_out", "mlp_out", "_post.normalized")
    return {n: Look(partial(keep, n)) for n in activation_names(config) if n.endswith(parts)}, last


def _unedited(model: Checkpoint, ids: Ids, padding: Mask | None, directions: Array) -> Array:
    plain = replace(model.transformer, edits={})
    streams = forward(plain, ids, padding=padding)[:, -1]
    leads: Array = np.vecdot(final_norm(plain, streams), directions)
    return leads


def _shares(model: Checkpoint, last: dict[str, Array], streams: Array, directions: Array) -> Array:
    """[batch, component]. The stream is a sum of parts. With the final norm's scale held fixed, so
    is the logit."""
    config, weights = model.config, model.transformer.weights
    logits_read = final_norm(model.transformer, streams)
    reading = directions * widened(weights.get("ln_final.weight", np.ones(1, np.float32)))
    if config.final_norm:
        if config.norm == "layer":
            reading, streams = (x - x.mean(axis=1, keepdims=True) for x in (reading, streams))
        reading = reading / _size(config, streams)

    shares = [np.vecdot(last["blocks.0.resid_pre"], reading)]
    biases, steering = np.zeros((2, len(streams)))
    if "ln_final.bias" in weights:
        biases += directions @ widened(weights["ln_final.bias"])
    for layer in range(config.layers):
        block = f"blocks.{layer}."
        z = last[block + "attn.z"]  # [batch, heads, head_width]
        heads_reading, from_mlp = reading, last[block + "mlp_out"]
        if config.output_norm:  # its scale is held fixed too, so the heads still add up
            gain = widened(weights[block + "ln1_post.weight"])
            heads_reading = reading * gain / _size(config, last[block + "attn_out"])
            from_mlp = last[block + "ln2_post.normalized"]
        by_head = (heads_reading @ widened(weights[block + "attn.out.weight"])).reshape(z.shape)
        shares += [np.vecdot(z, by_head), np.vecdot(from_mlp, reading)]
        if config.out_bias:
            biases += heads_reading @ widened(weights[block + "attn.out.bias"])
        if layer:
            added = last[block + "resid_pre"] - last[f"blocks.{layer - 1}.resid_post"]
            steering += np.vecdot(added, reading)
    table = np.column_stack([*shares, biases, steering])
    missing = np.vecdot(logits_read, directions) - table.sum(axis=1)
    if np.abs(missing).sum() > _ROUNDING * np.abs(table).sum():
        raise no_plain_sum(model)
    return table


def _size(config: Config, x: Array) -> Array:
    """What a norm divides by."""
    size: Array = np.sqrt(np.square(x).mean(axis=1, keepdims=True) + config.norm_eps)
    return size


def _components(config: Config, shares: Array, spreads: Array | None = None) -> list[Component]:
    """Names for the columns of `_shares`."""
    if config.logit_cap:
        note(f"These are logits before the model squashes them to within ±{config.logit_cap:g}.")
    parts: list[tuple[str, str, int | None, int | None]] = [("embedding", "embedding", None, None)]
    for layer in range(config.layers):
        parts += [(f"{layer}.{head}", "head", layer, head) for head in range(config.heads)]
        parts.append((f"mlp {layer}", "mlp", layer, None))
    optional = ("biases", "steering")
    parts += [(name, name, None, None) for name in optional]
    spreads = np.zeros_like(shares) if spreads is None else spreads
    return [
        Component(*part, share, spread)
        for part, share, spread in zip(parts, shares.tolist(), spreads.tolist(), strict=True)
        if share or part[0] not in optional
    ]
