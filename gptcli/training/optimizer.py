"""From gradients to new weights: Muon for the blocks' matrices, Adam for the rest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from gptcli.arrays import Array
from gptcli.engine.cpu.fusion import fused
from gptcli.engine.cpu.threads import Team
from gptcli.engine.devices import CPU, Device
from gptcli.engine.ops import beside, matmul, sqrt
from gptcli.model.config import Config

_MOMENTUM = 0.92
_AT_ONCE = 2**16  # numbers, which stay in the processor's cache
# Three odd polynomials a·s + b·s³ + c·s⁵. Each is the minimax fit to 1 on the range that the one
# before leaves, starting from 0.02 to 1.
_POLYNOMIALS = ((7.6346, -21.4634, 15.4601), (3.1834, -2.3403, 0.477), (2.1963, -1.5471, 0.3908))


@dataclass(frozen=True)
class Rates:
    """The largest learning rate of each kind of weight."""

    blocks: float
    embedding: float
    output: float
    vectors: float  # gains and biases
    betas: tuple[float, float] = (0.9, 0.99)

    def scaled_to(self, blocks: float) -> Rates:
        by = blocks / self.blocks
        return replace(
            self,
            blocks=blocks,
            embedding=self.embedding * by,
            output=self.output * by,
            vectors=self.vectors * by,
        )


class Optimizer:
    """Changes `weights` in place. `state` is all that it remembers."""

    def __init__(
        self,
        config: Config,
        weights: Mapping[str, Array],
        rates: Rates,
        workers: Team,
        *,
        muon: bool,
        device: Device = CPU,
    ) -> None:
        self._config, self.weights, self._rates, self._device = config, weights, rates, device
        self._by_muon = {name for name, w in weights.items() if muon and _in_block(name, w)}
        self._workers, self._groups = workers, self._divided(workers.size)
        self._repeated_update = device.repeated(self._update)
        self.state = {f"mean/{name}": device.zeros(w.shape) for name, w in weights.items()}
        self.state |= {
            f"square/{n}": device.zeros(w.shape)
            for n, w in weights.items()
            if n not in self._by_muon
        }

    def step(
        self, shares: Sequence[Mapping[str, Array]], number: int, rate_factor: float, decay: float
    ) -> None:
        """Step `number`, from 1. The gradient is the sum of `shares`."""
        # Weight decay works against learning the text by heart.
        sizes = [
            (rate_factor * self._rate(name, number), 1 - rate_factor * self._shrinkage(name, decay))
            for name in self.weights
        ]
        gradients = (share[name] for share in shares for name in self.weights)
        self._repeated_update(self._device.put(sizes), *gradients)

    def _update(self, sizes: Any, *gradients: Array) -> None:
        """`sizes` has, for each weight, its learning rate and the share of it that is kept."""
        places = {name: place for place, name in enumerate(self.weights)}

        def update(names: list[str]) -> None:
            parts = {name: gradients[places[name] :: len(places)] for name in names}
            directions = self._muon({n: x for n, x in parts.items() if n in self._by_muon})
            for name in names:
                weight, (rate, keep) = self.weights[name], sizes[places[name]]
                if (direction := directions.get(name)) is None:
                    averages = self.state[f"mean/{name}"], self.state[f"square/{name}"]
                    _adam_step(weight, *averages, rate, keep, *parts[name], betas=self._rates.betas)
                    continue
                tallness = max(direction.shape[1] / direction.shape[2], 1) ** 0.5
                _move(weight, direction.reshape(weight.shape), rate * tallness, keep)

        self._workers.one_each(update, self._groups)

    def _muon(self, parts: Mapping[str, Sequence[Array]]) -> dict[str, Array]:
        """Momentum, evened out so that rare directions count as much as common ones."""
        config, stacks = self._config, {}
        for name, gradients in parts.items():
            ahead = _look_ahead(self.state[f"mean/{name}"], *gradients)
            is_three = name.endswith("qkv.weight") and config.heads == config.kv_heads  # q, k, v
            count = 3 if is_three else 2 if name.endswith("up.weight") and config.gated else 1
            stacks[name] = ahead.reshape(count, -1, ahead.shape[1])
        return dict(zip(stacks, orthogonalized([*stacks.values()], self._device), strict=True))

    def _rate(self, name: str, number: int) -> float:
        if name in self._by_muon:
            return self._rates.blocks
        first, second = self._rates.betas  # both of Adam's averages start from zero
        correction: float = (1 - second**number) ** 0.5 / (1 - first**number)
        if self.weights[name].ndim == 1:
            return correction * self._rates.vectors
        if name.startswith("blocks."):
            return correction * self._rates.blocks
        is_output = name == "unembed.weight"
        return correction * (self._rates.output if is_output else self._rates.embedding)

    def _shrinkage(self, name: str, decay: float) -> float:
        """The output layer learns slowly, so it also forgets slowly."""
        if self.weights[name].ndim == 1:
            return 0.0
        return min(self._rates.blocks * decay, 1) * (0.4 if name == "unembed.weight" else 1)

    def _divided(self, parts: int) -> list[list[str]]:
        """The weights in groups that take about equally long."""
        work = {
            n: math.prod(w.shape) * (8 if n in self._by_muon else 1) + 5000
            for n, w in self.weights.items()
        }
        if not self._by_muon and sum(work.values()) < 800_000:
            parts = 1  # threads would spend longer passing Python's lock than working
        groups: list[list[str]] = [[] for _ in range(parts)]
        loads = [0] * parts
        for name in sorted(work, key=lambda name: -work[name]):
            groups[lightest := loads.index(min(loads))].append(name)
            loads[lightest] += work[name]
        return groups


@fused
def _adam_step(
    weight: Array,
    mean: Array,
    square: Array,
    rate: float,
    keep: float,
    *parts: Array,
    betas: tuple[float, float],
) -> None:
    """Each number moves by its recent mean gradient, divided by that gradient's usual size."""
    gradient = sum(parts[1:], parts[0])
    mean += (1 - betas[0]) * (gradient - mean)
    square += (1 - betas[1]) * (gradient * gradient - square)
    _move(weight, mean / (sqrt(square) + 1e-10), rate, keep)


