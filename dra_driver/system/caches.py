"""Caching a result for as long as its arguments, or the directories that it was found in, stay the same."""

import os
import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, Generic, ParamSpec, TypeVar

_T = TypeVar("_T")
_Stamp = tuple[int, int, int] | None

Note = Callable[[str], object]

_TICK_NS = 20_000_000  # a second change within one tick of the kernel's clock leaves the same time
_P = ParamSpec("_P")


class Memo:
    """Unlike functools.cache it hashes no argument, and keeps one result for each function and subject."""

    def __init__(self) -> None:
        self._last: dict[Hashable, tuple[object, Any]] = {}

    def of(self, subject: Hashable, function: Callable[_P, _T], *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """`function` must be pure, and neither its arguments nor its result may be changed later."""
        given = (args, kwargs)
        last = self._last.get((subject, function))
        result: _T = last[1] if last and last[0] == given else function(*args, **kwargs)
        self._last[subject, function] = given, result
        return result


def _stamp(directory: str) -> _Stamp:
    try:
        status = os.stat(directory)
    except OSError:
        return None
    return status.st_dev, status.st_ino, status.st_ctime_ns


class Scan(Generic[_T]):
    def __init__(self, look: Callable[[Note], _T]) -> None:
        """`look` must note each directory before it looks into it, and those on the way there."""
        self._look = look
        self._looking = threading.Lock()
        self._kept: tuple[dict[str, _Stamp], _T] | None = None

    def result(self) -> _T:
        if kept := self._still_valid():
            return kept[1]
        with self._looking:  # so that a rush of callers costs one look
            kept = self._still_valid()
            return kept[1] if kept else self._look_again()

    def _still_valid(self) -> tuple[dict[str, _Stamp], _T] | None:
        kept = self._kept
        return kept if kept and all(_stamp(directory) == stamp for directory, stamp in kept[0].items()) else None

    def _look_again(self) -> _T:
        stamps = dict[str, _Stamp]()
        began = time.time_ns()
        found = self._look(lambda directory: directory in stamps or stamps.setdefault(directory, _stamp(directory)))
        # One that is missing cannot appear without a change to its parent.
        present: dict[str, _Stamp] = {directory: stamp for directory, stamp in stamps.items() if stamp}
        is_settled = all(stamp and abs(began - stamp[2]) > _TICK_NS for stamp in present.values())
        self._kept = (present, found) if present and is_settled else None
        return found
