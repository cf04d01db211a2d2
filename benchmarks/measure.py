"""Timing whole processes, and calls inside this one."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
GPT = [sys.executable, "-m", "gptcli"]
# The first two slow NumPy down where a machine sets them. Users have none of the three.
_UNSET = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


class Refused(Exception):
    """gpt said that it cannot do this job, as when it would not fit in memory."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float  # peak resident memory
    last_line: str

    @property
    def json(self) -> Any:
        return json.loads(self.last_line)

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.megabytes:.0f} MB"


def timed(*command: object, runs: int = 1) -> Timing:
    """The median of several runs of a whole process."""
    return sorted((_once(list(map(str, command))) for _ in range(runs)), key=lambda t: t.seconds)[
        runs // 2
    ]


def script(name: str, *arguments: object, runs: int = 1) -> Timing:
    return timed(sys.executable, HERE / f"{name}.py", *arguments, runs=runs)


def in_turns(*jobs: list[object], rounds: int = 3) -> list[dict[str, float]]:
    """Each script's median figures. They take turns, so a slow minute falls on all alike."""

    def figures(run: Timing) -> dict[str, float]:
        return run.json | {"megabytes": run.megabytes}

    runs = [[figures(script(*job)) for job in jobs] for _ in range(rounds)]
    return [
        {key: statistics.median(each[key] for each in own) for key in own[0]}
        for own in zip(*runs, strict=True)
    ]


def _once(command: list[str]) -> Timing:
    environment = {name: value for name, value in os.environ.items() if name not in _UNSET}
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=out,
            stderr=errors,
            env=environment | {"HF_HUB_OFFLINE": "1"},
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, status
        if status:
            errors.seek(0)
            said = errors.read().decode()[-2000:]
            refused = "\nError: " in f"\n{said}" and "--help`" not in said  # that one is a typo
            print(f"{' '.join(command)[:300]}:\n{said}", file=sys.stderr)
            raise Refused if refused else SystemExit(1)
        out.seek(max(out.tell() - 100_000, 0))
        lines = out.read().decode(errors="replace").splitlines() or [""]
    return Timing(
        seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3 / 1.024), lines[-1]
    )


@contextmanager
def busy_cores(count: int) -> Iterator[None]:
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def median_seconds(call: Callable[[], object], runs: int = 3) -> float:
    """After one call to warm up."""
    durations = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        call()
        durations.append(time.perf_counter() - started)
    return statistics.median(durations[1:])


def serve(jobs: dict[str, Any]) -> None:
    """Run the function that the command line names, and print its result as JSON."""
    print(json.dumps(jobs[sys.argv[1]](*sys.argv[2:])))