@fused
def _look_ahead(mean: Array, *parts: Array) -> Array:
    """Add the gradient to the momentum, and return where that is heading (Nesterov)."""
    gradient = sum(parts[1:], parts[0])
    mean *= _MOMENTUM
    mean += gradient
    return gradient + _MOMENTUM * mean


@fused
def _move(weight: Array, direction: Array, rate: float, keep: float) -> None:
    weight *= keep
    weight -= rate * direction


def orthogonalized(stacks: Sequence[Array], device: Device = CPU) -> list[Array]:
    """Each stack of matrices, with their singular values all near 1 (Newton-Schulz iteration).

    Each round multiplies X by a polynomial of X·Xᵀ. That small square is all that must be
    carried along, so X itself is multiplied only once, at the end.
    """
    grams = [matmul(x.mT, x) if _is_tall(x) else matmul(x, x.mT) for x in stacks]
    factors: list[Array] = []
    for _, alike in groupby(grams, lambda gram: gram.shape[-1]):
        squares = list(alike)
        # Small ones go through together. So do all, where an operation is slow to start.
        step = max(_AT_ONCE // squares[0].shape[-1] ** 2 // 2, 1 if device is CPU else 64)
        for together in (squares[at : at + step] for at in range(0, len(squares), step)):
            ends = list(accumulate(map(len, together)))
            factor = _evening_factor(device.library.concatenate(together))
            factors += [factor[start:stop] for start, stop in pairwise([0, *ends])]
    pairs = zip(stacks, factors, strict=True)
    return [matmul(x, factor.mT) if _is_tall(x) else matmul(factor, x) for x, factor in pairs]


def _evening_factor(gram: Array) -> Array:
    flat, is_numpy = gram.reshape(len(gram), 1, -1), isinstance(gram, np.ndarray)
    squares = matmul(flat, flat.mT) if is_numpy else (flat * flat).sum(-1)[..., None]
    bound = sqrt(squares) + 1e-20
    gram /= bound
    identity, factor = beside(gram, np.eye(gram.shape[-1], dtype=np.float32)), None
    for number, (a, b, c) in enumerate(_POLYNOMIALS, 1):
        step = _combined(identity, gram, matmul(gram, gram), a, b, c)
        factor = step if factor is None else matmul(step, factor)
        if number < len(_POLYNOMIALS):
            gram = matmul(matmul(step, gram), step)
    scaled: Array = factor / sqrt(bound)
    return scaled


@fused
def _combined(identity: Array, gram: Array, square: Array, a: float, b: float, c: float) -> Array:
    return a * identity + b * gram + c * square


def _is_tall(matrices: Array) -> bool:
    return bool(matrices.shape[-2] > matrices.shape[-1])


def _in_block(name: str, weight: Array) -> bool:
    return name.startswith("blocks.") and weight.ndim == 2
