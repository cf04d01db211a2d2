"""A checkpoint's tensors ↔ our weights, by its family's table."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.checkpoint.families import OURS
from gptcli.checkpoint.family import Family
from gptcli.checkpoint.tensors import FLOAT_TYPES, Stored, stacked
from gptcli.errors import GptError
from gptcli.model.config import Config
from gptcli.model.parameters import Shape, iter_weight_shapes, part_of, qkv_widths


class StoredWeights(Mapping[str, Array]):
    """Weights that are read from the file each time they are asked for, and not kept."""

    def __init__(
        self, family: Family, config: Config, tensors: Mapping[str, Stored], thorough: bool
    ) -> None:
        left = {usual_name(family, name): tensor for name, tensor in tensors.items()}
        self._family, self.config = family, _settle_output_layer(family, config, left, thorough)
        self.sources: dict[str, list[Stored]] = {}
        for name, shape in iter_weight_shapes(self.config):
            parts = _their_parts(family, self.config, name, shape)
            self.sources[name] = [_take(left, *part) for part in parts.items()]
        if self.config.tied and (head := f"{family.tensors.get('unembed')}.weight") in left:
            self.sources["unembed.weight"] = [_take(left, head, (config.vocab_size, config.width))]
        if unknown := [name for name in left if not re.search(family.unused, name)]:
            raise GptError(
                f"The weights include {unknown[0]}, which has no place in the "
                f"{family.model_type} model that config.json describes."
            )

    def __getitem__(self, name: str) -> Array:
        weight = stacked(self.sources[name])
        if _is_transposed(self._family, name, weight.shape):
            return weight.T
        if (order := _row_order(self._family, self.config, name)) is not None:
            weight = weight[order]
        if weight.ndim > 1:
            return weight
        offset = _offset(self._family, name)
        return weight.astype(np.float32) + offset if offset else weight.astype(np.float32)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.sources else default

    def __contains__(self, name: object) -> bool:
        return name in self.sources

    def __iter__(self) -> Iterator[str]:
        return iter(self.sources)

    def __len__(self) -> int:
        return len(self.sources)


def their_shapes(family: Family, config: Config) -> dict[str, Shape]:
    return {
        _prefix(family, name) + theirs: stored
        for name, shape in iter_weight_shapes(config)
        for theirs, stored in _their_parts(family, config, name, shape).items()
    }


def their_tensors(
    family: Family, config: Config, weight: Callable[[str], Array]
) -> Iterator[tuple[str, Array]]:
    """The inverse of loading: our weights under the family's names, in its layout."""
    for name, shape in iter_weight_shapes(config):
        stored = weight(name) - offset if (offset := _offset(family, name)) else weight(name)
        for theirs, rows in their_rows(family, config, name, stored).items():
            yield theirs, rows.T if _is_transposed(family, name, shape) else rows


def their_rows(family: Family, config: Config, name: str, rows: Array) -> dict[str, Array]:
    """An array with a row for each of this weight's, in the family's order and parts."""
    if (order := _row_order(family, config, name)) is not None:
        rows = rows[np.argsort(order)]
    parts = _their_parts(family, config, name, rows.shape)
    ends = np.cumsum([shape[0] for shape in parts.values()])[:-1]
    return dict(zip((_prefix(family, name) + p for p in parts), np.split(rows, ends), strict=True))


def _offset(family: Family, name: str) -> float:
    return family.gain_offset if family.gain_offset and part_of(name) == "norms" else 0.0


def _prefix(family: Family, name: str) -> str:
    return "" if name.startswith(("unembed.", "mlm.")) else family.prefix


def usual_name(family: Family, name: str) -> str:
    prefixes = (family.prefix, *family.other_prefixes)
    name = name.removeprefix(next(filter(name.startswith, prefixes), ""))
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _their_parts(family: Family, config: Config, name: str, shape: Shape) -> dict[str, Shape]:
    """The stored tensors that make up one of our weights, with the shape that each must have."""
    if family is OURS:
        return {name: shape}
    module, kind = name.rsplit(".", 1)
    layer = module.split(".")[1] if module.startswith("blocks.") else ""
    theirs = family.tensors[re.sub(r"\.\d+\.", ".{}.", module)]
    if isinstance(theirs, str):
        stored = shape[::-1] if _is_transposed(family, name, shape) else shape
        return {f"{theirs.format(layer)}.{kind}": stored}
    heights = qkv_widths(config) if module.endswith("qkv") else (config.mlp_width,) * 2
    return {
        f"{part.format(layer)}.{kind}": (height, *shape[1:])
        for part, height in zip(theirs, heights, strict=True)
    }


