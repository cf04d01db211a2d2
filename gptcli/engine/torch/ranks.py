"""The processes that torchrun starts, each with a device of its own."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

from gptcli.engine.devices import device_name
from gptcli.engine.ranks import Ranks
from gptcli.engine.torch.device import TorchDevice
from gptcli.errors import GptError, UsageError

_PATIENCE = timedelta(days=1)  # while the first rank reads or saves. One that dies is seen at once.


@contextmanager
def torchrun_ranks(asked: str | None) -> Iterator[Ranks]:
    name = device_name(asked) or ("cuda" if torch.cuda.is_available() else "torch-cpu")
    if name in ("cpu", "mps"):
        raise UsageError(f"Under torchrun, --device must be cuda or torch-cpu, not {name}.")
    device = TorchDevice(f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" else name)
    if device.is_gpu and os.environ.get("OMP_NUM_THREADS") == "1":
        del os.environ["OMP_NUM_THREADS"]  # torchrun's default; one rank tokenizes for them all
    with _connection():
        distributed.init_process_group("gloo", timeout=_PATIENCE)
    try:
        yield _TorchRanks(device, has_own_gpu=name == "cuda")
    finally:
        distributed.destroy_process_group()


class _TorchRanks(Ranks):
    """Messages go through gloo. Arrays go straight from one GPU to another, through NCCL."""

    def __init__(self, device: TorchDevice, *, has_own_gpu: bool) -> None:
        self.device, self._place = device, device.place
        self.number, self.count = distributed.get_rank(), distributed.get_world_size()
        self._gpus = distributed.new_group(backend="nccl") if has_own_gpu else None

    def shared[Message](self, message: Message) -> Message:
        with _connection():
            distributed.broadcast_object_list(box := [message])
        return box[0]

    def shared_arrays(self, arrays: Mapping[str, Tensor]) -> Mapping[str, Tensor]:
        kinds = self.shared({name: (x.shape, x.dtype) for name, x in arrays.items()})
        if self.number:
            arrays = {n: torch.empty(s, dtype=t, device=self._place) for n, (s, t) in kinds.items()}
        with _connection():
            for name in kinds:
                distributed.broadcast(arrays[name], 0, self._gpus)
        return arrays

    def summed(self, loss: float, gradients: Tensor) -> float:
        """The loss goes first: gloo notices a rank that is gone, where NCCL would wait."""
        with _connection():
            distributed.all_reduce(total := torch.tensor(loss, dtype=torch.float64))
            distributed.all_reduce(gradients, group=self._gpus)
        return float(total)


@contextmanager
def _connection() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise GptError(
            "Another process of this run has ended, or cannot be reached. --resume carries on from "
            f"the last checkpoint, with any number of processes. ({str(error).splitlines()[0]})"
        ) from None
