"""The cluster as it will be once the pods that are ahead in line have their devices."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dra_driver.model.api.pool import Packing
from dra_driver.model.kube.claim import EXTENDED, Result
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
from dra_driver.planning.scheduling.scoring.gate import GATE as STEERING_GATE
from dra_driver.planning.scheduling.scoring.gpus import sets_to_try
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError

_MOST_STEPS = 2000
_MOST_TRIES = 16
_MOST_ORDERS = 4
SOON_SECONDS = 120  # a pod that ends by then is waited for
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
    over_budget: str = ""
    """A pool that holds the pod back."""


class _Placement(NamedTuple):
    forecast: "Forecast"
    found: list[Assignment] | Misfit
    stranded: str = ""
    """The shape of the first pod that found no place."""


_Choices = dict[tuple[tuple[DeviceRequest, ...], int], tuple[NodeInfo, list[DeviceChoice] | None]]


@dataclass
class Forecast:
    state: QueueState
    usage: QuotaUsage
    nodes: dict[str, NodeInfo]
    """With the pods that can have their devices now."""
    leaving: frozenset[str]
    """The UIDs of the pods that are ending, or are to be evicted for one of `promised`."""
    reserved: dict[tuple[str, str], frozenset[str]] = field(default_factory=dict)
    """By node and GPU, the UIDs of the pods that it is kept for."""
    for_the_scheduler: frozenset[str] = frozenset()
    """The UIDs of those among them whose claims the controller does not allocate."""
    promised: tuple[Assignment, ...] = ()
    """Those that can have their devices once `leaving` have gone."""
    claim_nodes: dict[ClaimKey, str] = field(default_factory=dict)
    """Of the claims in both, since pods can have one in common."""
    _choices: _Choices = field(default_factory=dict)
    _empty: dict[str, NodeInfo] = field(default_factory=dict)

    @classmethod
    def of(cls, state: QueueState, pending: Sequence[PendingPod]) -> "Forecast":
        ending = (pod for pod in state.snapshot.pods if pod.is_terminating)
        leaving = {pod.uid for pod in ending if -SOON_SECONDS < state.seconds_since(pod.deleted) < _STUCK_SECONDS}
        admissions = [each.admission for each in pending if each.admission]
        victims = (uid for each in admissions for uid in each.victims)
        evicted = {uid for uid in victims if uid in state.pods and state.pods[uid].is_terminating}
        leaving |= evicted | (state.gone - state.long_gone)
        forecast = cls(state, QuotaUsage.of(state), dict(state.snapshot.nodes), frozenset(leaving))
        for admission in (*admissions, *state.reservations):
            forecast.reserve(admission.uid, admission.node, admission.gpus, allocates=admission.allocates)
        return forecast

    def copy(self) -> "Forecast":
        usage = self.usage.copy()
        return replace(
            self, usage=usage, nodes={**self.nodes}, reserved={**self.reserved}, claim_nodes={**self.claim_nodes}
        )

    def adopt(self, trial: "Forecast") -> None:
        vars(self).update(vars(trial))

    @property
    def allocator(self) -> Allocator:
        return Allocator(self.state.snapshot, most_steps=_MOST_STEPS)

    def later(self, name: str) -> NodeInfo:
        node = self.nodes[name]
        if self._has_leaving(node):
            node = node.without(self.leaving)
        for each in (each for each in self.promised if each.node == name):
            node = node.assuming(each.pending.pod._replace(node_name=name), each.devices)
        return node

    def _has_leaving(self, node: NodeInfo) -> bool:
        users = (each.uid for claim in node.claims for each in claim.reserved_for)
        return bool(self.leaving) and not (self.leaving.isdisjoint(node.pods) and self.leaving.isdisjoint(users))

    def filter_for(self, pending: PendingPod) -> NodeFilter:
        """Raises DriverError."""
        pod = pending.pod
        nodes = self.nodes
        if pod.has_other_constraints:
            nodes = nodes | {each.node: self.later(each.node) for each in self.promised}
        volumes = self.state.lookups.volumes(pod)[0] if pod.constraints.volume_claims else ()
        keys = (claim_key(pod, each.name) for each in pending.claims)
        pins = [{"nodeSelectorTerms": [node_term(self.claim_nodes[key])]} for key in keys if key in self.claim_nodes]
        selectors = [*pending.selectors, *volumes, *pins]
        # Its node affinity is narrowed in this way before it loses its gate.
        closed = self.state.closed_nodes(pod.namespace) if pending.is_gated and pending.has_extended_resources else ()
        if closed:
            term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": closed}]}
            selectors.append({"nodeSelectorTerms": [term]})
        return NodeFilter(pod, nodes, self.state.teams.namespaces, self.state.repelling, selectors, pending.by_claim)

    def open_claims(self, pending: PendingPod) -> list[PendingClaim]:
        return [each for each in pending.claims if claim_key(pending.pod, each.name) not in self.claim_nodes]

    def least(self, pods: Sequence[PendingPod]) -> Charge:
        """That they would add. A claim that they have in common counts once."""
        claims = {claim_key(each.pod, it.name): it for each in pods for it in self.open_claims(each)}
        return sum((each.least for each in claims.values()), Counter())

    def assignment(self, pending: PendingPod, node: NodeInfo, gpus: Set[str] | None = None) -> Assignment | None:
        """By devices alone."""
        claims = self.open_claims(pending)
        charges = {}
        if pending.has_device_plugin and node.serves(pending.by_claim):
            requests = (request for each in claims if each.name == EXTENDED for request in each.requests)
            if any((each.alternatives[0].count or 0) > node.free(each.name) for each in requests):
                return None
            charges[EXTENDED] = self.state.charge_of_a_device_plugin(pending.pod)
            claims = [each for each in claims if each.name != EXTENDED]
        choices = self._choose(node, tuple(request for each in claims for request in each.requests), gpus)
        if choices is None:
            return None
        teams = self.state.teams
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

    def misfit(self, pod: Pod, charge: Charge, pools: Set[str]) -> Misfit | None:
        teams = self.state.teams
        if pool := next((each for each in teams.closed_pools(pod.namespace) if each in pools), None):
            return Misfit(pool=pool)
        if holding := teams.holding_pools(pod.priority) & pools:
            return Misfit(over_budget=min(holding))
        entry = teams.exceeded(charge, self.usage.expected)
        return Misfit(entry, charge[entry]) if entry else None

    def place(self, pending: PendingPod, passed_over: Set[str] = frozenset()) -> Assignment | Misfit:
        """On the first node where the scheduler's choice of devices would be allowed now. Raises DriverError."""
        pod = pending.pod
        node_filter = self.filter_for(pending)
        admission = pending.admission
        own = [self.nodes[admission.node]] if admission and admission.node in self.nodes else []
        if self.reserved and STEERING_GATE in pod.gates and not pod.group:
            # Its admission then names a node, which takes the place of steering.
            own += map(self.nodes.__getitem__, self.state.scorer.best_nodes(pod, self.nodes))
        misfit = Misfit()
        for node in (*own, *self.nodes.values()):
            has_gpus = node.pool.devices or (pending.has_device_plugin and node.serves(pending.by_claim))
            is_open = has_gpus and node.name not in passed_over and node_filter.suits(node)
            found = self.assignment(pending, node) if is_open else None
            if not found or not node_filter.accepts(node):
                continue
            holders = (self.reserved.get((node.name, gpu)) for gpu in found.gpus)
            if refused := self.misfit(pod, found.charge, found.pools):
                misfit = misfit if any(misfit) else refused
            elif any(each and pod.uid not in each for each in holders):
                misfit = Misfit(is_reserved=True)
            else:
                return found
        return misfit

    def best_on(self, pending: PendingPod, name: str, placement: Packing | None) -> Assignment | None:
        """Beside another pod's reservation only if that awaits nothing but the controller. Raises DriverError."""
        is_changing = self._has_leaving(self.nodes[name])
        node = self.nodes[name] if is_changing else self.later(name)
        node_filter = self.filter_for(pending)
        if not (node_filter.suits(node) and node_filter.accepts(node)):
            return None
        holders = {gpu: self.reserved.get((name, gpu), frozenset()) for gpu in node.untainted}
        gpus = {gpu for gpu, uids in holders.items() if not (uids if is_changing else uids & self.for_the_scheduler)}
        for each in sets_to_try(node, gpus, placement, is_one=pending.size[0] == 1):
            found = self.assignment(pending, node, each)
            if found and not self.misfit(pending.pod, found.charge, found.pools):
                return found
        return None

    def place_all(self, pods: Sequence[PendingPod]) -> tuple["Forecast", list[Assignment] | Misfit]:
        """With a forecast that has them, for the caller to adopt or to drop.

        The pods that are like one that finds no place go first in the next try.
        """
        shapes = {pods[0].shape}
        misfit = Misfit()
        while True:
            trial, found, stranded = self._place_in_order(pods)
            if not isinstance(found, Misfit):
                return trial, found
            misfit = misfit if any(misfit) else found
            if stranded in shapes or len(shapes) == _MOST_ORDERS:
                return self, misfit
            shapes.add(stranded)
            pods = [*(it for it in pods if it.shape == stranded), *(it for it in pods if it.shape != stranded)]

    def _place_in_order(self, pods: Sequence[PendingPod]) -> _Placement:
        """If the others do not fit beside the first, that is tried on another node."""
        # Pods that are alike and free of each other fill the nodes the same wherever the first is.
        is_plain = len({each.shape for each in pods}) == 1 and not pods[0].pod.has_other_constraints
        tried: set[str] = set()
        misfit = Misfit()
        stranded = ""
        while len(tried) < _MOST_TRIES:
            trial = self.copy()
            assignments: list[Assignment] = []
            for pending in pods:
                found = trial.place(pending, frozenset() if assignments else tried)
                if isinstance(found, Misfit):
                    misfit = misfit if any(misfit) else found
                    stranded = stranded or pending.shape
                    break
                trial.assume(found)
                assignments.append(found)
            else:
                return _Placement(trial, assignments)
            if is_plain or not assignments:
                break
            tried.add(assignments[0].node)
        return _Placement(self, misfit, stranded)

    def assume(self, assignment: Assignment) -> None:
        pod = assignment.pending.pod._replace(node_name=assignment.node)
        self.nodes[assignment.node] = self.nodes[assignment.node].assuming(pod, assignment.devices)
        self._expect(assignment)

    def assume_bound(self, pod: Pod, name: str) -> None:
        """For a pod that has its devices on that node already, and will need CPU and memory there."""
        if name in self.nodes:
            self.nodes[name] = self.nodes[name].assuming(pod._replace(node_name=name), ())

    def promise(self, assignment: Assignment, victims: Sequence[Pod] = ()) -> None:
        self.leaving |= {each.uid for each in victims}
        self.promised += (assignment,)
        self._expect(assignment)

    def reserve(self, uid: str, node: str, gpus: Sequence[str], *, allocates: bool) -> None:
        for gpu in ((node, name) for name in gpus):
            self.reserved[gpu] = self.reserved.get(gpu, frozenset()) | {uid}
        if gpus and not allocates:
            self.for_the_scheduler |= {uid}

    def other_holders(self, assignments: Sequence[Assignment]) -> set[str]:
        """The UIDs of the other pods that their GPUs are reserved for."""
        holders = {uid for each in assignments for gpu in each.gpus for uid in self.reserved.get((each.node, gpu), ())}
        return holders - {each.pending.pod.uid for each in assignments}

    def emptied(self, pending: PendingPod) -> Iterator[Assignment]:
        """On each node that would suit the pod if it had no other. Raises DriverError."""
        node_filter = self.filter_for(pending)
        for node in filter(node_filter.suits, self.state.snapshot.nodes.values()):
            empty = self._emptied(node)
            found = self.assignment(pending, empty)
            if found and empty.has_resources_for([pending.pod]):
                yield found

    def could_ever_fit(self, pods: Sequence[PendingPod]) -> bool:
        """If the cluster had no other pods. Raises DriverError."""
        if len(pods) == 1:
            return any(self.emptied(pods[0]))
        nodes = {name: self._emptied(node) for name, node in self.state.snapshot.nodes.items()}
        empty = Forecast(self.state, replace(self.usage, expected=Counter()), nodes, frozenset())
        return not isinstance(empty.place_all(pods)[1], Misfit)

    def _emptied(self, node: NodeInfo) -> NodeInfo:
        if node.name not in self._empty:
            self._empty[node.name] = replace(node, pods={}, claims=())
        return self._empty[node.name]

    def _expect(self, assignment: Assignment) -> None:
        self.usage.expected.update(assignment.charge)
        self.claim_nodes |= {claim_key(assignment.pending.pod, name): assignment.node for name in assignment.charges}


def result_of(node: NodeInfo, choice: DeviceChoice) -> Result:
    device, consumed = choice.allocated
    return Result(choice.request.name, node.pool.driver, node.pool.name, device.name, consumed_capacity=consumed)
