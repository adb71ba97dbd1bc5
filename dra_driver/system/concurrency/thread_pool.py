"""An executor whose threads go back when there is no work."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from math import inf
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from dra_driver.system.concurrency.threads import run_aside
from dra_driver.system.concurrency.waiting import wait_for

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ThreadPool(Executor):
    """Unlike ThreadPoolExecutor, it does not keep the threads of its busiest moment, and their memory, for ever."""

    def __init__(self, most_threads: int) -> None:
        self._most_threads = self._vacancies = most_threads
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()
        _crews.add(self)

    def submit(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        outcome: Future[_T] = Future()
        with self._lock:
            if self._vacancies:
                run_aside(self._work)
                self._vacancies -= 1
            self._waiting.append((outcome, partial(work, *args, **kwargs)))
        return outcome

    def is_idle(self) -> bool:
        return self._vacancies == self._most_threads

    def _work(self) -> None:
        while job := self._next():
            outcome, work = job
            if outcome.set_running_or_notify_cancel():
                try:
                    outcome.set_result(work())
                except BaseException as error:
                    outcome.set_exception(error)

    def _next(self) -> tuple[Future[Any], Callable[[], Any]] | None:
        with self._lock:
            if self._waiting:
                return self._waiting.popleft()
            self._vacancies += 1
            return None


_crews = WeakSet[ThreadPool]()


def finish_all_work() -> None:
    """Before the process ends, which waits for none of these threads."""
    wait_for(lambda: all(crew.is_idle() for crew in _crews), inf, every=0.01)
