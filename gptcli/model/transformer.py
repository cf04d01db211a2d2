"""The forward pass. Training, generation and every view run this one function.

    ids → embed → block → block → ... → unembed → logits

Each token has one vector, the residual stream. A block reads it, and adds two things to it:
what attention gathered from other tokens, and what the MLP makes of this one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids, Mask
from gptcli.engine.devices import CPU, Device
from gptcli.engine.ops import beside, finite, linear, lookup, split, widened
from gptcli.engine.policy import Precision, job, rounded_to
from gptcli.errors import GptError
from gptcli.model.activations import ACTIVATIONS, activate, soft_cap
from gptcli.model.attention import attend, attention_mask
from gptcli.model.cache import Cache
from gptcli.model.config import Config
from gptcli.model.forward_state import Dropout, ForwardState
from gptcli.model.positions import (
    distance_bias,
    rope_frequencies,
    rope_rotations,
    rotate,
    sinusoids,
    token_positions,
)
from gptcli.model.taps import Taps, chain, through_numpy


@dataclass(frozen=True)
class Transformer:
    config: Config
    weights: Mapping[str, Any]  # named as in parameters.py
    edits: Taps = field(default_factory=dict)  # applied in every pass: ablation, steering
    precision: Precision = "float32"
    device: Device = CPU  # holds the weights. Callers and taps give and get NumPy's arrays.

    def all_taps(self, taps: Taps | None) -> Taps:
        return through_numpy(chain(self.edits, taps or {}), self.device)


def forward(
    model: Transformer,
    ids: Ids,
    *,
    cache: Cache | None = None,
    padding: Mask | None = None,
    visible: Mask | None = None,
    token_types: Ids | None = None,
    taps: Taps | None = None,
    dropout: Dropout | None = None,
    restart: tuple[int, Array] | None = None,
    depth: int | None = None,
) -> Array:
    """Token ids [batch, time] → the residual stream after the last block [batch, time, width].

    cache        holds the tokens before these, and gains these
    padding      [batch, cached + time]: which tokens only fill a row up, beside longer texts
    visible      [time, time]: which tokens each one sees, when several texts share one row
    token_types  [batch, time]: for an encoder, 0 in the first sentence of a pair, 1 in the second
    restart      (layer, the stream entering it): skip the work before that layer
    depth        stop after this many layers
    """
    config, device, (batch, time) = model.config, model.device, ids.shape
    run = ForwardState(config, model.weights, model.all_taps(taps), cache, dropout)

    seen = cache.length if cache else 0
    positions = token_positions(seen + time, padding, visible)[:, seen:]
    run.masks = {
        window: attention_mask(time, seen + time, config.causal, padding, visible, window)
        for window in {0, config.window}
    }
    if config.distance_buckets:
        table = widened(model.weights["distance_bias.weight"])
        run.masks[0] = run.masks[0] + distance_bias(table, range(time), time)
    if config.positions == "rope":
        run.rotations = {  # [batch, time, 1, head_width / 2]: alike for each head
            rope: rope_rotations(positions, rope_frequencies(rope, config.head_width))[:, :, None]
            for rope in (config.rope, config.local_rope)
            if rope
        }

    with job(config, batch * time, weights=model.weights), rounded_to(model.precision):
        first = restart[0] if restart else 0
        x = device.put(restart[1]) if restart else embed(run, ids, positions, token_types)
        for layer in range(first, config.layers if depth is None else depth):
            run.enter(layer)
            x = block(run, x)
    if cache:
        cache.length += time
    return finite(device.fetch(x))


def embed(run: ForwardState, ids: Ids, positions: Ids, token_types: Ids | None) -> Array:
    """[batch, time] → [batch, time, width]: what each token is, plus where it stands."""
    config, weights = run.config, run.weights
    x = run.tap("embed", lookup(weights["embed.weight"], ids))
    if config.embed_scale != 1:
        x = x * config.embed_scale
    if config.token_types:
        if token_types is None or config.token_types == 1:  # one row cannot tell sentences apart
            token_types = np.zeros(ids.shape, int)
        x = x + lookup(weights["type_embed.weight"], token_types)
    positions = np.broadcast_to(positions, ids.shape)
    if config.positions == "learned":
        rows = positions + config.first_position
        x = x + run.tap("pos_embed", lookup(weights["pos_embed.weight"], rows))
    elif config.positions == "sinusoidal":
        x = x + run.tap("pos_embed", beside(x, sinusoids(positions, config.width)))
    return run.dropout(run.norm("ln_embed", x) if config.embed_norm else x)


def block(run: ForwardState, x: Array) -> Array:
    """One layer: [batch, time, width] in and out."""
    x = run.tap("resid_pre", x)
    if run.config.post_norm:  # the first Transformer, and BERT
        x = run.tap("resid_mid", run.norm("ln1", x + self_attention(run, x)))
        x = run.norm("ln2", x + mlp(run, x))
    elif run.config.parallel:  # Pythia
        x = x + self_attention(run, run.norm("ln1", x)) + mlp(run, run.norm("ln2", x))
    elif run.config.output_norm:
        x = run.tap("resid_mid", x + between_norms(run, "ln1", self_attention, x))
        x = x + between_norms(run, "ln2", mlp, x)
    else:  # GPT-2 and most models since
        x = run.tap("resid_mid", x + self_attention(run, run.norm("ln1", x)))
        x = x + mlp(run, run.norm("ln2", x))
    return run.tap("resid_post", x)


def between_norms(
    run: ForwardState, norm: str, branch: Callable[[ForwardState, Array], Array], x: Array
) -> Array:
    """A branch whose output is normalised, so that it cannot swamp the stream."""
    x = run.norm(norm, x) if run.config.input_norm else x
    return run.norm(norm + "_post", branch(run, x))


def self_attention(run: ForwardState, x: Array) -> Array:
    """Move information between tokens: [batch, time, width] in and out."""
    config, (batch, time, _) = run.config, x.shape
    # In each head a token has a query (what I look for), a key (what I offer)
    # and a value (what I pass on). Several heads may share their keys and values.
    qkv = run.linear("attn.qkv", x).reshape(batch, time, -1, config.head_width)
    q, k, v = split(qkv, [config.heads, config.kv_heads, config.kv_heads], 2)
    if config.qk_norm:
        q, k = norm_heads(run, "attn.q_norm", q), norm_heads(run, "attn.k_norm", k)
    q, k, v = run.tap("attn.q", q), run.tap("attn.k", k), run.tap("attn.v", v)
    if rope := config.rope_of(run.layer):
        q = run.tap("attn.rot_q", rotate(q, run.rotations[rope]))
        k = run.tap("attn.rot_k", rotate(k, run.rotations[rope]))

    q, k, v = q.swapaxes(1, 2), k.swapaxes(1, 2), v.swapaxes(1, 2)  # [batch, heads, time, d]
    if run.cache:
        k, v = run.cache.extend(run.layer, k, v)
    mask, scale = run.masks[config.window_of(run.layer)], config.score_scale(run.layer)
    z = attend(q, k, v, mask, scale, run.attention_tap(), cap=config.score_cap)

    joined = run.tap("attn.z", z.swapaxes(1, 2)).reshape(batch, time, -1)  # the heads side by side
    return run.dropout(run.tap("attn_out", run.linear("attn.out", joined)))


def norm_heads(run: ForwardState, name: str, x: Array) -> Array:
    """[batch, time, heads, d] in and out: each head by itself, or all of them as one vector."""
    if run.config.qk_norm_across_heads:
        return run.norm(name, x.reshape(*x.shape[:2], -1)).reshape(x.shape)
    return run.norm(name, x)


def mlp(run: ForwardState, x: Array) -> Array:
    """Work on each token alone: widen, activate, narrow. [batch, time, width] in and out."""
    hidden, value = run.linear("mlp.up", x), None
    if run.config.gated:  # one half decides how much of the other gets through
        hidden, value = split(hidden, [run.config.mlp_width] * 2, -1)
    hidden = run.tap("mlp.pre", hidden)
    if value is not None:
        value = run.tap("mlp.pre_linear", value)
    hidden = activate(hidden, value, function=ACTIVATIONS[run.config.activation])
    hidden = run.tap("mlp.post", hidden)
    return run.dropout(run.tap("mlp_out", run.linear("mlp.down", hidden)))


def final_norm(model: Transformer, x: Array, taps: Taps | None = None) -> Array:
    """The residual stream as the output head reads it: transformers' `last_hidden_state`."""
    with np.errstate(all="ignore"):
        return finite(model.device.fetch(_normalised(model, x, taps)))


