"""Grouping a long list that changes little, as client-go's Indexer does."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple, TypeVar

_K = TypeVar("_K")
_T = TypeVar("_T")


class _Listing(NamedTuple):
    objects: Sequence[Any]
    by_id: Mapping[int, Any]
    """While they are here, no other object can have one of these."""


class _Index(NamedTuple):
    given: tuple[object, ...]
    listing: _Listing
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
        with self._lock:
            last = self._indexes.get(keys_of)
            if not last or last.given != given:
                last = _Index(given, _Listing((), {}), {})
            listing = self._listing_of(list(objects))
            if listing is not last.listing:
                last = _Index(given, listing, _regrouped(last, listing, lambda each: keys_of(each, *given)))
                self._indexes[keys_of] = last
            return last.groups

    def _listing_of(self, objects: list[_T]) -> _Listing:
        """Several indexes of one list share it. Lists compare quickly where they have the same objects."""
        known = (each.listing for each in self._indexes.values() if each.listing.objects == objects)
        return next(known, None) or _Listing(objects, dict(zip(map(id, objects), objects, strict=True)))


def _regrouped(last: _Index, now: _Listing, keys_of: Callable[[Any], Iterable[_K]]) -> dict[_K, tuple[Any, ...]]:
    before = last.listing.by_id
    gone = set(filterfalse(now.by_id.__contains__, before))
    added = defaultdict(list)
    for number in filterfalse(before.__contains__, now.by_id):
        for key in keys_of(now.by_id[number]):
            added[key].append(now.by_id[number])
    groups = dict(last.groups)
    for key in {key for number in gone for key in keys_of(before[number])}:
        if left := tuple(each for each in groups.pop(key) if id(each) not in gone):
            groups[key] = left
    for key, more in added.items():
        groups[key] = (*groups.get(key, ()), *more)
    return groups
