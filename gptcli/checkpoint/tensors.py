"""safetensors files. The library checks and writes them; reading maps them without a copy."""

import json
import math
import mmap
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from gptcli.arrays import Array
from gptcli.checkpoint.folder import Folder
from gptcli.errors import GptError

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
FLOAT_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}


class Stored(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def size(self) -> int: ...
    def array(self) -> Array: ...


@dataclass(frozen=True)
class Tensor:
    """Where a tensor is. Nothing is read until its numbers are used."""

    shape: tuple[int, ...]
    dtype: str  # as safetensors spells it
    file: mmap.mmap
    start: int
    size: int  # in bytes

    def array(self) -> Array:
        dtype = _numpy_type(self.dtype)
        flat = np.frombuffer(self.file, dtype, self.size // dtype.itemsize, self.start)
        if self.size > 2**16 and hasattr(mmap, "MADV_DONTNEED"):
            # Once the array is dropped, its pages stop counting as this process's memory.
            slack = self.start % mmap.PAGESIZE
            pages = (mmap.MADV_DONTNEED, self.start - slack, self.size + slack)
            weakref.finalize(flat, self.file.madvise, *pages).atexit = False
        return flat.reshape(self.shape)


def stacked(parts: Sequence[Stored]) -> Array:
    """One above another. Tensors that lie so in their file are mapped together, and not copied."""
    mapped = [part for part in parts if isinstance(part, Tensor)]
    if len(mapped) == len(parts) and all(
        (a.file, a.dtype, a.start + a.size) == (b.file, b.dtype, b.start)
        for a, b in pairwise(mapped)
    ):
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        return replace(mapped[0], shape=shape, size=sum(part.size for part in parts)).array()
    arrays = [part.array() for part in parts]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def open_tensors(path: Path) -> dict[str, Tensor]:
    try:
        # The library proves that the header and the tensors fill the file exactly.
        with safe_open(path, "numpy"), path.open("rb") as stream:
            file = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    except SafetensorError as error:
        raise GptError(f"{path} is damaged or cut short ({error}). Get it again.") from None
    data = 8 + int.from_bytes(file[:8], "little")
    header = json.loads(file[8:data])
    header.pop("__metadata__", None)
    return {
        name: Tensor(tuple(entry["shape"]), entry["dtype"], file, data + start, end - start)
        for name, entry in header.items()
        for start, end in [entry["data_offsets"]]
    }


def write_tensors(path: Path, arrays: Mapping[str, Array]) -> None:
    # The library would scramble an array that is not contiguous.
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    try:
        save_file(contiguous, path, metadata={"format": "pt"})
    except SafetensorError as error:  # a full disk arrives like this
        raise OSError(str(error)) from None


def stream_tensors(
    path: Path, shapes: Mapping[str, tuple[int, ...]], arrays: Iterable[Array]
) -> None:
    """In float32, one at a time. The library wants them all at once, and a model may not fit."""
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    end = 0
    for name, shape in shapes.items():
        offsets = [end, end := end + 4 * math.prod(shape)]
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for array in arrays:
            file.write(np.ascontiguousarray(array, "<f4").data)


def open_checkpoint(folder: Folder) -> Mapping[str, Stored]:
    """The tensors of a model, from its one file or from all its shards."""
    if not folder.has(WEIGHTS) and folder.has(INDEX):
        shards = [open_tensors(folder.checked(name)) for name in shard_names(folder)]
        tensors = {name: tensor for shard in shards for name, tensor in shard.items()}
        if len(tensors) < sum(map(len, shards)):
            raise GptError(f"The shards in {folder.path} hold the same tensor twice.")
        return tensors
    if not folder.has(WEIGHTS):
        refuse_pickle(str(folder.path), [file.name for file in folder.path.iterdir()])
    return open_tensors(folder.checked(WEIGHTS))


def shard_names(folder: Folder) -> list[str]:
    weight_map = folder.json(INDEX).get("weight_map")
    if not isinstance(weight_map, dict) or not weight_map:
        raise GptError(f"{folder.file(INDEX)} is damaged: it has no weight_map.")
    for name in weight_map.values():
        if not isinstance(name, str) or {*name} & {*"/\\:\0"} or not name.endswith(".safetensors"):
            raise GptError(
                f"{INDEX} names {name!r}, which is not a safetensors file in its folder."
            )
    return sorted(set(weight_map.values()))


def refuse_pickle(model: str, file_names: list[str]) -> None:
    if any(name.endswith((".bin", ".pt", ".pth", ".ckpt")) for name in file_names):
        raise GptError(
            f"{model} has only pickled PyTorch weights, which can run code and are never opened. "
            f"Use a copy that has {WEIGHTS}."
        )


def _numpy_type(name: str) -> np.dtype[Any]:
    if name not in FLOAT_TYPES:
        raise GptError(f"Tensors of type {name} are not supported.")
    if name == "BF16":
        import ml_dtypes  # noqa: F401 - teaches NumPy this type
    return np.dtype(FLOAT_TYPES[name])