def unembed(model: Transformer, x: Array, taps: Taps | None = None) -> Array:
    """The residual stream [..., width] → a score for each token [..., vocab].

    A decoder scores the next token. An encoder scores the one that belongs at this position.
    """
    with job(model.config, 0), rounded_to(model.precision):
        x = _mlm_transform(model, _normalised(model, x, taps))
        logits = linear(x, output_table(model), model.weights.get("unembed.bias"))
        if model.config.logit_cap:
            logits = soft_cap(logits, model.config.logit_cap)
    run = ForwardState(model.config, model.weights, chain(model.edits, taps or {}))
    return run.tap("logits", finite(model.device.fetch(logits)))


def readout(model: Transformer, x: Array, taps: Taps | None = None) -> Array:
    """The residual stream → what the output table's rows are multiplied by: [..., width]."""
    with np.errstate(all="ignore"):
        return finite(model.device.fetch(_mlm_transform(model, _normalised(model, x, taps))))


def _normalised(model: Transformer, x: Array, taps: Taps | None) -> Array:
    run, x = ForwardState(model.config, model.weights, model.all_taps(taps)), model.device.put(x)
    return run.norm("ln_final", x) if model.config.final_norm else x


def _mlm_transform(model: Transformer, x: Array) -> Array:
    """A masked language model has one more small layer before its output table."""
    if not model.config.mlm_head:
        return x
    run, function = ForwardState(model.config, model.weights, {}), model.config.mlm_activation
    x = activate(run.linear("mlm.dense", x), None, function=ACTIVATIONS[function])
    return run.norm("mlm.ln", x)


def output_table(model: Transformer) -> Any:
    """[vocab, width]: a token's logit is its row times the readout."""
    if not model.config.has_logits:
        raise GptError("This model does not predict the next token, nor a masked one.")
    return model.weights["unembed.weight" if "unembed.weight" in model.weights else "embed.weight"]
