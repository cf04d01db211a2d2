"""Activation patching: which part of a clean run, put into a corrupt one, restores the answer?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from gptcli.analysis.contrast import contrast, targets
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.engine.cpu.threads import team
from gptcli.engine.policy import job
from gptcli.errors import UsageError
from gptcli.generation.caches import gather
from gptcli.model.cache import Cache
from gptcli.model.taps import Taps, capture
from gptcli.model.transformer import forward
from gptcli.result import Result
from gptcli.text.tokens import shared_start

_BATCH_TOKENS = 512
MOST_TOKENS = 256  # from the first difference on: the work grows with their square


@dataclass(frozen=True)
class Patching(Result):
    by: Literal["position", "head"]
    clean_tokens: list[str]
    corrupt_tokens: list[str]
    target: str
    versus: str | None
    clean: float  # the logit difference of each run
    corrupt: float
    patched: Array  # [layer, position or head]

    @property
    def effects(self) -> Array:
        """0 is as in the corrupt run, and 1 as in the clean one."""
        return (self.patched - self.corrupt) / (self.clean - self.corrupt)


def patch(
    model: Checkpoint,
    clean: str,
    corrupt: str,
    target: str | int,
    versus: str | int | None,
    by: Literal["position", "head"] = "position",
) -> Patching:
    """By position: the stream entering a layer at one token. By head: its output at all tokens."""
    named = targets(model, clean, target, versus)
    good, bad = model.read(clean), model.read(corrupt)
    if len(good) != len(bad):
        raise UsageError(
            f"The texts must have the same number of tokens, and have {len(good)} and {len(bad)}. "
            "`gpt tokenize` shows them."
        )
    if good.ids == bad.ids:
        raise UsageError("The two texts have the same tokens, so there is nothing to patch.")
    # Before the first difference the runs are the same. That part is computed once, and cached.
    shared = shared_start(good.ids, bad.ids)
    if (length := len(good) - shared) > MOST_TOKENS:
        raise UsageError(
            f"{length:,} tokens follow the first difference, and the limit is {MOST_TOKENS}."
        )
    model, config = model.resident(), model.config
    start = Cache(config, 1, shared, model.transformer.device)
    if shared:
        forward(model.transformer, as_batch(good.ids[:shared]), cache=start)

    def run(
        rows: Sequence[list[int]], taps: Taps, restart: tuple[int, Array] | None = None
    ) -> Array:
        cache = gather([(start, 0, shared)] * len(rows), length)[0] if shared else None
        ids = np.array(rows)[:, shared:]
        return forward(model.transformer, ids, cache=cache, taps=taps, restart=restart)[:, -1]

    site = "attn.z" if by == "head" else "resid_pre"
    sites = [f"blocks.{layer}.{site}" for layer in range(config.layers)]
    outputs = [f"blocks.{layer}.resid_post" for layer in range(config.layers)]
    taps, kept = capture(sites + outputs)
    streams = run([good.ids, bad.ids], taps)
    wanted = contrast(model, named, streams[0])
    clean_value, corrupt_value = wanted.measure(model, streams).tolist()
    if abs(clean_value - corrupt_value) < 1e-5:
        raise UsageError("Both texts give the same logit difference, so no patch can restore it.")

    def run_patches(task: tuple[int, Array]) -> Array:
        """One row for each place, restarted at the layer that is patched."""
        layer, places = task
        rows, source = np.arange(len(places)), kept[sites[layer]][0]

        def swap(x: Array) -> Array:
            x = x.copy()
            if by == "head":
                x[rows, :, places] = source[:, places].swapaxes(0, 1)
            else:
                x[rows, places] = source[places]
            return x

        restart = (layer, kept[outputs[layer - 1]][1:].repeat(len(rows), 0)) if layer else None
        return wanted.measure(model, run([bad.ids] * len(rows), {sites[layer]: swap}, restart))

    count = config.heads if by == "head" else length
    batches = np.array_split(np.arange(count), min(-(-count * length // _BATCH_TOKENS), count))
    with job(config, config.layers * count * length // 2), team() as workers:
        jobs = [(layer, places) for layer in range(config.layers) for places in batches]
        patched = np.concatenate(list(workers.map(run_patches, jobs))).reshape(config.layers, count)
    if by == "position":
        patched = np.pad(patched, ((0, 0), (shared, 0)), constant_values=corrupt_value)
    return Patching(
        by,
        good.labels,
        bad.labels,
        wanted.target,
        wanted.versus,
        clean_value,
        corrupt_value,
        patched,
    )
