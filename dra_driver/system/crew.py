"""Threads that last only as long as there is work."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


class Crew(Executor):
    """Unlike ThreadPoolExecutor, it does not keep the threads of its busiest moment, and their memory, for ever."""

    def __init__(self, most_threads: int) -> None:
        self._vacancies = most_threads
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._lock = threading.Lock()

    def submit(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        outcome: Future[_T] = Future()
        with self._lock:
            if self._vacancies:
                threading.Thread(target=self._work, daemon=False).start()
                self._vacancies -= 1
            self._waiting.append((outcome, partial(work, *args, **kwargs)))
        return outcome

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
