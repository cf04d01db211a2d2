"""How do q, k, scaling, mask, softmax and v produce one row of attention?"""

from collections.abc import Sequence
from dataclasses import dataclass

from gptcli.analysis.activations import activations
from gptcli.checkpoint.loading import Model
from gptcli.errors import check_index
from gptcli.model.arrays import Array
from gptcli.model.config import Config


@dataclass(frozen=True)
class Explanation:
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
    model: Model, text: str, word: str | None, position: int | None, layer: int, head: int
) -> Explanation:
    config, tokens = model.config, model.read(text)
    check_index("layer", layer, config.layers)
    check_index("head", head, config.heads)
    found = tokens.find(word)[-1] if word else len(tokens) - 1
    position = check_index("position", found if position is None else position, len(tokens))
    names = [*head_activations(config, layer), f"blocks.{layer}.attn.pattern"]
    *qkv, pattern = activations(model, tokens.ids, names).values()
    q, k, v = of_head(qkv, head)
    weights = pattern[head, position]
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


def of_head(qkv: Sequence[Array], head: int) -> tuple[Array, Array, Array]:
    """One head's queries, keys and values [token, head_width]. Heads may share the last two."""
    q, k, v = qkv
    shared = head // (q.shape[1] // k.shape[1])
    return q[:, head], k[:, shared], v[:, shared]
