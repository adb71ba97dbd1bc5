"""Making calls that may never return and cannot be interrupted, such as those into NVML."""

import contextvars
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from queue import Empty, SimpleQueue
from typing import TypeVar

_T = TypeVar("_T")
_MOST_SPARE = 12  # idle threads are kept, since starting one takes longer than most calls do
_spare: list[SimpleQueue[Callable[[], object]]] = []


class StuckError(Exception):
    """A call is overdue. It may still take effect."""


class SerialExecutor:
    """Runs one call at a time. While one is overdue the rest fail at once, so a hang costs one thread and one wait."""

    def __init__(self, seconds: float, guard: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """`guard` is held for as long as a call really lasts."""
        self._seconds = seconds
        self._guard = guard
        self._changed = threading.Condition(threading.Lock())
        self._due: float | None = None

    @property
    def overdue_seconds(self) -> float:
        """0 unless a call is overdue."""
        due = self._due
        return 0 if due is None else max(0, time.monotonic() - due)

    def run(self, call: Callable[[], _T]) -> _T:
        outcome: SimpleQueue[tuple[_T] | Exception] = SimpleQueue()
        with self._changed:
            while self._due is not None:
                left = self._due - time.monotonic()
                if left <= 0:
                    raise StuckError
                self._changed.wait(left)
            due = time.monotonic() + self._seconds
            run_aside(partial(contextvars.copy_context().run, self._call, call, due, outcome.put))
            self._due = due
        try:
            result = outcome.get(timeout=self._seconds)
        except Empty:
            raise StuckError from None
        if isinstance(result, Exception):
            raise result
        return result[0]

    def _call(self, call: Callable[[], _T], due: float, tell: Callable[[tuple[_T] | Exception], None]) -> None:
        """One that has been given up on while it waited for the guard is not begun."""
        result: tuple[_T] | Exception = StuckError()
        try:
            with self._guard():
                if time.monotonic() < due:
                    result = (call(),)
        except Exception as error:
            result = error
        finally:
            with self._changed:
                self._due = None
                self._changed.notify_all()
            tell(result)


def run_aside(work: Callable[[], object]) -> None:
    """At once, in an empty context, and on a thread that does not keep the process from ending."""
    try:
        inbox = _spare.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_serve, args=[inbox], daemon=True).start()
    inbox.put(work)


def _serve(inbox: SimpleQueue[Callable[[], object]]) -> None:
    while True:
        contextvars.Context().run(inbox.get())
        if len(_spare) >= _MOST_SPARE:
            return
        _spare.append(inbox)
