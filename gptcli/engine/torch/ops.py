"""Each op of the model, on tensors. Ids, masks and rotations may arrive as NumPy's arrays."""

import weakref
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gptcli.arrays import Array
from gptcli.engine.cpu.products import in_bfloat16
from gptcli.engine.cpu.tiles import MASKED
from gptcli.engine.ops import ENGINES, upper_triangle
from gptcli.engine.stand_in import Function

# A recording can copy nothing from the host, so it keeps what the run before it copied.
recorded_constants: ContextVar[dict[Any, Tensor] | None] = ContextVar("constants", default=None)
_of_this_pass: dict[Any, Tensor] = {}

_ACTIVATIONS: dict[str, Function] = {
    "relu": functional.relu,
    "relu2": lambda x: functional.relu(x).square(),
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def beside(like: Tensor, array: Any, form: Callable[[Array], Array] = np.array) -> Tensor:
    """Every layer asks for the same mask and rotations, so each is copied only once."""
    if not isinstance(array, np.ndarray):
        return array
    recorded = recorded_constants.get()
    kept = _of_this_pass if recorded is None else recorded
    key = like.device, like.dtype, array.shape, id(array) if recorded is None else array.tobytes()
    if key not in kept:
        dtype = torch.long if array.dtype.kind in "iu" else like.dtype
        kept[key] = torch.from_numpy(form(array)).to(like.device, dtype)
        weakref.finalize(array, _of_this_pass.pop, key, None)
    return kept[key]


def _rounded(x: Tensor) -> Tensor:
    """As a matrix product is to take it."""
    return x.to(torch.bfloat16 if in_bfloat16.get() else torch.float32)


def lookup(table: Tensor, ids: Any) -> Tensor:
    return functional.embedding(beside(table, ids), table).float()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return functional.linear(
        _rounded(x), _rounded(weight), bias if bias is None else _rounded(bias)
    )


def rms_norm(x: Tensor, gain: Tensor | None, eps: float) -> Tensor:
    return functional.rms_norm(x.float(), x.shape[-1:], gain, eps)


def layer_norm(x: Tensor, gain: Tensor | None, bias: Tensor | None, eps: float) -> Tensor:
    return functional.layer_norm(x.float(), x.shape[-1:], gain, bias, eps)


def activate(x: Tensor, value: Tensor | None, *, function: Function) -> Tensor:
    y = _ACTIVATIONS.get(function.__name__, function)(x)
    return y if value is None else y * value


def soft_cap(x: Tensor, cap: float) -> Tensor:
    return cap * torch.tanh(x.float() / cap)


def rotate(x: Tensor, rotations: Array) -> Tensor:
    """(a, b) → (a·cos − b·sin, b·cos + a·sin). bfloat16 has no complex numbers."""
    cos, sin = beside(x, rotations, _cosines_and_sines)
    return torch.addcmul(x * cos, x.unflatten(-1, (-1, 2)).flip(-1).flatten(-2), sin)


def _cosines_and_sines(rotations: Array) -> Array:
    pairs = np.stack([[rotations.real, -rotations.imag], [rotations.real, rotations.imag]], -1)
    return pairs.reshape(*pairs.shape[:-2], -1)


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Array, scale: float, tap: Any = None, *, cap: float = 0
) -> Tensor:
    q, queries, keys = _rounded(q), q.shape[2], k.shape[2]
    k, v = _rounded(k), _rounded(v)
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    if tap or cap:  # the fast routines never hold the scores
        tap, scores = tap or (lambda name, x: x), (q @ k.mT).float() * scale
        scores = soft_cap(scores, cap) if cap else scores
        scores = tap("attn.attn_scores", scores + beside(q, mask))
        return _rounded(tap("attn.pattern", scores.softmax(-1))) @ v
    is_plain = queries in (1, keys) and mask is upper_triangle(queries, keys, MASKED)
    return functional.scaled_dot_product_attention(
        q,
        k,
        v,
        None if is_plain else beside(q, mask).expand(*q.shape[:-1], keys),
        is_causal=is_plain and queries > 1,
        scale=scale,
    )


def keep_mask(like: Tensor, rate: float, random: np.random.Generator) -> Tensor:
    generator = None  # a recording draws from the device's own, which it can move on
    if recorded_constants.get() is None:
        generator = torch.Generator(like.device).manual_seed(int(random.integers(2**62)))
    return torch.empty_like(like).bernoulli_(1 - rate, generator=generator) / (1 - rate)


def cross_entropy(logits: Tensor, targets: Any) -> Tensor:
    rows, targets = logits.float().flatten(0, -2), beside(logits, targets)
    losses = functional.cross_entropy(rows, targets.flatten(), ignore_index=-1, reduction="none")
    return losses.reshape(targets.shape)


def widened(x: Tensor) -> Array:
    """As NumPy's float32. Always a copy, as it is from a GPU."""
    array: Array = x.detach().to("cpu", torch.float32, copy=True).numpy()
    return array


_ANSWERS: list[Function] = [beside, lookup, linear, rms_norm, layer_norm, activate, rotate, attend]
_ANSWERS += [soft_cap, keep_mask, cross_entropy, widened, torch.matmul, torch.split, torch.sqrt]
ENGINES[Tensor] = {function.__name__: function for function in _ANSWERS}
