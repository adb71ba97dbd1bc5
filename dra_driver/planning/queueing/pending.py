"""A pod that has no node yet, with what it still needs allocated and what that could be charged."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import and_, or_
from typing import NamedTuple

from dra_driver.model.api.shares import ShareSlot
from dra_driver.model.api.teams.admission import ADMISSION_GATE, COUNTED_LABEL, Admission, admission_of
from dra_driver.model.common.names import EXTENDED_RESOURCE
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB
from dra_driver.model.kube.claim import EXTENDED
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.planning.queueing.bookings import PERCENT, BookedDevice, booking_of
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.queueing.state import QueueState, claim_key
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.capacity import consumption
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError

_WHOLE = 1 << 30  # more MiB than any share has


class PendingClaim(NamedTuple):
    name: str
    requests: tuple[DeviceRequest, ...]
    """Each has the claim's place among the pod's in place of its name, so that pods which are alike compare equal."""
    least: Charge
    most: Charge
    uid: str = ""
    label: str | None = ""
    """The value of its COUNTED_LABEL, if it has that. The scheduler's own claim gets it when it is made."""


@dataclass(frozen=True, eq=False)
class PendingPod:
    pod: Pod
    claims: tuple[PendingClaim, ...]
    """Those that are not allocated, and ask for the driver's devices."""
    selectors: tuple[Object, ...] = ()
    """The NodeSelectors of those that are allocated."""
    by_claim: frozenset[str] = frozenset()
    """Its extended resources that the driver serves."""
    is_certain: bool = True
    """False if it asks for more than `claims` say, such as another driver's devices."""
    has_device_plugin: bool = False
    """Some node serves its extended resources by itself."""

    def has_known_needs(self, state: QueueState) -> bool:
        """Whether the controller can tell all that it needs, of devices and of volumes. Raises DriverError."""
        return self.is_certain and (not self.pod.constraints.volume_claims or state.lookups.volumes(self.pod)[1])

    @property
    def admission(self) -> Admission | None:
        return admission_of(self.pod)

    @property
    def is_gated(self) -> bool:
        return ADMISSION_GATE in self.pod.gates

    @property
    def order(self) -> int:
        admission = self.admission
        return admission.order if admission else 0

    @property
    def needs_nodes(self) -> bool:
        admission = self.admission
        return bool(admission and admission.needs_nodes)

    @property
    def has_extended_resources(self) -> bool:
        return any(each.name == EXTENDED for each in self.claims)

    @property
    def has_reservation_label(self) -> bool:
        admission = self.admission
        return admission is not None and all(each.label == admission.label for each in self.claims)

    @cached_property
    def least(self) -> Charge:
        return sum((each.least for each in self.claims), Counter())

    @cached_property
    def size(self) -> tuple[int, int]:
        """How many devices it asks for, and how much memory of a shared one."""
        asked = [request.alternatives[0] for claim in self.claims for request in claim.requests]
        return sum(each.count or MAX_DEVICES_IN_CLAIM for each in asked), max(it.memory_mib or _WHOLE for it in asked)

    @cached_property
    def shape(self) -> str:
        """Pods that have the same one fare alike."""
        pod = self.pod
        needs = pod.cpu_milli, pod.memory_mib, pod.node_constraints, pod.constraints, self.selectors
        return repr((pod.namespace, pod.priority, needs, [each[1:3] for each in self.claims]))


def largest_first(pods: Iterable[PendingPod]) -> list[PendingPod]:
    """The order in which a gang is placed, so that a small pod does not take the only room of a large one."""
    return sorted(pods, key=lambda each: each.size, reverse=True)


def rank(pod: Pod) -> tuple[int, str, str, str]:
    """The first in line has the lowest."""
    return -pod.priority, pod.created, pod.namespace, pod.name


