"""The cluster as it will be once the pods that are ahead in line have their devices."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dra_driver.model.kube.claim import Result
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.queueing.bookings import is_known
from dra_driver.planning.queueing.pending import PendingClaim, PendingPod
from dra_driver.planning.queueing.quotas import Charge
from dra_driver.planning.queueing.state import ClaimKey, QueueState, claim_key
from dra_driver.planning.queueing.usage import QuotaUsage
from dra_driver.planning.scheduling.allocator import Allocator, DeviceChoice
from dra_driver.planning.scheduling.constraints import NodeFilter
from dra_driver.planning.scheduling.node_info import ConsumedDevice, NodeInfo
from dra_driver.planning.scheduling.nodes import node_term
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError

_MOST_STEPS = 2000
_SOON_SECONDS = 120  # a pod that ends by then is waited for
_STUCK_SECONDS = 60  # past the end of its grace period


class Assignment(NamedTuple):
    """Where the scheduler is expected to put a pod."""

    pending: PendingPod
    node: str
    choices: Sequence[DeviceChoice]
    charges: Mapping[str, Charge]
    """By the name of each claim."""
    pools: Set[str]

    @property
    def devices(self) -> list[ConsumedDevice]:
        return [each.allocated for each in self.choices]

    @property
    def charge(self) -> Charge:
        return sum(self.charges.values(), Counter())

    @property
    def gpus(self) -> tuple[str, ...]:
        return tuple(sorted({each.device.gpu for each in self.devices}))


class Misfit(NamedTuple):
    """Why the webhook would refuse the devices that are free. All are empty if none are."""

    entry: str = ""
    """Of a quota."""
    amount: int = 0
    pool: str = ""
    """One that is kept for others."""
    is_reserved: bool = False


_Choices = dict[tuple[tuple[DeviceRequest, ...], int], tuple[NodeInfo, list[DeviceChoice] | None]]


@dataclass
class Forecast:
    state: QueueState
    usage: QuotaUsage
    nodes: dict[str, NodeInfo]
    """With the pods that can have their devices now."""
    leaving: frozenset[str]
    """The UIDs of the pods that are ending or are to be evicted."""
    reserved: dict[tuple[str, str], frozenset[str]]
    """By node and GPU, the UIDs of the pods that it is kept for."""
    promised: tuple[Assignment, ...] = ()
    """Those that can have their devices once `leaving` have gone."""
    claim_nodes: dict[ClaimKey, str] = field(default_factory=dict)
    """Of the claims in both, since pods can have one in common."""
    _choices: _Choices = field(default_factory=dict)

    @classmethod
    def of(cls, state: QueueState, pending: Sequence[PendingPod]) -> "Forecast":
        ending = (pod for pod in state.snapshot.pods if pod.is_terminating)
        leaving = {pod.uid for pod in ending if -_SOON_SECONDS < state.seconds_since(pod.deleted) < _STUCK_SECONDS}
        consumers = (each for claim in state.snapshot.claims for each in claim.reserved_for if each.resource == "pods")
        leaving |= {each.uid for each in consumers if each.uid not in state.pods}
        reserved: dict[tuple[str, str], frozenset[str]] = {}
        admissions = [each.admission for each in pending if each.admission]
        leaving |= {uid for each in admissions for uid in each.victims}
        for admission in (*admissions, *state.reservations):
            for gpu in ((admission.node, name) for name in admission.gpus):
                reserved[gpu] = reserved.get(gpu, frozenset()) | {admission.uid}
        return cls(state, QuotaUsage.of(state), dict(state.snapshot.nodes), frozenset(leaving), reserved)

    def copy(self) -> "Forecast":
        usage = self.usage.copy()
        return replace(
            self, usage=usage, nodes={**self.nodes}, reserved={**self.reserved}, claim_nodes={**self.claim_nodes}
        )

    def adopt(self, trial: "Forecast") -> None:
        vars(self).update(vars(trial))

    def has_device_plugin(self, pending: PendingPod) -> bool:
        """Whether some node serves one of the pod's extended resources by itself."""
        nodes = (each.node.get("status", {}).get("allocatable", {}) for each in self.nodes.values())
        return any(each.get(name, "0") != "0" for each in nodes for name in pending.by_claim)

    @property
    def allocator(self) -> Allocator:
        return Allocator(self.state.snapshot, most_steps=_MOST_STEPS)

    def later(self, name: str) -> NodeInfo:
        node = self.nodes[name]
        users = (each.uid for claim in node.claims for each in claim.reserved_for)
        if self.leaving and not (self.leaving.isdisjoint(node.pods) and self.leaving.isdisjoint(users)):
            node = node.without(self.leaving)
        for each in (each for each in self.promised if each.node == name):
            node = node.assuming(each.pending.pod._replace(node_name=name), each.devices)
        return node

    def filter_for(self, pending: PendingPod) -> NodeFilter:
        """Raises DriverError."""
        pod = pending.pod
        nodes = self.nodes
        if pod.has_other_constraints:
            nodes = nodes | {each.node: self.later(each.node) for each in self.promised}
        volumes = self.state.lookups.volumes(pod)[0] if pod.constraints.volume_claims else ()
        keys = (claim_key(pod, each.name) for each in pending.claims)
        pins = [{"nodeSelectorTerms": [node_term(self.claim_nodes[key])]} for key in keys if key in self.claim_nodes]
        selectors = (*pending.selectors, *volumes, *pins)
        return NodeFilter(pod, nodes, self.state.teams.namespaces, self.state.repelling, selectors, pending.by_claim)

    def open_claims(self, pending: PendingPod) -> list[PendingClaim]:
        return [each for each in pending.claims if claim_key(pending.pod, each.name) not in self.claim_nodes]

    def assignment(self, pending: PendingPod, node: NodeInfo, gpus: Set[str] | None = None) -> Assignment | None:
        """By devices alone."""
        claims = self.open_claims(pending)
        choices = self._choose(node, tuple(request for each in claims for request in each.requests), gpus)
        if choices is None:
            return None
        teams = self.state.teams
        charges = {}
        pools = set()
        for claim in claims:
            results = [result_of(node, each) for each in choices if each.request.claim == claim.requests[0].claim]
            if not all(is_known(each, teams.sizes) for each in results):
                return None
            bookings = teams.bookings(results)
            charges[claim.name] = teams.charge(pending.pod.namespace, bookings, [pending.pod])
            pools |= {each.pool for each in bookings}
        return Assignment(pending, node.name, choices, charges, pools)

    def _choose(
        self, node: NodeInfo, requests: tuple[DeviceRequest, ...], gpus: Set[str] | None
    ) -> list[DeviceChoice] | None:
        # An entry keeps its node alive, so that no other gets its id.
        key = requests, id(node)
        if gpus is None and key in self._choices:
            return self._choices[key][1]
        try:
            choices = self.allocator.choose(node, requests, gpus)
        except UnreadableSelectorError:
            choices = None
        if gpus is None:
            self._choices[key] = node, choices
        return choices

    def misfit(self, namespace: str, charge: Charge, pools: Set[str]) -> Misfit | None:
        teams = self.state.teams
        if pool := next((each for each in teams.closed_pools(namespace) if each in pools), None):
            return Misfit(pool=pool)
        entry = teams.exceeded(charge, self.usage.expected)
        return Misfit(entry, charge[entry]) if entry else None

    def place(self, pending: PendingPod) -> Assignment | Misfit:
        """On the first node where the scheduler's choice of devices would be allowed now. Raises DriverError."""
        pod = pending.pod
        node_filter = self.filter_for(pending)
        admission = pending.admission
        own = [self.nodes[admission.node]] if admission and admission.node in self.nodes else []
        misfit = Misfit()
        for node in (*own, *self.nodes.values()):
            is_open = node.pool.devices and node_filter.suits(node)
            found = self.assignment(pending, node) if is_open else None
            if not found or not node_filter.accepts(node):
                continue
            holders = (self.reserved.get((node.name, gpu)) for gpu in found.gpus)
            if refused := self.misfit(pod.namespace, found.charge, found.pools):
                misfit = misfit if any(misfit) else refused
            elif any(each and pod.uid not in each for each in holders):
                misfit = Misfit(is_reserved=True)
            else:
                return found
        return misfit

    def place_all(self, pods: Sequence[PendingPod]) -> tuple["Forecast", list[Assignment] | Misfit]:
        """With a forecast that has them, for the caller to adopt or to drop."""
        trial = self.copy()
        assignments = []
        for pending in pods:
            found = trial.place(pending)
            if isinstance(found, Misfit):
                return trial, found
            trial.assume(found)
            assignments.append(found)
        return trial, assignments

    def assume(self, assignment: Assignment) -> None:
        pod = assignment.pending.pod._replace(node_name=assignment.node)
        self.nodes[assignment.node] = self.nodes[assignment.node].assuming(pod, assignment.devices)
        self._expect(assignment)

    def promise(self, assignment: Assignment, victims: Sequence[Pod] = ()) -> None:
        self.leaving |= {each.uid for each in victims}
        self.promised += (assignment,)
        self._expect(assignment)

    def reserve(self, assignment: Assignment) -> None:
        for gpu in ((assignment.node, name) for name in assignment.gpus):
            self.reserved[gpu] = self.reserved.get(gpu, frozenset()) | {assignment.pending.pod.uid}

    def _expect(self, assignment: Assignment) -> None:
        self.usage.expected.update(assignment.charge)
        self.claim_nodes |= {claim_key(assignment.pending.pod, name): assignment.node for name in assignment.charges}


def result_of(node: NodeInfo, choice: DeviceChoice) -> Result:
    device, consumed = choice.allocated
    return Result(choice.request.name, node.pool.driver, node.pool.name, device.name, consumed_capacity=consumed)
