"""The quantity that `why` and `patch` explain: one token's logit, or its lead over another's."""

from dataclasses import dataclass

from gptcli.checkpoint.loading import Model
from gptcli.errors import UsageError
from gptcli.model.arrays import Array
from gptcli.model.matmul import widened
from gptcli.model.transformer import final_norm, output_table


@dataclass(frozen=True)
class Contrast:
    target: str
    versus: str | None
    direction: Array  # [width]: the target's row of the output layer, minus the other's

    def measure(self, model: Model, stream: Array) -> Array:
        """[..., width] → [...]. Only the two rows are used, not the whole vocabulary."""
        return final_norm(model.transformer, stream) @ self.direction


def contrast(model: Model, target: str, versus: str | None) -> Contrast:
    model.require_decoder()
    ids = [model.token_id(token) for token in (target, versus) if token is not None]
    labels = model.tokenizer.labels(ids)
    if len(set(ids)) < len(ids):
        raise UsageError(f"--target and --versus are the same token, {labels[0]!r}.")
    rows = widened(output_table(model.transformer)[ids])
    if versus is None:
        return Contrast(labels[0], None, rows[0])
    return Contrast(labels[0], labels[1], rows[0] - rows[1])
