"""How work is shared among threads."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from typing import Any

lazy from threadpoolctl import ThreadpoolController

from gptcli.cores import after_fork, free_cores, own_cores, thread_count

in_team = ContextVar("in_team", default=False)  # if so, the other cores are busy
helpers: ContextVar[Team | None] = ContextVar("helpers", default=None)  # see Team.lent


class Team:
    """Threads that each take whole jobs.

    BLAS alone spreads only the matrix products over the cores. With BLAS held to one thread
    and a job on each core, the element-wise work between the products is spread too.
    """

    def __init__(self, size: int, pool: ThreadPoolExecutor | None) -> None:
        self.size = size
        self._pool = pool

    def map[Job, Outcome](
        self, work: Callable[[Job], Outcome], jobs: Iterable[Job]
    ) -> Iterator[Outcome]:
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

    @contextmanager
    def lent(self) -> Iterator[None]:
        """For one large job. Unlike BLAS's own threads, these give the same bits under any load."""
        token = helpers.set(self)
        try:
            yield
        finally:
            helpers.reset(token)

    def one_each[Job, Outcome](
        self, work: Callable[[Job], Outcome], jobs: Sequence[Job]
    ) -> list[Outcome]:
        """For short jobs, one for each thread. The caller does the first, which saves a wake-up."""
        if self._pool is None or free_cores() == 1:  # then threads would only wait for each other
            return [_team_context().run(work, job) for job in jobs]
        others = [self._pool.submit(_team_context().run, work, job) for job in jobs[1:]]
        return [_team_context().run(work, jobs[0]), *(other.result() for other in others)]


def _team_context() -> Context:
    (context := copy_context()).run(in_team.set, True)
    context.run(helpers.set, None)
    return context


@contextmanager
def team(at_most: int | None = None, *, small: bool = False) -> Iterator[Team]:
    """A thread for each core. A team of one is the calling thread, and BLAS then keeps its own
    threads, unless the products are too `small` to share."""
    size = min(thread_count(), at_most or thread_count())
    if size == 1 and not small:
        yield Team(1, None)
        return
    with blas_threads(1), ThreadPoolExecutor(size) as pool:
        yield Team(size, pool if size > 1 else None)


def each[Job, Outcome](
    work: Callable[[Job], Outcome], jobs: Sequence[Job], *, in_parallel: bool
) -> list[Outcome]:
    """The outcomes in order. Inside a team there is no core to spare, so the jobs take turns."""
    if not in_parallel or in_team.get():
        return list(map(work, jobs))
    with team(at_most=len(jobs)) as workers:
        return list(workers.map(work, jobs))


def blas_on_free_cores() -> AbstractContextManager[None]:
    is_idle = (free := free_cores()) >= len(own_cores())
    return nullcontext() if is_idle or in_team.get() else blas_threads(free)


@contextmanager
def blas_threads(most: int) -> Iterator[None]:
    """BLAS has one setting for the whole process, so the lowest that any thread asks for holds."""
    _blas().change(lambda limits: limits.append(most))
    try:
        yield
    finally:
        _blas().change(lambda limits: limits.remove(most))


class _Blas:
    def __init__(self) -> None:
        self._libraries: list[Any] = ThreadpoolController().select(user_api="blas").lib_controllers
        self._limits: list[int] = []
        self._usual: list[int] = []
        self._lock = threading.Lock()
        after_fork(lambda: setattr(self, "_lock", threading.Lock()))

    def change(self, edit: Callable[[list[int]], None]) -> None:
        with self._lock:
            if not self._limits:
                self._usual = [library.num_threads for library in self._libraries]
            edit(self._limits)
            for library, usual in zip(self._libraries, self._usual, strict=True):
                library.set_num_threads(min([usual, *self._limits]))


_made: list[_Blas] = []


def _blas() -> _Blas:
    if not _made:
        _made.append(_Blas())  # if two threads get here at once, both go on to use the first
    return _made[0]
