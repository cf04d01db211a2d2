"""The forward pass. Training, generation and every view run this one function.

    ids → embed → block → block → ... → unembed → logits

Each token has one vector, the residual stream. A block reads it, and adds two things to it:
what attention gathered from other tokens, and what the MLP makes of this one.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gptcli.errors import GptError, NotNumbers
from gptcli.model import ops
from gptcli.model.activations import activate
from gptcli.model.arrays import Array, Ids, Mask
from gptcli.model.attention import attend, hiding, join_heads, split_heads
from gptcli.model.cache import Cache
from gptcli.model.config import Config
from gptcli.model.positions import rope_speeds, rope_turns, rotate, sinusoids
from gptcli.model.tape import is_recording
from gptcli.model.taps import Taps, chain
from gptcli.model.tuning import tuned
from gptcli.threads import blas_on_free_cores


@dataclass(frozen=True)
class Transformer:
    config: Config
    weights: Mapping[str, Any]  # arrays or packed matrices, named as in parameters.py
    edits: Taps = field(default_factory=dict)  # applied in every pass: ablation, steering

    @cached_property
    def rope_speeds(self) -> Array:
        return rope_speeds(self.config.rope, self.config.head_width)


@np.errstate(all="ignore")  # exp may overflow harmlessly, and Apple's BLAS raises false alarms
def forward(
    model: Transformer,
    ids: Ids,
    *,
    cache: Cache | None = None,
    padding: Mask | None = None,
    taps: Taps | None = None,
    dropout: Callable[[Array], Array] | None = None,
    restart: tuple[int, Array] | None = None,
    depth: int | None = None,
) -> Array:
    """Token ids [batch, time] → the residual stream after the last block [batch, time, width].

    cache    holds the tokens before these, and gains these
    padding  [batch, cached + time]: which tokens are filler, when texts differ in length
    restart  (layer, the stream entering it): skip the work before that layer
    depth    stop after this many layers
    """
    config = model.config
    run = _Pass(model, chain(model.edits, taps or {}), cache, dropout or _unchanged)

    seen = cache.length if cache else 0
    positions = np.arange(seen, end := seen + ids.shape[1])[None]
    if padding is not None:  # filler takes up no position, and no token sees it
        positions = np.maximum(positions - np.cumsum(padding, axis=1)[:, seen:end], 0)
        run.filler = hiding(padding)
    if config.positions == "rope":
        run.turns = rope_turns(positions, model.rope_speeds)[:, :, None]  # the same for each head

    first, x = restart or (0, embed(run, ids, positions))
    with tuned(config, model.weights, ids.size):
        for layer in range(first, config.layers if depth is None else depth):
            run.enter(layer)
            x = block(run, x)
    if cache:
        cache.length += ids.shape[1]
    return _checked(x)


def embed(run: "_Pass", ids: Ids, positions: Ids) -> Array:
    """[batch, time] → [batch, time, width]: what each token is, plus where it stands."""
    config, weights = run.config, run.weights
    x = run.tap("embed", ops.lookup(weights["embed.weight"], ids=ids))
    if config.embed_scale != 1:
        x = ops.scale(x, by=config.embed_scale)
    if config.token_types:
        x = ops.add(x, ops.lookup(weights["type_embed.weight"], ids=np.zeros_like(ids)))
    if config.positions in ("learned", "sinusoidal"):
        positions = np.broadcast_to(positions, ids.shape)
        if config.positions == "learned":
            place = ops.lookup(weights["pos_embed.weight"], ids=positions)
        else:
            place = sinusoids(positions, config.width)
        x = ops.add(x, run.tap("pos_embed", place))
    return run.dropout(run.norm("ln_embed", x) if config.embed_norm else x)


def block(run: "_Pass", x: Array) -> Array:
    """One layer: [batch, time, width] in and out."""
    x = run.tap("resid_pre", x)
    if run.config.post_norm:  # the first Transformer, and BERT
        x = run.tap("resid_mid", run.norm("ln1", ops.add(x, attention(run, x))))
        x = run.norm("ln2", ops.add(x, mlp(run, x)))
    elif run.config.parallel:  # Pythia
        x = ops.add(ops.add(x, attention(run, run.norm("ln1", x))), mlp(run, run.norm("ln2", x)))
    else:  # GPT-2 and most models since
        x = run.tap("resid_mid", ops.add(x, attention(run, run.norm("ln1", x))))
        x = ops.add(x, mlp(run, run.norm("ln2", x)))
    return run.tap("resid_post", x)


def attention(run: "_Pass", x: Array) -> Array:
    """Move information between tokens: [batch, time, width] in and out."""
    config = run.config
    # In each head a token has a query (what I look for), a key (what I offer)
    # and a value (what I pass on): [batch, time, heads, head_width].
    q, k, v = split_heads(run.linear("attn.qkv", x), heads=config.heads, kv_heads=config.kv_heads)
    if config.qk_norm:
        q, k = run.norm("attn.q_norm", q), run.norm("attn.k_norm", k)
    q, k, v = run.tap("attn.q", q), run.tap("attn.k", k), run.tap("attn.v", v)
    if run.turns is not None:
        q = run.tap("attn.rot_q", rotate(q, turns=run.turns))
        k = run.tap("attn.rot_k", rotate(k, turns=run.turns))
    if run.cache:
        k, v = run.cache.extend(run.layer, k, v)

    z = attend(
        q,
        k,
        v,
        scale=config.score_scale(run.layer),
        causal=config.causal,
        filler=run.filler,
        tap=run.tap if run.watches("attn.attn_scores", "attn.pattern") else None,
    )
    joined = join_heads(run.tap("attn.z", z))
    return run.dropout(run.tap("attn_out", run.linear("attn.out", joined)))


def mlp(run: "_Pass", x: Array) -> Array:
    """Work on each token alone: widen, bend, narrow. [batch, time, width] in and out."""
    wide, value = run.linear("mlp.up", x), None
    if run.config.gated:  # one half decides how much of the other gets through
        wide, value = ops.halves(wide)
    wide = run.tap("mlp.pre", wide)
    if value is not None:
        value = run.tap("mlp.pre_linear", value)
    wide = activate(wide, value, kind=run.config.activation)
    return run.dropout(run.tap("mlp_out", run.linear("mlp.down", run.tap("mlp.post", wide))))


@np.errstate(all="ignore")
def final_norm(model: Transformer, x: Array, taps: Taps | None = None) -> Array:
    """The residual stream as the output layer reads it: transformers' `last_hidden_state`."""
    return _checked(_Pass(model, taps or {}).norm("ln_final", x)) if model.config.final_norm else x


