"""Memory: refusing work that cannot fit before it starts. See docs/limits.md."""

import sys
from typing import Any
lazy import ctypes

lazy import psutil

from gptcli import cgroups
from gptcli.errors import GptError

_ALWAYS_FITS = 128 * 2**20


def memory_limit() -> int:
    """The machine's memory in bytes, or less where a container or `ulimit -v` caps it."""
    limits = [psutil.virtual_memory().total]
    if sys.platform == "linux":
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_AS)[0])
        limits += cgroups.memory_caps()
    return min(limit for limit in limits if limit > 0)


def require_memory(size: float, job: str, advice: str) -> None:
    if size > _ALWAYS_FITS and size > (limit := memory_limit()):
        raise GptError(
            f"{job} needs about {format_bytes(size)} of memory, "
            f"and there is {format_bytes(limit)}. {advice}"
        )


def keep_freed_memory() -> None:
    """Stop glibc from handing each freed array back to the system, only to ask for it again."""
    if libc := _glibc():
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        libc.mallopt(trim_threshold, 2**28)
        libc.mallopt(top_pad, 2**26)
        libc.mallopt(mmap_threshold, 2**25)


def release_freed_memory() -> None:
    """Before work of another kind, which could not reuse it."""
    if libc := _glibc():
        libc.malloc_trim(0)


def _glibc() -> Any:
    return sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim") and libc


def format_bytes(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("KB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size:.0f} bytes"
