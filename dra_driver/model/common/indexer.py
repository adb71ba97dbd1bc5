"""Grouping a long list that changes little, as client-go's Indexer does."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

_K = TypeVar("_K")
_T = TypeVar("_T")


class _Index(NamedTuple):
    given: tuple[object, ...]
    objects: Mapping[int, Any]
    """By id. While they are here, no other object can have it."""
    groups: Mapping[Any, tuple[Any, ...]]


class Indexer:
    """It only saves time: but for the order within a group, each answer is what a new Indexer would give."""

    def __init__(self) -> None:
        self._indexes: dict[object, _Index] = {}
        self._lock = threading.Lock()

    def grouped(
        self, objects: Sequence[_T], keys_of: Callable[..., Iterable[_K]], *given: object
    ) -> Mapping[_K, tuple[_T, ...]]:
        """`keys_of(object, *given)` must be pure, and give no key twice. It is called only for objects that come or go.

        Neither the objects nor `given` may be changed later.
        """
        current = dict(zip(map(id, objects), objects, strict=True))
        with self._lock:
            last = self._indexes.get(keys_of)
            if not last or last.given != given:
                last = _Index(given, {}, {})
            gone = last.objects.keys() - current.keys()
            added = defaultdict[_K, list[_T]](list)
            for each in (each for number, each in current.items() if number not in last.objects):
                for key in keys_of(each, *given):
                    added[key].append(each)
            groups = dict(last.groups)
            for key in {key for number in gone for key in keys_of(last.objects[number], *given)}:
                if left := tuple(each for each in groups.pop(key) if id(each) not in gone):
                    groups[key] = left
            for key, more in added.items():
                groups[key] = (*groups.get(key, ()), *more)
            self._indexes[keys_of] = _Index(given, current, groups)
        return groups
