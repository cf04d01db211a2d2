"""How large a model the text and the time deserve.

Work is counted in seconds of one reference core, which multiplies matrices at 90 GFLOP/s.
"""

import math

from gptcli.model.config import Config
from gptcli.model.parameters import flops_a_token

REFERENCE_FLOPS = 90e9
MOST_WORKERS = 8  # on a small model, more threads mostly wait for Python's lock

# (the least work that it pays at, layers, width, heads)
_LADDER = (
    (0, 1, 64, 2),
    (8, 2, 64, 2),
    (25, 2, 96, 4),
    (70, 3, 96, 4),
    (170, 3, 128, 4),
    (400, 4, 128, 4),
    (900, 4, 192, 6),
    (2500, 6, 192, 6),
    (10_000, 6, 256, 8),
    (35_000, 8, 320, 8),
    (90_000, 8, 384, 8),
    (300_000, 8, 512, 8),
    (1_000_000, 10, 640, 10),
    (3_000_000, 12, 768, 12),  # GPT-2's shape
    (20_000_000, 16, 1024, 16),
    (100_000_000, 20, 1280, 10),
    (400_000_000, 24, 1536, 12),
    (2_000_000_000, 28, 2048, 16),
)


def usual_work(corpus_bytes: int, lines: bool) -> float:
    """With no --time: a minute on two cores for a megabyte, and three at the most.

    A list says more in a byte, and even a short one may follow a rule that takes time to find.
    """
    megabytes = corpus_bytes / 1e6 * (4 if lines else 1)
    return min(max(95 * min(megabytes, math.sqrt(megabytes)), 20.0 if lines else 2.0), 320.0)


def shape_for(work: float, corpus_bytes: int) -> tuple[int, int, int]:
    """Layers, width and heads. A small text cannot fill a large model, however long it trains."""
    useful = min(work, max(corpus_bytes / 400, 8))
    return max(rung for rung in _LADDER if rung[0] <= useful)[1:]


def vocabulary_for(width: int, layers: int, corpus_bytes: int, lines: int) -> int:
    """Each token needs examples to learn from, and the output layer should not dwarf the blocks."""
    most = 8192 if width < 512 else min(32 * width, 49_152)
    size = min(17 * math.pow(corpus_bytes, 0.36), 640 + 6.5 * width * layers, most)
    if lines:  # single words, such as names, are best learned letter by letter
        size = min(size, 64 * (corpus_bytes / lines - 8))
    return max(round(size / 64) * 64, 257)


def work_a_token(config: Config, length: int, *, frozen: bool = False) -> float:
    """To train on one token in rows of this length.

    Backward costs twice what forward does, or the same if the matrices are frozen.
    """
    matrices, a_pair = flops_a_token(config)
    seen = min(length, length / 2 + 32)
    element_wise = 4400 * config.layers * config.width + 200 * config.vocab_size
    return (
        (3.3 - frozen) * matrices
        + seen * (5 * a_pair + 400 * config.layers * config.heads)
        + element_wise
    ) / REFERENCE_FLOPS
