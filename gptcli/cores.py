"""How many cores this process may use, and how many of them other programs leave free.

BLAS and OpenMP wait for their threads by spinning. If one of those has to share its core, the
others spin until its turn comes, and the work is many times slower than on one thread.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

lazy import psutil

from gptcli import cgroups

_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)
_STATISTICS = Path("/proc/stat")
_WINDOW = 0.1  # seconds between looks; the system counts in hundredths
_TOLERATED = 0.4  # of a core, which a terminal or a desktop may take


def limit_threads(count: int) -> None:
    """Libraries read these variables once, so call this before NumPy is imported."""
    os.environ.update(dict.fromkeys(_POOLS, str(count)))
    _start_afresh()


def thread_count() -> int:
    """The most threads to use. Work is divided by this, so results never depend on the load."""
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    return min([len(own_cores()), *_quotas()])


def free_cores() -> int:
    """How many threads would each have a core to themselves right now. At least 1."""
    global _last_look, _free
    then, before = _last_look
    if (now := time.monotonic()) - then > _WINDOW:
        _last_look = now, (so_far := _seconds_of_others())
        taken = (so_far - before) / (now - then)
        _free = max(min(int(len(own_cores()) - taken + _TOLERATED), thread_count()), 1)
    return _free


def own_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def torchrun_rank() -> int | None:
    """This process's number among those that torchrun started, if it did."""
    return int(os.environ["RANK"]) if "TORCHELASTIC_RUN_ID" in os.environ else None


def after_fork(reset: Callable[[], object]) -> None:
    """A forked process has none of its parent's threads, but has all of their state."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


@cache
def _quotas() -> list[int]:
    return [max(round(cores), 1) for cores in cgroups.core_caps()]


def _seconds_of_others() -> float:
    """The time that other programs have had on our cores. One at low priority gives way."""
    if sys.platform == "linux" and _STATISTICS.exists():  # psutil would slow a quick look down
        names = {f"cpu{core}" for core in own_cores()}
        rows = [
            row for row in map(str.split, _STATISTICS.read_text().splitlines()) if row[0] in names
        ]
        busy = sum(int(user) + int(system) for _, user, _, system, *_ in rows) / 100
    else:
        times = psutil.cpu_times()
        busy = times.user + times.system
    return busy - time.process_time()


def _start_afresh() -> None:
    global _last_look, _free
    _last_look, _free = (time.monotonic(), _seconds_of_others()), thread_count()


_last_look: tuple[float, float]
_free: int
_start_afresh()
after_fork(_start_afresh)
