"""How the cores are shared out."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import Context, ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")

in_team = ContextVar("in_team", default=False)  # if so, the other cores are busy

_POOLS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
)


def limit_threads(count: int) -> None:
    """Libraries read these variables once, so call this before NumPy is imported."""
    os.environ.update(dict.fromkeys(_POOLS, str(count)))


def thread_count() -> int:
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdigit() and int(chosen):
        return int(chosen)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Team:
    """Threads that each take whole jobs.

    BLAS alone spreads only the matrix products over the cores. With BLAS held to one thread
    and a job on each core, the element-wise work between the products is spread too.
    """

    def __init__(self, size: int, pool: ThreadPoolExecutor | None) -> None:
        self.size = size
        self._pool = pool

    def map(self, work: Callable[[Job], Outcome], jobs: Iterable[Job]) -> Iterator[Outcome]:
        """Outcomes in order. Jobs are drawn as they are needed, so memory stays flat."""
        if self._pool is None:
            yield from map(work, jobs)
            return
        running: deque[Future[Outcome]] = deque()
        for job in jobs:
            running.append(self._pool.submit(_team_context().run, work, job))
            if len(running) > 4 * self.size:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def one_each(self, work: Callable[[Job], Outcome], jobs: Sequence[Job]) -> list[Outcome]:
        """For short jobs, one for each thread. The caller does the first, which saves a wake-up."""
        if self._pool is None:
            return list(map(work, jobs))
        others = [self._pool.submit(_team_context().run, work, job) for job in jobs[1:]]
        return [_team_context().run(work, jobs[0]), *(other.result() for other in others)]


def _team_context() -> Context:
    (context := copy_context()).run(in_team.set, True)
    return context


@contextmanager
def team(at_most: int | None = None, *, small: bool = False) -> Iterator[Team]:
    """A thread for each core. A team of one is the calling thread, and BLAS then keeps its own
    threads, unless the products are too `small` to share."""
    size = min(thread_count(), at_most or thread_count())
    if size == 1 and not small:
        yield Team(1, None)
        return
    with one_blas_thread(), ThreadPoolExecutor(size) as pool:
        yield Team(size, pool if size > 1 else None)


def each(
    work: Callable[[Job], Outcome], jobs: Sequence[Job], *, in_parallel: bool
) -> list[Outcome]:
    """The outcomes in order. Inside a team there is no core to spare, so the jobs take turns."""
    if not in_parallel or in_team.get():
        return list(map(work, jobs))
    with team(at_most=len(jobs)) as workers:
        return list(workers.map(work, jobs))


def one_blas_thread() -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _blas().limit(limits=1)
    return limit


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