@dataclass(frozen=True)
class PendingPods:
    state: QueueState
    _classes: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def _options(self) -> dict[ExactRequest, set[tuple[BookedDevice, bool]]]:
        snapshot = self.state.snapshot
        pools = [node.pool for node in snapshot.nodes.values()]
        return snapshot.cache.by_request(pools, snapshot.class_selectors, dict(self.state.teams.sizes))

    def of(self, pod: Pod) -> PendingPod | None:
        """None unless all of its claims exist, and can be used."""
        claims = [self.state.claim((pod.namespace, it.claim or "")) for it in pod.claims if it.name != EXTENDED]
        if not all(each and not each.is_terminating for each in claims):
            return None
        own = {claim.name: claim for claim in claims if claim}
        pending: list[PendingClaim] = []
        is_certain = True
        for claim in (each for each in own.values() if not each.results):
            requests = [each for each in claim.requests if any(map(self._is_ours, each.alternatives))]
            is_certain &= len(requests) == len(claim.requests) and not claim.is_abridged
            if requests:
                found = self._claim(pod, claim.name, len(pending), requests, requests)
                pending.append(found._replace(uid=claim.uid, label=claim.labels.get(COUNTED_LABEL)))
        ranges = list(self._extended(pod))
        extended = {name: it for name, it, _ in ranges}
        has_device_plugin = bool(extended) and any(it.serves(extended) for it in self.state.snapshot.nodes.values())
        if extended and not self.state.is_allocated(claim_key(pod, EXTENDED)):
            most = [it for _, _, it in ranges]
            is_certain &= most == list(extended.values())
            found = self._claim(pod, EXTENDED, len(pending), list(extended.values()), most)
            of_a_plugin = self.state.charge_of_a_device_plugin(pod)
            pending.append(found._replace(least=found.least & of_a_plugin) if has_device_plugin else found)
        selectors = tuple(each.node_selector for each in own.values() if each.node_selector)
        return PendingPod(pod, tuple(pending), selectors, frozenset(extended), is_certain, has_device_plugin)

    def _extended(self, pod: Pod) -> Iterator[tuple[str, DeviceRequest, DeviceRequest]]:
        """Each resource, with the fewest and the most devices that the scheduler may request for it."""
        for name, most in pod.extended_sums:
            device_class = self.state.snapshot.class_of_resource(name)
            least = pod.gpus if name == EXTENDED_RESOURCE else pod.constraints.resources[name]
            if most and device_class and self._is_ours(ExactRequest(device_class)):
                requests = [DeviceRequest("", name, (ExactRequest(device_class, count=n),)) for n in (least, most)]
                yield name, requests[0], requests[1]

    def _is_ours(self, request: ExactRequest) -> bool:
        """A class can select the driver's devices without naming the driver."""
        name = request.device_class
        if name not in self._classes:
            is_named = name in self.state.snapshot.gpu_classes
            self._classes[name] = is_named or bool(self._options_of(ExactRequest(name)))
        return self._classes[name] and not request.admin_access

    def _claim(
        self, pod: Pod, name: str, place: int, requests: Sequence[DeviceRequest], most: Sequence[DeviceRequest]
    ) -> PendingClaim:
        tagged = tuple(each._replace(claim=str(place)) for each in requests)
        if not self.state.teams.has_quota(pod.namespace):
            return PendingClaim(name, tagged, Counter(), Counter())
        least = sum((reduce(and_, self._charges(pod, each, is_least=True)) for each in requests), Counter[str]())
        largest = sum((reduce(or_, self._charges(pod, each, is_least=False)) for each in most), Counter[str]())
        return PendingClaim(name, tagged, least, largest)

    def _charges(self, pod: Pod, request: DeviceRequest, *, is_least: bool) -> Iterator[Charge]:
        """One for each kind of device that it could get, or else for the amounts that it names."""
        teams = self.state.teams
        closed = teams.closed_pools(pod.namespace)
        for alternative in request.alternatives:
            if not self._is_ours(alternative):
                yield Counter()
                continue
            count = alternative.count or (1 if is_least else MAX_DEVICES_IN_CLAIM)
            amounts = dict(alternative.capacity)
            named = BookedDevice("", amounts.get("memory", 0) // MIB, amounts.get("compute", 0) * PERCENT)
            options = [each for each in self._options_of(alternative) if each[0].pool not in closed]
            for booking, is_slot in options or [(named, True)]:
                gpus = 1 if is_slot and is_least else count
                total = BookedDevice(booking.pool, booking.memory * count, booking.compute * count, gpus)
                yield teams.charge(pod.namespace, [total], [pod])

    def _options_of(self, request: ExactRequest) -> set[tuple[BookedDevice, bool]]:
        """What one device would book, and whether that is a slot."""
        if request not in self._options:
            sizes = self.state.teams.sizes
            devices = set()
            with suppress(UnreadableSelectorError):
                matching = Allocator(self.state.snapshot).all_matching(request)
                devices = {(sizes.get((node.pool.name, device.gpu)), device) for node, device in matching}
            amounts = ((size, device, consumption(device, request)) for size, device in devices)
            self._options[request] = {
                (booking_of(size, device.name, consumed), bool(ShareSlot.named(device.name)))
                for size, device, consumed in amounts
                if consumed is not None
            }
        return self._options[request]
