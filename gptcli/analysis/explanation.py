"""How do q, k, scaling, mask, softmax and v produce one row of attention?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, types_of
from gptcli.engine.ops import matmul, widened
from gptcli.errors import check_index
from gptcli.model.activations import soft_cap
from gptcli.model.attention import attention_mask, attention_pattern
from gptcli.model.config import Config
from gptcli.model.positions import distance_bias
from gptcli.model.taps import NamedTap, no_tap
from gptcli.result import Result


@dataclass(frozen=True)
class Explanation(Result):
    tokens: list[str]
    ids: list[int]
    layer: int
    head: int
    position: int  # of the token that looks
    rotated: bool  # q and k are shown after RoPE has turned them
    q: Array  # [head_width]
    k: Array  # [token, head_width]
    v: Array
    dot_products: Array  # [token]
    scale: float
    cap: float  # the scaled products are squashed to stay within ± this, unless it is 0
    bias: Array | None  # [token]: then added, in a model that learned one for each distance
    scores: Array  # [token]: after those steps, and before the mask
    window: int  # how many tokens this layer sees; 0 for all
    masked: list[bool]
    weights: Array  # [token]: the model's own softmax
    output: Array  # [head_width]: weights · v


def head_activations(config: Config, layer: int) -> list[str]:
    """The names of a layer's q, k and v, as attention uses them."""
    turned = "rot_" if config.rope_of(layer) else ""
    return [f"blocks.{layer}.attn.{name}" for name in (f"{turned}q", f"{turned}k", "v")]


def explain(
    model: Checkpoint, text: str, word: str | None, position: int | None, layer: int, head: int
) -> Explanation:
    config, tokens = model.config, model.read(text)
    check_index("layer", layer, config.layers)
    check_index("head", head, config.heads)
    found = tokens.find(word)[-1] if word else len(tokens) - 1
    position = check_index("position", found if position is None else position, len(tokens))
    kept = activations(model, tokens.ids, head_activations(config, layer), types_of(tokens))
    q, k, v = of_head(list(kept.values()), head)
    row = range(position, position + 1)
    bias = head_bias(distance_table(model), head, row, len(tokens))
    (weights,) = pattern_rows(config, layer, (q, k, v), row, bias)
    weights = np.pad(weights, (0, len(tokens) - len(weights)))
    seen = keys_seen(config, layer, position, len(tokens))
    scores = k @ q[position] * config.score_scale(layer)
    scores = soft_cap(scores, config.score_cap) if config.score_cap else scores
    return Explanation(
        tokens.labels,
        tokens.ids,
        layer,
        head,
        position,
        bool(config.rope_of(layer)),
        q[position],
        k,
        v,
        k @ q[position],
        config.score_scale(layer),
        config.score_cap,
        None if bias is None else bias[0],
        scores if bias is None else scores + bias[0],
        config.window_of(layer),
        [other not in seen for other in range(len(tokens))],
        weights,
        weights @ v,
    )


def keys_seen(config: Config, layer: int, query: int, tokens: int) -> range:
    """The positions that the mask leaves to this query."""
    first = max(query + 1 - window, 0) if (window := config.window_of(layer)) else 0
    return range(first, query + 1 if config.causal else tokens)


def distance_table(model: Checkpoint) -> Array | None:
    """[bucket, head], in a model whose heads add a bias to their scores."""
    table = model.transformer.weights.get("distance_bias.weight")
    return None if table is None else widened(table)


def head_bias(table: Array | None, head: int, rows: range, keys: int) -> Array | None:
    """[rows, keys]."""
    return None if table is None else distance_bias(table[:, [head]], rows, keys)[0, 0]


def pattern_rows(
    config: Config,
    layer: int,
    qkv: Sequence[Array],
    rows: range,
    bias: Array | None,
    tap: NamedTap = no_tap,
) -> Array:
    """[rows, keys] of one head, by the model's own formula. No whole matrix is needed."""
    q, k, _ = qkv
    keys = rows.stop if config.causal else len(k)
    mask = attention_mask(len(rows), keys, config.causal, None, window=config.window_of(layer))
    mask = mask if bias is None else mask + bias
    products, scale = matmul(q[rows], k[:keys].T), config.score_scale(layer)
    return attention_pattern(products, scale, mask, tap=tap, cap=config.score_cap)


def of_head(qkv: Sequence[Array], head: int) -> tuple[Array, Array, Array]:
    """One head's queries, keys and values [token, head_width]. Heads may share the last two."""
    q, k, v = qkv
    shared = head // (q.shape[1] // k.shape[1])
    return q[:, head], k[:, shared], v[:, shared]
