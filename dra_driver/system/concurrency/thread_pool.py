"""An executor whose threads end when there is no work."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from math import inf
from typing import Any, ParamSpec, TypeVar
from weakref import WeakSet

from dra_driver.system.concurrency.serial_executor import run_aside
from dra_driver.system.concurrency.waiting import wait_for

_P = ParamSpec("_P")
_T = TypeVar("_T")


class ThreadPool(Executor):
    """ThreadPoolExecutor keeps its threads for good: in the soak, the plugin then had 112 threads and 90 MiB."""

    def __init__(self, most_threads: int) -> None:
        self._most_threads = self._unused_threads = most_threads
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()
        _pools.add(self)

    def submit(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        outcome: Future[_T] = Future()
        with self._lock:
            if self._unused_threads:
                run_aside(self._work)
                self._unused_threads -= 1
            self._waiting.append((outcome, partial(work, *args, **kwargs)))
        return outcome

    def is_idle(self) -> bool:
        return self._unused_threads == self._most_threads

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
            self._unused_threads += 1
            return None


_pools = WeakSet[ThreadPool]()


def finish_all_work() -> None:
    """Call before the process ends, since it does not wait for these threads by itself."""
    wait_for(lambda: all(pool.is_idle() for pool in _pools), inf, every=0.01)
