"""Predict the speed-up on more cores than this machine has: `python benchmarks/cores.py CORPUS`.

Each job is divided as it would be for that many cores, and its parts run one after another on one
thread. A timer samples whether that thread holds Python's lock. The prediction lets the parts run
side by side, and queue for the lock. It knows nothing of memory bandwidth or of the cost of waking
a thread, so it is an upper bound. Linux only.
"""

import contextlib
import ctypes
import os
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

CORES = int(os.environ.get("CORES", 8))
os.environ |= {"OMP_NUM_THREADS": str(CORES), "OPENBLAS_NUM_THREADS": "1"}

import numba  # noqa: E402

import gptcli  # noqa: E402
from gptcli.engine.cpu import kernels, threads  # noqa: E402
from gptcli.training import hardware  # noqa: E402

_libc = ctypes.CDLL(None)
_has_lock = ctypes.cast(ctypes.pythonapi.PyGILState_Check, ctypes.CFUNCTYPE(ctypes.c_int))
_count = ctypes.cast(_libc.sem_post, ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t))
_counters = ctypes.create_string_buffer(128)  # two semaphores: a signal handler may add to those
_FIRST = ctypes.addressof(_counters)


@numba.cfunc("void(intc)")
def _sample(_: int) -> None:
    _count(_FIRST + 64 * _has_lock())


def _samples() -> list[int]:
    """So far: without the lock, and with it."""
    values = ctypes.c_int(), ctypes.c_int()
    for place, value in enumerate(values):
        _libc.sem_getvalue(ctypes.c_size_t(_FIRST + 64 * place), ctypes.byref(value))
    return [value.value for value in values]


@dataclass
class Tally:
    started: float = field(default_factory=time.perf_counter)
    shared: float = 0  # seconds in parts that could run side by side
    critical: float = 0  # what those would take if no thread ever waited for the lock
    samples: list[int] = field(default_factory=lambda: [0, 0])

    def run(self, work: Callable[[Any], Any], jobs: Iterable[Any], size: int) -> Iterator[Any]:
        loads = [0.0] * size
        for job in jobs:
            before, started = _samples(), time.perf_counter()
            outcome = threads._team_context().run(work, job)
            self.shared += (seconds := time.perf_counter() - started)
            self.samples = [
                a + b - c for a, b, c in zip(self.samples, _samples(), before, strict=True)
            ]
            longest = max(loads)
            loads[loads.index(min(loads))] += seconds
            self.critical += max(loads) - longest
            yield outcome

    def report(self, name: str) -> None:
        total, locked = time.perf_counter() - self.started, self.samples[1] / sum(self.samples)
        waiting = 0.0  # mean value analysis of a closed queue: threads that are at the lock
        for count in range(1, max(round(self.shared / self.critical), 1) + 1):
            at_lock = locked * (1 + waiting)
            waiting = count * at_lock / (slowdown := at_lock + 1 - locked)
        serial = total - self.shared
        speed_up = total / (serial + self.critical * slowdown)
        shares = f"{serial / total:.1%} | {locked:.1%} | {self.shared / self.critical:.1f}"
        print(f"| {name} | {shares} | {speed_up:.1f}× |", flush=True)


tally = Tally()


def _in_turns(team: threads.Team, work: Callable[[Any], Any], jobs: Iterable[Any]) -> Iterator[Any]:
    return map(work, jobs) if threads.in_team.get() else tally.run(work, jobs, team.size)


def _kernel(*arguments: Any) -> None:
    """Its threads each take an equal share of the matrix, and none holds the lock."""
    started = time.perf_counter()
    kernels._multiply(*arguments)
    tally.shared += (seconds := time.perf_counter() - started)
    tally.critical += seconds / CORES
    tally.samples[0] += 1


def call(name: str, job: Callable[[], object]) -> None:
    global tally
    job()
    tally = Tally()
    job()
    tally.report(name)


def training(name: str, corpus: Path, first: int, last: int, **settings: Any) -> None:
    """The steps from `first` to `last`."""

    def progress(event: Any) -> None:
        global tally
        if event.step == first:
            tally = Tally()
        if event.step == last:
            tally.report(name)
            raise InterruptedError

    with contextlib.suppress(InterruptedError):
        gptcli.train(corpus, "model", overwrite=True, progress=progress, **settings)


def main(corpus: Path) -> None:
    text = corpus.read_text(encoding="utf-8")
    lines = [line[:200] for line in text.splitlines() if line.strip()]
    print(f"| Work | Serial | Lock held in the rest | Parts at once | On {CORES} cores |")
    print("|---" * 5 + "|")
    training("Training step, default plan", corpus, 3, 33)
    training("The same, `--time 60`", corpus, 3, 18, time=60)
    training("The same, 6 × 384", corpus, 2, 5, layers=6, width=384, context=256, batch=32)
    smollm2, minilm = gptcli.load("smollm2"), gptcli.load("minilm")
    write = partial(smollm2.generate_many, "Once", ignore_eos=True)
    call("Decode SmolLM2", partial(write, max_tokens=129))
    call("The same, 8 samples", partial(write, samples=8, max_tokens=32))
    call("Embed 1,000 lines, MiniLM", lambda: minilm.embed(lines[:1000]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    threads.Team.map = _in_turns
    threads.Team.one_each = lambda *arguments: list(_in_turns(*arguments))
    hardware.free_cores = lambda: CORES
    kernels._multiply_on_free_cores = _kernel
    for place in (0, 64):
        _libc.sem_init(ctypes.c_size_t(_FIRST + place), 0, 0)
    _libc.signal(signal.SIGALRM, ctypes.c_size_t(_sample.address))
    signal.setitimer(signal.ITIMER_REAL, 0.0007, 0.0007)
    path = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main(path)
    signal.setitimer(signal.ITIMER_REAL, 0)
