"""Caching a function's last result, for as long as its arguments stay the same."""

from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")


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
