"""Running attention's formula on a few queries at a time.

That skips the scores that the mask hides, keeps the work in the processor's cache, and makes
memory grow with the text's length and not with its square.
"""

from dataclasses import dataclass
from functools import cache, lru_cache, partial, wraps
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gptcli.arrays import Array, example
from gptcli.engine.autograd import Op, Tracked, all_at_once, gradients, track, value_of
from gptcli.engine.cpu.fusion import compiled
from gptcli.engine.cpu.threads import each
from gptcli.engine.ops import upper_triangle
from gptcli.engine.stand_in import Function

MASKED = -1e30  # a score that softmax turns into 0; -inf would make NaN of a row of padding
_TILE = 64
_MANY_SCORES = 60_000_000  # enough to repay sharing the tiles among the cores


@dataclass(frozen=True)
class Observer:
    """A tap that changes nothing, on an array [..., query, key] that is 0 where it is masked."""

    name: str
    look: Function

    def __call__(self, name: str, x: Array) -> Array:
        if name == self.name:
            self.look(x)
        return x


@lru_cache(maxsize=64)
def band(rows: int, columns: int, width: int) -> Array:
    """0 on the `width` diagonals up to the one that ends in the last corner, and MASKED elsewhere.

    As in `upper_triangle`, each row is a view into one line of numbers.
    """
    line = np.repeat(np.array([MASKED, 0, MASKED], np.float32), [columns - width, width, rows - 1])
    return sliding_window_view(line, columns)[::-1]


def tiled(formula: Op) -> Op:
    """For formula(q, k, v, mask, scale, tap, *, cap). Heads that share keys each get their own.

    A tap that may change what it sees gets whole arrays, and the formula then runs just as it is
    written. So it does if a trial shows that tiles would change its result.
    """

    @cache
    def can_be_tiled(cap: float) -> bool:
        q, k, v = (example(2, 2, 5, 4, seed=n) for n in range(3))
        capped = partial(formula, cap=cap)
        return all(
            np.allclose(
                _in_tiles(capped, q, k, v, mask, 0.3, 2), capped(q, k, v, mask, 0.3), 1e-3, 1e-4
            )
            for mask in (upper_triangle(5, 5, MASKED), band(5, 5, 2))
        )

    @wraps(formula)
    def run(
        q: Array,
        k: Array,
        v: Array,
        mask: Array,
        scale: float,
        tap: Function | None = None,
        *,
        cap: float = 0,
    ) -> Any:
        batch, heads, queries, _ = q.shape
        capped = partial(formula, cap=cap)
        is_tracked = any(isinstance(x, Tracked) for x in (q, k, v))
        only_looks = isinstance(tap, Observer) and queries > _TILE and not is_tracked
        if (tap and not only_looks) or (queries > _TILE and not can_be_tiled(cap)):
            own = np.arange(heads) // (heads // k.shape[1])
            k, v = (x if x.shape[1] == heads else x[:, own] for x in (k, v))
            with compiled(False):
                return capped(q, k, v, mask, scale, tap)
        if is_grouped := k.shape[1] < heads:  # broadcasting gives the group its keys
            q = q.reshape(batch, k.shape[1], -1, queries, q.shape[-1])
            k, v = (x.reshape(batch, -1, 1, *x.shape[2:]) for x in (k, v))
            mask = mask[:, None] if mask.ndim == 4 else mask
        if isinstance(tap, Observer):
            seen = np.zeros((*q.shape[:-1], k.shape[-2]), q.dtype)
            with compiled(False):
                z = _in_tiles(capped, q, k, v, mask, scale, _TILE, (tap.name, seen))
            tap.look(seen.reshape(batch, heads, queries, -1))
        elif queries > _TILE:
            z = _in_tiles(capped, q, k, v, mask, scale, _TILE)
        else:
            z = capped(q, k, v, mask, scale)
        return z.reshape(batch, heads, queries, -1) if is_grouped else z

    return cast(Op, run)


def _in_tiles(
    formula: Function,
    q: Array,
    k: Array,
    v: Array,
    mask: Array,
    scale: float,
    size: int,
    observed: tuple[str, Array] | None = None,
) -> Array:
    queries, keys = q.shape[-2], k.shape[-2]
    tracked = {n: cast(Tracked, x).node for n, x in enumerate((q, k, v)) if isinstance(x, Tracked)}
    wholes = [value_of(x) for x in (q, k, v)]
    z = np.empty_like(wholes[0])  # in the same order in memory, so joining heads needs no copy

    def tile(start: int) -> tuple[list[slice], list[Array], Array] | None:
        rows = slice(start, start + size)
        own, last = mask[..., rows, :] if mask.shape[-2] > 1 else mask, keys - queries + rows.stop
        stop = last if last < keys and own[..., last:].max() <= MASKED else keys
        seen = slice(_first_seen(own[..., :stop]), stop)
        cuts = [rows, seen, seen]
        parts = [whole[..., cut, :] for whole, cut in zip(wholes, cuts, strict=True)]
        parts = [track(x) if place in tracked else x for place, x in enumerate(parts)]
        tap = observed and Observer(observed[0], partial(np.copyto, observed[1][..., rows, seen]))
        z[..., rows, :] = value_of(mixed := formula(*parts, own[..., seen], scale, tap))
        return (cuts, parts, mixed) if tracked else None

    is_large = z.size // z.shape[-1] * keys > _MANY_SCORES
    tiles = each(tile, range(0, queries, size), in_parallel=is_large)

    def backward(dz: Array) -> list[Array]:
        totals: dict[int, Array] = {0: np.empty_like(wholes[0])}
        for cuts, parts, mixed in filter(None, reversed(tiles)):
            found = gradients(mixed, dz[..., cuts[0], :], [parts[place] for place in tracked])
            for place, part in zip(tracked, found, strict=True):
                if place == 0:  # each query is in one tile
                    totals[0][..., cuts[0], :] = part
                elif place in totals:
                    totals[place][..., cuts[place], :] += part
                elif part.shape == wholes[place].shape:  # without a window, the last tile's does
                    totals[place] = np.require(part, requirements=["O", "W"])
                else:
                    totals[place] = np.zeros_like(wholes[place])
                    totals[place][..., cuts[place], :] = part
        return [totals[place] for place in tracked]

    return cast(Array, Tracked(z, all_at_once([*tracked.values()], backward))) if tracked else z


def _first_seen(mask: Array) -> int:
    """The first key that any of these queries sees. A sliding window leaves the others behind."""
    if mask[..., 0].max() > MASKED:
        return 0
    return int((mask.max(axis=tuple(range(mask.ndim - 1))) > MASKED).argmax())