@np.errstate(all="ignore")
def unembed(model: Transformer, x: Array, taps: Taps | None = None) -> Array:
    """The residual stream [..., width] → a score for each possible next token [..., vocab]."""
    with blas_on_free_cores():
        logits = ops.linear(final_norm(model, x, taps), output_table(model), None)
    return _Pass(model, taps or {}).tap("logits", logits if is_recording() else _checked(logits))


def output_table(model: Transformer) -> Any:
    """[vocab, width]: a token's logit is its row times the normalised stream."""
    if not model.config.predicts:
        raise GptError("This model does not predict the next token.")
    return model.weights["unembed.weight" if "unembed.weight" in model.weights else "embed.weight"]


def _checked(x: Array) -> Array:
    if not np.isfinite(x).all():
        raise NotNumbers
    return x


def _unchanged(x: Array) -> Array:
    return x


class _Pass:
    """The state of one forward pass. Inside a layer, names are relative to that layer."""

    def __init__(
        self,
        model: Transformer,
        taps: Taps,
        cache: Cache | None = None,
        dropout: Callable[[Array], Array] = _unchanged,
    ) -> None:
        self.config, self.weights, self.taps = model.config, model.weights, taps
        self.cache, self.dropout = cache, dropout
        self.filler: Array | None = None
        self.turns: Array | None = None
        self.layer, self.prefix = 0, ""

    def enter(self, layer: int) -> None:
        self.layer, self.prefix = layer, f"blocks.{layer}."

    def watches(self, *names: str) -> bool:
        return bool(self.taps) and any(self.prefix + name in self.taps for name in names)

    def tap(self, name: str, x: Array) -> Array:
        if self.taps and (tap := self.taps.get(self.prefix + name)):
            return tap(x)
        return x

    def linear(self, name: str, x: Array) -> Array:
        weights, name = self.weights, self.prefix + name
        return ops.linear(x, weights[name + ".weight"], weights.get(name + ".bias"))

    def norm(self, name: str, x: Array) -> Array:
        config, weights, path = self.config, self.weights, self.prefix + name
        gain, bias = weights.get(path + ".weight"), weights.get(path + ".bias")
        y = ops.normalize(x, gain, bias, centre=config.norm == "layer", eps=config.norm_eps)
        return self.tap(name + ".normalized", y)
