"""Whether requests fit on one node, by the scheduler's rules and without its bugs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.views.requests import Ask, DeviceRequest
from dra_driver.views.why.stock import Books, Device, Stock

_MOST_STEPS = 20_000  # on one node. The scheduler gives up too, after ten seconds.


class _Pick(NamedTuple):
    request: DeviceRequest
    ask: Ask
    device: Device
    demand: Mapping[str, int]


@dataclass(frozen=True)
class Fitter:
    stock: Stock
    books: Books
    constraints: Mapping[str, Sequence[Object]] = field(default_factory=dict)
    """By claim."""
    heeds_taints: bool = True
    repeats_devices: bool = False
    """One request may get a shared device several times, as it can before 1.36."""
    charges_admin_access: bool = True
    """With counters, as the scheduler does."""

    def node_for(self, requests: Sequence[DeviceRequest]) -> str | None:
        """The first on which they all fit."""
        options: dict[str, dict[Ask, list[_Pick]]] = defaultdict(lambda: defaultdict(list))
        for request in requests:
            for ask in request.asks:
                for device in self.stock.matching(ask):
                    if (demand := device.demand(ask)) is not None:
                        options[device.node][ask].append(_Pick(request, ask, device, demand))
        return next((node for node in sorted(options) if self._fit(requests, options[node], (), count())), None)

    def has_room(self, ask: Ask, device: Device) -> bool:
        demand = device.demand(ask)
        return demand is not None and self._allows(_Pick(DeviceRequest("", "", ()), ask, device, demand), ())

    def _fit(
        self,
        requests: Sequence[DeviceRequest],
        options: Mapping[Ask, list[_Pick]],
        made: tuple[_Pick, ...],
        steps: Iterator[int],
    ) -> bool:
        if not requests:
            return True

        def choose(picks: Sequence[_Pick], wanted: int, made: tuple[_Pick, ...]) -> bool:
            if not wanted:
                return self._fit(requests[1:], options, made, steps)
            for place, pick in enumerate(picks):
                rest = picks[
                    place if pick.device.is_shared and self.repeats_devices and pick.ask.count else place + 1 :
                ]
                if next(steps) > _MOST_STEPS or (len(rest) < wanted - 1 and not (rest and self.repeats_devices)):
                    return False
                if self._allows(pick, made) and choose(rest, wanted - 1, (*made, pick)):
                    return True
            return False

        for ask in requests[0].asks:
            picks = [pick for pick in options[ask] if pick.request is requests[0]]
            if picks and choose([pick for pick in picks if self._allows(pick, made)], ask.count or len(picks), made):
                return True
        return False

    def _allows(self, pick: _Pick, made: Sequence[_Pick]) -> bool:
        device = pick.device
        books = self.books
        if (self.heeds_taints and device.is_tainted_for(pick.ask)) or not self._meets_constraints(pick, made):
            return False
        same = [other for other in made if other.device is device]
        if not pick.ask.admin_access and (device.key in books.taken or (same and not device.is_shared)):
            return False
        for name, amount in pick.demand.items():
            if amount + sum(other.demand[name] for other in same) > books.left_of(device, name):
                return False
        if same or device.key in books.consumed:
            return True  # a shared device draws on its counters once
        if pick.ask.admin_access and not self.charges_admin_access:
            return True
        others = {other.device for other in made if other.device.key not in books.consumed}
        return all(
            amount + books.counters[key] + sum(other.counters.get(key, 0) for other in others)
            <= self.stock.counters.get(key, 0)
            for key, amount in device.counters.items()
        )

    def _meets_constraints(self, pick: _Pick, made: Sequence[_Pick]) -> bool:
        for constraint in self.constraints.get(pick.request.claim, ()):
            names = set(constraint.get("requests", ()))
            bound = [
                each.device
                for each in (pick, *made)
                if each.request.claim == pick.request.claim
                and (not names or names & {each.request.name, each.ask.name})
            ]
            if not bound or bound[0] is not pick.device:
                continue
            attribute = constraint.get("matchAttribute") or constraint.get("distinctAttribute", "")
            value, *others = (each.attribute(attribute.removeprefix(f"{self.stock.driver}/")) for each in bound)
            if value is None or any((other == value) != ("matchAttribute" in constraint) for other in others):
                return False
        return True
