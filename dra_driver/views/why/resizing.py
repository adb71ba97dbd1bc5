"""The smallest change to a translated pod, in its own dialect, with which it would fit.

Each try is translated as the webhook would, so the pod keeps its pool, its model and all else that it says.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.model.common.errors import InvalidError
from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.claims import digest
from dra_driver.planning.translation.dialects import read_requests, write_request
from dra_driver.planning.translation.edits import Edit, Resize, edited
from dra_driver.planning.translation.pods import Translation, TranslationContext, translate

_STEP_MIB = 1024
_ORDERS = (
    ("count",),
    ("count", "memory_mib", "compute"),
    ("compute", "memory_mib", "count"),
    ("memory_mib", "compute", "count"),
)

_Resizes = Mapping[int, Resize]
"""By the number of the container's request."""


class Resized(NamedTuple):
    edits: tuple[Edit, ...]
    translation: Translation
    node: str
    changes: int
    """How many amounts differ."""


@dataclass
class Resizer:
    """Raises InvalidError if the pod cannot be translated as it is, as when its profile has gone."""

    pod: Object
    """As its author wrote it."""
    context: TranslationContext
    node_for: Callable[[Translation], str | None]

    def __post_init__(self) -> None:
        self._reader = self.context.reader(self.pod)
        self._requests = read_requests(self._reader, self.context.settings.dialects)
        self._booked_mib = translate(self.pod, self.context, digest).booked_mib
        self._tried: dict[tuple[Edit, ...], Resized | None] = {}

    def nearest(self) -> Resized | None:
        """With the fewest amounts changed, and then with as much as was asked, or else the most."""
        found = filter(None, (self._raised(start, order) for start in self._profiles() for order in _ORDERS))

        def distance(resized: Resized) -> tuple[int, int, int]:
            booked = resized.translation.booked_mib
            return resized.changes, max(0, self._booked_mib - booked), booked

        return min(found, key=distance, default=None)

    def _profiles(self) -> Iterator[_Resizes]:
        yield {}
        for number, request in enumerate(self._requests):
            wanted = request.wanted
            kinds = (kind for kind in self.context.fleet.seen if wanted.choice.allows(kind.model, kind.pool))
            offered = {profile for kind in kinds for profile in kind.profiles} if wanted.profile else set()
            for profile in sorted(offered - {wanted.profile}, key=lambda name: (len(name), name)):
                yield {number: Resize(profile=profile)}

    def _raised(self, start: _Resizes, order: Sequence[str]) -> Resized | None:
        """From the least of each of those amounts, each in turn to the most that fits."""
        amounts = [(number, amount) for amount in order for number in range(len(self._requests))]
        smaller = ((number, amount, self._smaller(self._requests[number].wanted, amount)) for number, amount in amounts)
        ladders = [(number, amount, steps) for number, amount, steps in smaller if steps]
        resizes = start
        for number, amount, steps in ladders:
            resizes = _with(resizes, number, amount, steps[0])
        if not self._try(resizes):
            return None
        for number, amount, steps in ladders:
            tries = [_with(resizes, number, amount, step) for step in (*steps, None)]
            fitting = len(tries) if self._try(tries[-1]) else bisect_left(tries, True, key=lambda it: not self._try(it))
            resizes = tries[max(fitting - 1, 0)]
        return self._try(resizes)

    def _smaller(self, wanted: GpuRequest, amount: str) -> range:
        if amount == "count":
            return range(1, wanted.count)
        if amount == "compute":
            asked = wanted.compute and wanted.compute.request
            return range(0 if not asked else int(asked.value) if asked.unit == "%" else 100)
        if wanted.profile:
            return range(0)
        largest = max((kind.usable_mib or 0 for kind in self.context.fleet.seen), default=0)
        limit = wanted.memory and wanted.memory.limit
        return range(_STEP_MIB, min(int(limit.value), largest) if limit and limit.unit == "Mi" else largest, _STEP_MIB)

    def _try(self, resizes: _Resizes) -> Resized | None:
        written = (write_request(self._reader, self._requests[number], it) for number, it in resizes.items())
        # Several containers can have their amounts from one annotation.
        edits = tuple({(it.part, it.container, it.key): it for each in written for it in each}.values())
        if edits not in self._tried:
            self._tried[edits] = None
            with suppress(InvalidError):
                translation = translate(edited(self.pod, edits), self.context, digest)
                if node := self.node_for(translation) if translation.claims else None:
                    changes = sum(value is not None for each in resizes.values() for value in vars(each).values())
                    self._tried[edits] = Resized(edits, translation, node, changes if edits else 0)
        return self._tried[edits]


def _with(resizes: _Resizes, number: int, amount: str, value: Any) -> _Resizes:
    return {**resizes, number: replace(resizes.get(number, Resize()), **{amount: value})}
