"""Calls that may never return, and cannot be interrupted."""

import contextvars
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

_T = TypeVar("_T")


class StuckError(Exception):
    """A call is overdue. It may still take effect."""


class Lane:
    """Runs one call at a time. While one is overdue the rest fail at once, so a hang costs one thread and one wait."""

    def __init__(self, seconds: float, guard: Callable[[], AbstractContextManager[None]] = nullcontext) -> None:
        """`guard` is held for as long as a call really lasts."""
        self._seconds = seconds
        self._guard = guard
        self._changed = threading.Condition()
        self._due: float | None = None

    def run(self, call: Callable[[], _T]) -> _T:
        with self._changed:
            while self._due is not None:
                if (left := self._due - time.monotonic()) <= 0:
                    raise StuckError
                self._changed.wait(left)
            outcome: Future[_T] = Future()
            context = contextvars.copy_context()
            threading.Thread(target=context.run, args=[self._carry_out, call, outcome], daemon=True).start()
            self._due = time.monotonic() + self._seconds
        if not wait([outcome], self._seconds).done:
            outcome.cancel()  # unless it has begun
            raise StuckError
        return outcome.result()

    def _carry_out(self, call: Callable[[], _T], outcome: Future[_T]) -> None:
        try:
            with self._guard():
                if outcome.set_running_or_notify_cancel():
                    outcome.set_result(call())
        except Exception as error:
            if not outcome.done():
                outcome.set_exception(error)
        finally:
            with self._changed:
                self._due = None
                self._changed.notify_all()
