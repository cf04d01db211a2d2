"""How do q, k, scaling, mask, softmax and v produce one row of attention?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import activations
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, types_of
from gptcli.engine.ops import matmul
from gptcli.errors import check_index
from gptcli.model.attention import attention_mask, attention_pattern
from gptcli.model.config import Config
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
    masked: list[bool]
    weights: Array  # [token]: the model's own softmax
    output: Array  # [head_width]: weights · v


def head_activations(config: Config, layer: int) -> list[str]:
    """The names of a layer's q, k and v, as attention uses them."""
    turned = "rot_" if config.positions == "rope" else ""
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
    (weights,) = pattern_rows(config, layer, (q, k, v), range(position, position + 1))
    weights = np.pad(weights, (0, len(tokens) - len(weights)))
    masked = [config.causal and other > position for other in range(len(tokens))]
    return Explanation(
        tokens.labels,
        tokens.ids,
        layer,
        head,
        position,
        config.positions == "rope",
        q[position],
        k,
        v,
        k @ q[position],
        config.score_scale(layer),
        masked,
        weights,
        weights @ v,
    )


def pattern_rows(
    config: Config, layer: int, qkv: Sequence[Array], rows: range, tap: NamedTap = no_tap
) -> Array:
    """[rows, keys] of one head, by the model's own formula. No whole matrix is needed."""
    q, k, _ = qkv
    keys = rows.stop if config.causal else len(k)
    products, mask = (
        matmul(q[rows], k[:keys].T),
        attention_mask(len(rows), keys, config.causal, None),
    )
    return attention_pattern(products, config.score_scale(layer), mask, tap=tap)


def of_head(qkv: Sequence[Array], head: int) -> tuple[Array, Array, Array]:
    """One head's queries, keys and values [token, head_width]. Heads may share the last two."""
    q, k, v = qkv
    shared = head // (q.shape[1] // k.shape[1])
    return q[:, head], k[:, shared], v[:, shared]
