"""Choosing a node's devices for requests, by the scheduler's rules and without its bugs."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.scheduling.capacity import consumption
from dra_driver.planning.scheduling.node_info import AllocatedState, ConsumedDevice, NodeInfo
from dra_driver.planning.scheduling.snapshot import Snapshot


class DeviceChoice(NamedTuple):
    request: DeviceRequest
    alternative: ExactRequest
    allocated: ConsumedDevice


@dataclass(frozen=True)
class Allocator:
    """What evaluates selectors raises UnreadableSelectorError."""

    snapshot: Snapshot
    heeds_claims: bool = True
    heeds_taints: bool = True
    repeats_devices: bool = False
    """One request may get a shared device several times, as it can before 1.36."""
    charges_admin_access: bool = True
    """With counters, as the scheduler does."""
    most_steps: int = 100_000
    """The most devices to try on one node. The scheduler gives up too, after ten seconds."""

    def matching(self, node: NodeInfo, request: ExactRequest) -> list[Device]:
        """By class and selectors."""
        of_class = self.snapshot.class_selectors.get(request.device_class)
        return [] if of_class is None else node.pool.selected((*of_class, *request.selectors))

    def all_matching(self, request: ExactRequest) -> list[tuple[NodeInfo, Device]]:
        return [(node, device) for node in self.snapshot.nodes.values() for device in self.matching(node, request)]

    def node_for(self, requests: Sequence[DeviceRequest]) -> str | None:
        """The first on which they all fit."""
        return next((name for name, node in self.snapshot.nodes.items() if self.allocate(node, requests)), None)

    def fits_on(self, node: NodeInfo, request: ExactRequest, device: Device) -> bool:
        consumed = consumption(device, request)
        return consumed is not None and self._is_free(node, node.allocated, request, ConsumedDevice(device, consumed))

    def allocate(
        self, node: NodeInfo, requests: Sequence[DeviceRequest], gpus: Set[str] | None = None
    ) -> list[ConsumedDevice] | None:
        """The first devices that meet all requests, on `gpus` alone if those are given. None if there are none."""
        made = self.choose(node, requests, gpus)
        return None if made is None else [choice.allocated for choice in made]

    def choose(
        self, node: NodeInfo, requests: Sequence[DeviceRequest], gpus: Set[str] | None = None
    ) -> list[DeviceChoice] | None:
        """As `allocate`, with the request that each device is for."""
        steps = count()

        def allows(choice: DeviceChoice, made: Sequence[DeviceChoice], state: AllocatedState) -> bool:
            return (
                next(steps) < self.most_steps
                and (gpus is None or choice.allocated.device.gpu in gpus)
                and self._is_free(node, state, choice.alternative, choice.allocated)
                and _meets_constraints(node, choice, made)
            )

        def for_requests(first: int, made: list[DeviceChoice], state: AllocatedState) -> Iterator[list[DeviceChoice]]:
            """Each way to meet the requests from that one on."""
            if first == len(requests):
                yield made
                return
            for alternative in requests[first].alternatives:
                choices = self._choices(node, requests[first], alternative)
                # For several devices, knowing how many are free saves trying their combinations.
                free = choices if alternative.count == 1 else [it for it in choices if allows(it, made, state)]
                if free:
                    for more, after in for_devices(free, alternative.count or len(choices), made, state):
                        yield from for_requests(first + 1, more, after)

        def for_devices(
            choices: Sequence[DeviceChoice], wanted: int, made: list[DeviceChoice], state: AllocatedState
        ) -> Iterator[tuple[list[DeviceChoice], AllocatedState]]:
            """Each way to take that many more of `choices`."""
            if not wanted:
                yield made, state
                return
            for place, choice in enumerate(choices):
                may_repeat = self.repeats_devices and choice.allocated.device.is_shared and choice.alternative.count
                rest = choices[place if may_repeat else place + 1 :]
                if len(rest) < wanted - 1 and not (rest and self.repeats_devices):
                    return
                if allows(choice, made, state):
                    yield from for_devices(rest, wanted - 1, [*made, choice], state.plus([choice.allocated]))

        ways = for_requests(0, [], node.allocated if self.heeds_claims else AllocatedState())
        return next(ways, None)

    def _choices(self, node: NodeInfo, request: DeviceRequest, alternative: ExactRequest) -> list[DeviceChoice]:
        amounts = ((device, consumption(device, alternative)) for device in self.matching(node, alternative))
        return [
            DeviceChoice(request, alternative, ConsumedDevice(device, it)) for device, it in amounts if it is not None
        ]

    def _is_free(self, node: NodeInfo, state: AllocatedState, request: ExactRequest, wanted: ConsumedDevice) -> bool:
        device = wanted.device
        if self.heeds_taints and request.untolerated(device.taints):
            return False
        if device in state.exclusive and not request.admin_access:
            return False
        if any(amount > state.left_of(device, name) for name, amount in wanted.consumed.items()):
            return False
        if device in state.consumed or (request.admin_access and not self.charges_admin_access):
            return True
        totals = node.pool.counters
        return all(amount + state.counters[key] <= totals.get(key, 0) for key, amount in device.counters.items())


def _meets_constraints(node: NodeInfo, choice: DeviceChoice, made: Sequence[DeviceChoice]) -> bool:
    for constraint in choice.request.constraints:
        names = set(constraint.requests)
        bound = [
            each
            for each in (choice, *made)
            if each.request.claim == choice.request.claim
            and (not names or names & {each.request.name, each.alternative.name})
        ]
        if bound and bound[0] is choice:
            attribute = constraint.attribute.removeprefix(f"{node.pool.driver}/")
            values = [node.pool.attributes(each.allocated.device).get(attribute) for each in bound]
            if values[0] is None or any((other == values[0]) == constraint.is_distinct for other in values[1:]):
                return False
    return True
