"""Finding the cheapest pods whose eviction lets another run."""

from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.queueing.bookings import booking_of
from dra_driver.planning.queueing.forecast import Assignment
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.preemption.victims import Cost, Victim, VictimRules, uids_of
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.scheduling.capacity import consumption
from dra_driver.planning.scheduling.constraints import NodeFilter
from dra_driver.planning.scheduling.node_info import ConsumedDevice, NodeInfo, users_of

_MOST_NODES = 32  # with a solution. kube-scheduler too compares only some.

_IsEnough = Callable[[Sequence[Victim]], object]


class Room(NamedTuple):
    assignment: Assignment
    victims: Sequence[Victim]
    """Empty if the pods that are already leaving make it."""


class _Candidates(NamedTuple):
    node: NodeInfo
    gpus: Set[str]
    """Those that the pod may have."""
    victims: Sequence[Victim]
    """The cheapest first."""


class _Step(NamedTuple):
    alternative: ExactRequest
    device: Device
    victims: list[Victim]


@dataclass(frozen=True)
class VictimSearch:
    """Each method may raise DriverError."""

    pending: PendingPod
    rules: VictimRules
    obstacles: set[str] = field(default_factory=set)
    """Why the pods in the way were spared."""

    def cheapest(self) -> Room | None:
        if assignment := self.without_victims():
            return Room(assignment, [])
        forecast = self.rules.forecast
        nodes = (it for it in forecast.nodes.values() if self._filter.suits(it))
        later = (forecast.later(it.name) for it in nodes if self.rules.tenants.has_preemption(it))
        # Where it does not wait for devices, kube-scheduler's own preemption applies.
        found = [self._candidates(node) for node in later if not forecast.assignment(self.pending, node)]
        likeliest = sorted((it for it in found if it.victims), key=lambda it: self.rules.cost(it.victims[:1]))
        rooms = islice(filter(None, map(self._on_node, likeliest)), _MOST_NODES)
        return min(rooms, key=lambda each: self.rules.cost(each.victims), default=None)

    def without_victims(self, first: str = "") -> Assignment | None:
        """Once the pods that are leaving have gone. The node `first` is tried before the others.

        Without preemption a node counts only if it has the devices now, since any pod may get those that come free.
        """
        forecast = self.rules.forecast
        for node in filter(self._filter.suits, sorted(forecast.nodes.values(), key=lambda it: it.name != first)):
            is_sure = self.rules.tenants.has_preemption(node) or forecast.assignment(self.pending, node)
            assignment = self._assignment(forecast.later(node.name), []) if is_sure else None
            if assignment:
                return assignment
        return None

    @cached_property
    def _filter(self) -> NodeFilter:
        return self.rules.forecast.filter_for(self.pending)

    @cached_property
    def _requests(self) -> list[DeviceRequest]:
        return [request for each in self.rules.forecast.open_claims(self.pending) for request in each.requests]

    def _is_allowed(self, charge: Charge, pools: Set[str]) -> bool:
        forecast = self.rules.forecast
        namespace = self.pending.pod.namespace
        is_guaranteed = forecast.state.teams.guarantees(namespace, charge, forecast.usage.expected)
        return not forecast.misfit(self.pending.pod, charge, pools) and bool(is_guaranteed or not self.rules.reclaims)

    def _assignment(self, node: NodeInfo, victims: Sequence[Victim], gpus: Set[str] | None = None) -> Assignment | None:
        """If the pod meets all its constraints once those have gone."""
        gone = uids_of(victims)
        left = node.without(gone) if gone else node
        found = self.rules.forecast.assignment(self.pending, left, gpus)
        is_allowed = found and self._is_allowed(found.charge, found.pools)
        return found if is_allowed and self._filter.accepts(left, gone | self.rules.forecast.leaving) else None

    def _devices(self, node: NodeInfo, request: ExactRequest) -> Iterator[Device]:
        """Those that the pod may have."""
        teams = self.rules.forecast.state.teams
        pod = self.pending.pod
        for device in self.rules.forecast.allocator.matching(node, request):
            consumed = consumption(device, request)
            booking = booking_of(teams.sizes.get((node.pool.name, device.gpu)), device.name, consumed or {})
            if consumed is not None and self._is_allowed(teams.charge(pod.namespace, [booking], [pod]), {booking.pool}):
                yield device

    def _candidates(self, node: NodeInfo) -> _Candidates:
        tenants = self.rules.tenants.on(node, self.rules.forecast.leaving)
        reasons = {each: self.rules.why_spared(each) for each in tenants}
        if self.obstacles.issuperset(reasons.values()):
            return _Candidates(node, set(), [])
        self.rules.tenants.searched[node.name] += 1
        alternatives = {each for request in self._requests for each in request.alternatives}
        gpus = {device.gpu for each in alternatives for device in self._devices(node, each)}
        needed = self._filter.needs_one_of(uids_of(tenants), node)
        if companions := [each for each in tenants if needed & uids_of([each])]:
            tenants.remove(max(companions, key=self._cost_alone))
        if not self._assignment(node, tenants, gpus):
            return _Candidates(node, gpus, [])
        self.obstacles.update(it for each, it in reasons.items() if it and gpus & _gpus_of(each, node))
        return _Candidates(node, gpus, sorted((each for each in tenants if not reasons[each]), key=self._cost_alone))

    def _cost_alone(self, victim: Victim) -> Cost:
        return self.rules.cost([victim])

    def _on_node(self, candidates: _Candidates) -> Room | None:
        """No pod goes if pods of lower priorities are enough, however many."""
        node, gpus, victims = candidates

        def is_enough(some: Sequence[Victim]) -> Assignment | None:
            return self._assignment(node, some, gpus)

        for highest in sorted({self._cost_alone(each)[:2] for each in victims}):
            allowed = [each for each in victims if self._cost_alone(each)[:2] <= highest]
            if not is_enough(allowed):
                continue
            # The pods on the devices may not be enough, as for a constraint between devices or for CPU.
            first = self._for_devices(node, allowed)
            chosen = self._gathered([*first, *(each for each in allowed if each not in first)], is_enough)
            chosen = chosen or self._fewest(allowed, is_enough)
            assignment = self._assignment(node, chosen) if chosen else None
            if assignment and chosen:
                return Room(assignment, chosen)
        return None

    def _for_devices(self, node: NodeInfo, allowed: Sequence[Victim]) -> list[Victim]:
        """One device at a time, each where it is cheapest to free."""
        chosen: list[Victim] = []
        for request in self._requests:
            alternatives = request.alternatives
            taken: set[Device] = set()
            while len(taken) < max(each.count or 0 for each in alternatives):
                devices = ((each, it) for each in alternatives for it in self._devices(node, each) if it not in taken)
                steps = filter(None, (self._step(node, *each, allowed, chosen) for each in devices))
                step = min(steps, key=lambda each: self.rules.cost(each.victims), default=None)
                if not step:
                    return chosen
                alternatives = (step.alternative,)
                taken.add(step.device)
                chosen += step.victims
                consumed = ConsumedDevice(step.device, consumption(step.device, step.alternative) or {})
                node = node.without(uids_of(chosen)).assuming(self.pending.pod, [consumed])
        return chosen

    def _step(
        self, node: NodeInfo, request: ExactRequest, device: Device, allowed: Sequence[Victim], chosen: Sequence[Victim]
    ) -> _Step | None:
        claims = [each for each in node.claims if any(gpu_name_of(it.device) == device.gpu for it in each.results)]
        gpu = replace(node, claims=claims, pods={})
        users = {uid for each in claims for uid in users_of(each)}
        tenants = [each for each in allowed if each not in chosen and users & uids_of([each])]

        def is_enough(some: Sequence[Victim]) -> bool:
            return self.rules.forecast.allocator.fits_on(gpu.without(uids_of(some)), request, device)

        victims = [] if is_enough([]) else self._fewest(tenants, is_enough, chosen)
        return None if victims is None else _Step(request, device, victims)

    def _fewest(
        self, victims: Sequence[Victim], is_enough: _IsEnough, beside: Sequence[Victim] = ()
    ) -> list[Victim] | None:
        """The better of taking the cheapest first and taking the largest first."""
        if not is_enough(victims):
            return None
        by_memory = sorted(victims, key=lambda each: (-each.size[0], -each.size[1]))
        by_compute = sorted(victims, key=lambda each: (-each.size[1], -each.size[0]))
        found = []
        for order in dict.fromkeys(map(tuple, (victims, by_memory, by_compute))):
            needed = _without_needless(order, is_enough)
            found.append(self._gathered(order, is_enough, beside) if self._is_barred([*beside, *needed]) else needed)
        best = min(filter(None, found), key=self.rules.cost, default=None)
        for dearer in reversed(best or ()):
            others = [each for each in best or () if each is not dearer]
            cheaper = victims[: victims.index(dearer)]
            swaps = ([*others, each] for each in cheaper if each not in others and each.size != dearer.size)
            best = next((each for each in swaps if is_enough(each) and not self._is_barred([*beside, *each])), best)
        return best

    def _gathered(
        self, order: Sequence[Victim], is_enough: _IsEnough, beside: Sequence[Victim] = ()
    ) -> list[Victim] | None:
        """In that order, passing over each that may not go beside the earlier ones."""
        gathered: list[Victim] = []
        for victim in order:
            if not self._is_barred([*beside, *gathered, victim]):
                gathered.append(victim)
                if is_enough(gathered):
                    return _without_needless(gathered, is_enough)
        return None

    def _is_barred(self, victims: Sequence[Victim]) -> bool:
        if reason := self.rules.why_not_together(victims):
            self.obstacles.add(reason)
        return bool(reason)


def _without_needless(victims: Sequence[Victim], is_enough: _IsEnough) -> list[Victim]:
    """The last are spared first."""
    needed = list(victims)
    for victim in reversed(victims):
        others = [each for each in needed if each is not victim]
        if is_enough(others):
            needed = others
    return needed


def _gpus_of(victim: Victim, node: NodeInfo) -> set[str]:
    return {gpu_name_of(it.device) for claim in victim.claims for it in claim.results if it.pool == node.pool.name}
