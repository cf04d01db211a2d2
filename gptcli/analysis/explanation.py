"""How do q, k, scaling, mask, softmax and v produce one row of attention?"""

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
    """The names of a layer's q, k, v and pattern, as attention uses them."""
    turned = "rot_" if config.positions == "rope" else ""
    return [f"blocks.{layer}.attn.{name}" for name in (f"{turned}q", f"{turned}k", "v", "pattern")]


def explain(
    model: Model, text: str, word: str | None, position: int | None, layer: int, head: int
) -> Explanation:
    config, tokens = model.config, model.read(text)
    check_index("layer", layer, config.layers)
    check_index("head", head, config.heads)
    found = tokens.find(word)[-1] if word else len(tokens) - 1
    position = check_index("position", found if position is None else position, len(tokens))
    kept = activations(model, tokens.ids, head_activations(config, layer))
    return explain_row(config, tokens.labels, tokens.ids, kept, layer, head, position)


def explain_row(
    config: Config,
    labels: list[str],
    ids: list[int],
    kept: dict[str, Array],
    layer: int,
    head: int,
    position: int,
) -> Explanation:
    """From activations that were already captured."""
    queries, keys, values, pattern = (kept[name] for name in head_activations(config, layer))
    shared = head // (config.heads // config.kv_heads)
    q, k, v = queries[position, head], keys[:, shared], values[:, shared]
    masked = [config.causal and other > position for other in range(len(ids))]
    weights = pattern[head, position]
    return Explanation(
        labels,
        ids,
        layer,
        head,
        position,
        config.positions == "rope",
        q,
        k,
        v,
        k @ q,
        config.score_scale(layer),
        masked,
        weights,
        weights @ v,
    )
