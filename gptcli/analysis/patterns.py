"""A text's attention patterns, some rows at a time: whole, they grow with its length squared."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise

import numpy as np

from gptcli.arrays import Array, Ids
from gptcli.checkpoint.loading import Checkpoint, as_batch, types_of
from gptcli.limits import require_memory
from gptcli.model.cache import Cache
from gptcli.model.taps import Look
from gptcli.model.transformer import forward
from gptcli.text.tokens import Tokens

_AT_ONCE = 2**26  # numbers


def look_at_patterns(
    model: Checkpoint,
    tokens: Tokens,
    layers: Sequence[int],
    look: Callable[[int, int, Array], None],
    starts: Ids | None = None,
) -> None:
    """Calls look(layer, first query, pattern [head, query, key]), with no keys past the queries.

    The queries are cut only at `starts`. An encoder's come all at once.
    """
    config, count, ids = model.config, len(tokens), as_batch(tokens.ids)
    rows = max(_AT_ONCE // (config.heads * count), 1) if config.causal else count
    starts = np.arange(count) if starts is None else starts
    cuts = [0, *starts[1:][np.diff(starts // rows) > 0].tolist(), count]
    size = 6 * config.heads * max(np.diff(cuts)) * count
    require_memory(size, "One layer's attention", "Shorten the text.")
    cache = Cache(config, 1, count, model.transformer.device) if len(cuts) > 2 else None

    def unbatched(layer: int, first: int, pattern: Array) -> None:
        look(layer, first, pattern[0])

    for first, stop in pairwise(cuts):
        forward(
            model.transformer,
            ids[:, first:stop],
            cache=cache,
            token_types=types_of(tokens),
            taps={f"blocks.{n}.attn.pattern": Look(partial(unbatched, n, first)) for n in layers},
            depth=max(layers) + 1,
        )
