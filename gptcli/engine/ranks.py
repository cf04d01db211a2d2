"""The processes that train one model together. Without torchrun there is one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from gptcli.cores import torchrun_rank
from gptcli.engine.devices import Device, open_device
lazy from gptcli.engine.torch.ranks import torchrun_ranks


class Ranks:
    number, count = 0, 1

    def __init__(self, device: Device) -> None:
        self.device = device

    def shared[Message](self, message: Message) -> Message:
        """The first rank's message. What the others pass is ignored."""
        return message

    def shared_arrays(self, arrays: Mapping[str, Any]) -> Mapping[str, Any]:
        """The same for arrays, which arrive on each rank's device."""
        return arrays

    def summed(self, loss: float, gradients: Any) -> float:
        """Every rank's loss added up. Their gradients are added up in place."""
        return loss


@contextmanager
def joined_ranks(device: str | None) -> Iterator[Ranks]:
    if torchrun_rank() is None:
        yield Ranks(open_device(device))
        return
    with torchrun_ranks(device) as ranks:
        yield ranks