def _take(tensors: dict[str, Stored], name: str, shape: Shape) -> Stored:
    if (tensor := tensors.pop(name, None)) is None:
        raise GptError(f"The weights lack the tensor {name}, which config.json calls for.")
    if tensor.shape != shape:
        raise GptError(
            f"The tensor {name} is {list(tensor.shape)}, but config.json implies {list(shape)}."
        )
    if tensor.dtype not in FLOAT_TYPES:
        raise GptError(
            f"The tensor {name} is {tensor.dtype}. Supported: {', '.join(FLOAT_TYPES.values())}."
        )
    return tensor


def _settle_output_layer(
    family: Family, config: Config, tensors: dict[str, Stored], thorough: bool
) -> Config:
    """A tied model may store its table under either name or both. Two that differ are untied.

    Unless `thorough`, only a few rows are compared. Each copy is then used in its own role, so
    the model's results are right whatever the other rows hold.
    """
    if "unembed" not in family.tensors:
        return config
    table, head = (f"{family.tensors[name]}.weight" for name in ("embed", "unembed"))
    if "mlm.dense" in family.tensors:
        config = _settle_mlm_head(family, config, tensors)
    elif head not in tensors:
        config = replace(config, output_layer=config.tied)
    if not config.tied or head not in tensors:
        return config
    if table not in tensors:
        tensors[table] = tensors.pop(head)
        return config
    step = 1 if thorough else config.vocab_size // 4 + 1
    first, second = (np.atleast_1d(tensors[name].array())[::-step] for name in (table, head))
    return replace(config, tied=np.array_equal(first, second))


def _settle_mlm_head(family: Family, config: Config, tensors: dict[str, Stored]) -> Config:
    """An encoder has the head if its tensors are there, whichever class config.json names."""
    if f"{family.tensors['mlm.dense']}.weight" not in tensors:
        return replace(config, mlm_head=False, tied=False)
    output = str(family.tensors["unembed"])
    # The output layer's bias is tied to one in the module above it, and either may be stored.
    if shared := tensors.pop(f"{output.rpartition('.')[0]}.bias", None):
        tensors.setdefault(f"{output}.bias", shared)
    return replace(config, mlm_head=True, tied=config.tied or f"{output}.weight" not in tensors)


def _is_transposed(family: Family, name: str, shape: Shape) -> bool:
    return family.transposed and len(shape) == 2 and name.startswith("blocks.")


def _row_order(family: Family, config: Config, name: str) -> Ids | None:
    """For each of our rows, the stored row that it is.

    Hugging Face pairs dimension i of a rotary head with i + half. We keep each pair side by side,
    so that turning it is one complex multiplication. q·k is the same in either order.
    """
    if family is OURS or config.positions != "rope":
        return None
    if ".qkv." in name:
        return _qkv_order(config, family.qkv_by_head)
    if ".q_norm." not in name and ".k_norm." not in name:
        return None
    heads = config.heads if ".q_norm." in name else config.kv_heads
    starts = np.arange(heads if config.qk_norm_across_heads else 1) * config.head_width
    return np.add.outer(starts, _pairs_together(config)).ravel()


def _pairs_together(config: Config) -> Ids:
    order = np.arange(config.head_width)
    order[: config.rotary_width] = np.arange(config.rotary_width).reshape(2, -1).T.ravel()
    return order


@cache
def _qkv_order(config: Config, by_head: bool) -> Ids:
    rows = np.arange(sum(qkv_widths(config))).reshape(-1, config.head_width)
    if by_head:
        rows = rows.reshape(config.heads, 3, -1).swapaxes(0, 1).reshape(rows.shape)
    turning = config.heads + config.kv_heads
    rows[:turning] = rows[:turning, _pairs_together(config)]
    return rows.ravel()
