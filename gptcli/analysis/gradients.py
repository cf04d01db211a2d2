"""How would a logit change if an activation did?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gptcli.analysis.activations import Activations, require_room, tracking
from gptcli.analysis.contrast import Contrast, contrast, targets
from gptcli.arrays import Array
from gptcli.checkpoint.loading import Checkpoint, as_batch
from gptcli.engine.autograd import gradients, value_of
from gptcli.engine.ops import finite
from gptcli.engine.policy import job
from gptcli.limits import require_memory
from gptcli.model.taps import Taps, chain
from gptcli.model.transformer import final_norm, forward, unembed
from gptcli.running.gradients import backward_bytes


@dataclass(frozen=True)
class LogitGradients:
    contrast: Contrast
    logit: float  # the target's after the last token, less the other's
    activations: dict[str, Array]  # each without its batch axis
    gradients: Activations


def logit_gradients(
    model: Checkpoint,
    text: str,
    target: str | int,
    versus: str | int | None,
    names: Sequence[str],
    taps: Taps | None = None,
) -> LogitGradients:
    """No weight's gradient is computed, nor anything before the first of these activations."""
    named, ids, transformer = (
        targets(model, text, target, versus),
        model.read(text).ids,
        model.transformer,
    )
    require_memory(backward_bytes(model.config, len(ids)), "The backward pass", "Shorten the text.")
    require_room(model, [*names, *names], len(ids))
    watching, tracked = tracking(names)
    taps = chain(taps or {}, watching)
    with job(model.config, 2 * len(ids)):
        stream = forward(transformer, as_batch(ids), taps=taps)
        wanted = contrast(model, named, finite(value_of(stream))[0, -1])
        # Unless the logits themselves are tapped, two rows of the output layer are enough.
        if "logits" in taps:
            output = unembed(transformer, stream, taps)
            seed = np.zeros(output.shape, np.float32)
            seed[0, -1, wanted.ids] = [1, -1][: len(wanted.ids)]
        else:
            output = final_norm(transformer, stream, taps)
            seed = np.zeros(output.shape, np.float32)
            seed[0, -1] = wanted.direction
        found = gradients(output, seed, [tracked[name] for name in names])
    return LogitGradients(
        wanted,
        float(value_of(output)[0, -1] @ seed[0, -1]),
        {name: value_of(tracked[name])[0] for name in names},
        Activations({name: np.array(x[0]) for name, x in zip(names, found, strict=True)}),
    )
