"""One pass over the pods that wait for GPUs: which are admitted, which preempt, and why the others wait."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dra_driver.model.api.teams import admission as states
from dra_driver.model.api.teams.admission import ADMISSION_GATE, Admission
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.pod_group import PodGroupReference
from dra_driver.planning.queueing.forecast import Assignment, Forecast, Misfit
from dra_driver.planning.queueing.groups import gang_of
from dra_driver.planning.queueing.pending import PendingPod, PendingPods, rank
from dra_driver.planning.queueing.quotas import Charge, Quota, spelt
from dra_driver.planning.queueing.room import Outcome, make_room, why_no_preemption
from dra_driver.planning.queueing.state import QueueState, claim_key
from dra_driver.planning.queueing.victims import Tenants, pods_of
from dra_driver.planning.scheduling.eviction.budgets import broken_budget
from dra_driver.planning.scheduling.scoring.gate import GATE as STEERING_GATE

_ADMISSION_SECONDS = 15  # the scheduler pauses for 10 at most between two tries
_BACKLOG_SECONDS = 120  # for a pod that the scheduler has not looked at
_SETTLE_SECONDS = 0.3  # by then, an allocation that came just before a reservation is seen
_SPARE_SECONDS = 60  # after the victims' grace period
_LONGEST_PAUSE_SECONDS = 300

_Pods = Sequence[PendingPod]
"""One pod, or a gang."""


class Decision(NamedTuple):
    pending: PendingPod
    admission: Admission | None
    ungates: bool = False
    node: str = ""
    """One to prefer, since the webhook may refuse what the scheduler would choose."""


class Preemption(NamedTuple):
    victims: Sequence[Pod]
    cause: str
    pools: frozenset[str]
    is_dry_run: bool = False


@dataclass
class QueuePlan:
    used: Charge
    decisions: list[Decision] = field(default_factory=list)
    """Only those that change something, in the order of the line."""
    preemptions: list[Preemption] = field(default_factory=list)
    waiting: list[PendingPod] = field(default_factory=list)
    overlooked: list[Pod] = field(default_factory=list)
    """Those that would fit, though the scheduler has set them aside."""
    is_settled: bool = True
    """False if time alone may change the plan."""
    is_hurried: bool = False
    """It will, in a moment."""


def plan_queue(state: QueueState) -> QueuePlan:
    return _Pass(state).run()


class _Pass:
    def __init__(self, state: QueueState) -> None:
        self._state = state
        self._teams = state.teams
        self._tenants = Tenants(state)
        unbound = [pod for pod in state.snapshot.pods if not (pod.node_name or pod.is_terminating)]
        free = (
            pod
            for pod in unbound
            if set(pod.gates) <= {ADMISSION_GATE, STEERING_GATE} and pod.uid not in state.unwritable
        )
        known = list(filter(None, map(PendingPods(state).of, sorted(free, key=rank))))
        self._pending = [each for each in known if each.claims]
        self._served = [each for each in known if not each.claims]
        self._unready = {pod.uid for pod in unbound} - {each.pod.uid for each in self._served}
        self._forecast = Forecast.of(state, self._pending)
        self._plan = QueuePlan(self._forecast.usage.used, is_settled=not self._pending)
        self._misfits: dict[str, Misfit] = {}
        self._no_room: dict[str, str] = {}
        """Both by shape."""
        self._unplaced: list[tuple[PendingPod, str]] = []

    def run(self) -> QueuePlan:
        for each in self._served:
            self._decide(each, each.admission, ungates=True)
        by_state = defaultdict(list)
        for each in self._pending:
            by_state[each.admission.state if each.admission and each.admission.is_active else ""].append(each)
        line = [*by_state[""], *(each for each in by_state[states.ADMITTED] if not self._stays_admitted(each))]
        held_groups = set()
        for pods in _by_group(by_state[states.RESERVED]):
            if not self._stays_reserved(pods):
                line += pods
            held_groups.add(pods[0].pod.group if len(pods) > 1 else None)
        for pods in self._in_order(sorted(line, key=lambda each: rank(each.pod)), held_groups):
            with self._reporting(pods):
                self._consider(pods)
        self._ungate_unplaced()
        return self._plan

    @contextmanager
    def _reporting(self, pods: _Pods) -> Iterator[None]:
        """What one pod cannot look up holds up no other."""
        try:
            yield
        except DriverError as error:
            self._wait(pods, states.BLOCKED, f"the controller cannot tell whether it fits: {error}")

    def _is_managed(self, pending: PendingPod) -> bool:
        """Otherwise the scheduler gives it devices whenever it can."""
        return pending.is_gated or self._teams.has_quota(pending.pod.namespace)

    def _stays_admitted(self, pending: PendingPod) -> bool:
        """False if it goes back in line."""
        pod = pending.pod
        admission = pending.admission
        assert admission
        has_verdict = pod.is_unschedulable or pod.has_scheduler_error
        if self._state.now > admission.until + (0 if has_verdict else _BACKLOG_SECONDS):
            self._expire([pending])
            return True
        with self._reporting([pending]):
            found = self._forecast.place(pending)
            if isinstance(found, Misfit):
                if pod.is_unschedulable:
                    return False
                self._forecast.usage.expected.update(pending.least)
            elif any(charge - Counter(admission.charges.get(name, {})) for name, charge in found.charges.items()):
                return False
            else:
                self._forecast.assume(found)
                self._plan.overlooked += [pod] * pod.is_unschedulable
            self._unready.discard(pod.uid)
            self._decide(pending, admission, ungates=True)
        return True

    def _stays_reserved(self, pods: _Pods) -> bool:
        """False if they go back in line."""
        admissions = [each.admission for each in pods if each.admission]
        first = admissions[0]
        if self._state.now > first.until:
            self._expire(pods)
            return True
        with self._reporting(pods):
            group = pods[0].pod.group
            if group and self._is_held_as_a_gang(pods) and gang_of(self._state, group, pods, self._unready).lacking:
                return False
            is_gated = any(each.is_gated for each in pods)
            is_settled = not is_gated or self._state.now >= first.since + _SETTLE_SECONDS
            self._plan.is_hurried |= not is_settled
            trial, found = self._place(pods)
            if is_settled and not isinstance(found, Misfit):
                self._forecast = trial
                self._admit(found, reserves=True)
                return True
            if not self._promise(pods, admissions):
                return False
            uids = {uid for each in admissions for uid in each.victims} & self._state.pods.keys()
            # A pod by itself evicts only once the scheduler too has found no room for it.
            if is_settled and (is_gated or all(each.pod.is_unschedulable for each in pods)):
                self._evict([self._state.pods[uid] for uid in sorted(uids)], first.cause)
            self._plan.waiting += pods
        return True

    def _promise(self, pods: _Pods, admissions: Sequence[Admission]) -> bool:
        """Whether their victims can still be evicted, and would still make room."""
        state = self._state
        victims = [state.pods[uid] for each in admissions for uid in each.victims if uid in state.pods]
        budgets = [it for namespace in {each.namespace for each in victims} for it in state.lookups.budgets(namespace)]
        if any(each.uid in state.unevictable for each in victims) or broken_budget(victims, budgets):
            return False
        trial = self._forecast.copy()
        for pending, admission in zip(pods, admissions, strict=True):
            if admission.node not in trial.nodes:
                return False
            node = trial.later(admission.node)
            node_filter = trial.filter_for(pending)
            found = trial.assignment(pending, node, set(admission.gpus))
            is_open = node_filter.suits(node) and node_filter.accepts(node, trial.leaving)
            if not (found and is_open) or trial.misfit(pending.pod.namespace, found.charge, found.pools):
                return False
            trial.promise(found)
        self._forecast = trial
        return True

    def _evict(self, victims: Sequence[Pod], cause: str, *, is_dry_run: bool = False) -> None:
        if running := [each for each in victims if not each.is_terminating]:
            pools = frozenset(pool for each in running for pool in self._tenants.victim(each).pools)
            self._plan.preemptions.append(Preemption(running, cause, pools, is_dry_run))

    def _is_held_as_a_gang(self, pods: _Pods) -> bool:
        return self._state.holds_groups and all(map(self._is_managed, pods))

    def _in_order(self, line: _Pods, held_groups: set[PodGroupReference | None]) -> Iterator[_Pods]:
        """Each team's by priority and then by age. A team within its guarantee goes before those that borrow."""
        units: list[_Pods] = []
        for pods in _by_group(line):
            with self._reporting(pods):
                units += self._units(pods, is_held=pods[0].pod.group in held_groups)
        queues = defaultdict[tuple[Quota, ...], deque[_Pods]](deque)
        for pods in sorted(units, key=lambda each: rank(each[0].pod)):
            queues[self._teams.teams_of(pods[0].pod.namespace)].append(pods)

        def turn(queue: deque[_Pods]) -> tuple[bool, tuple[Any, ...]]:
            pod = queue[0][0].pod
            claims = (claim for each in queue[0] for claim in each.claims)
            charge = sum((each.least or each.most for each in claims), Counter[str]())
            return not self._teams.guarantees(pod.namespace, charge, self._forecast.usage.expected), rank(pod)

        while any(queues.values()):
            yield min(filter(None, queues.values()), key=turn).popleft()

    def _units(self, pods: _Pods, *, is_held: bool) -> list[_Pods]:
        """`is_held`: room is reserved for others of their group, who go first."""
        group = pods[0].pod.group
        if not (group and self._is_held_as_a_gang(pods)):
            return [[each] for each in pods]
        gang = gang_of(self._state, group, pods, self._unready)
        first = [] if is_held else gang.pods
        if not (first or gang.lacking or is_held):
            return [[each] for each in pods]
        why = "" if is_held else gang.lacking
        self._wait(pods[len(first) :], states.POD_GROUP, why or f"other pods of its PodGroup {group.name} go first")
        return [first] if first else []

    def _place(self, pods: _Pods) -> tuple[Forecast, list[Assignment] | Misfit]:
        """The forecast is for the caller to keep or to drop."""
        trial = self._forecast.copy()
        assignments = []
        for pending in pods:
            found = trial.place(pending)
            if isinstance(found, Misfit):
                return trial, found
            trial.assume(found)
            assignments.append(found)
        return trial, assignments

    def _consider(self, pods: _Pods) -> None:
        first = pods[0]
        claims = {claim_key(each.pod, it.name): it for each in pods for it in self._forecast.open_claims(each)}
        least = sum((each.least for each in claims.values()), Counter[str]())
        if misfit := self._forecast.misfit(first.pod.namespace, least, frozenset()):
            return self._wait_for(pods, misfit)
        shape = self._shape(pods)
        trial, found = (self._forecast, self._misfits[shape]) if shape in self._misfits else self._place(pods)
        if isinstance(found, Misfit):
            self._misfits[shape] = found
            return self._without_place(pods, found)
        if not self._is_managed(first) or any(map(self._is_passed_over, pods)):
            self._plan.overlooked += [each.pod for each in pods if each.pod.is_unschedulable]
            if self._is_managed(first):
                return self._wait(pods, states.EXPIRED, _EXPIRED)
            if not first.pod.is_unschedulable and self._state.seconds_since(first.pod.created) < _ADMISSION_SECONDS:
                self._forecast = trial
            return self._decide(first, first.admission if first.admission and first.admission.expirations else None)
        self._forecast = trial
        return self._reserve(found, [], "") if len(pods) > 1 else self._admit(found)

    def _shape(self, pods: _Pods) -> str:
        """A pod's labels matter only to affinities, and the names of its claims only if it shares them."""
        first = pods[0]
        is_alone = len(pods) == 1 and all(each.template for each in first.pod.claims)
        if not is_alone or (first.admission and first.admission.node):
            return first.pod.uid
        return first.shape + (
            repr(first.pod.labels) if self._state.repelling or first.pod.has_other_constraints else ""
        )

    def _is_passed_over(self, pending: PendingPod) -> bool:
        """One whose admission has expired gets another only once the scheduler has a node for it."""
        admission = pending.admission
        if not (admission and admission.expirations):
            return False
        pause = min(2 ** min(admission.expirations, 10), _LONGEST_PAUSE_SECONDS)
        return not pending.pod.has_scheduler_error or self._state.now < admission.expired_at + pause

    def _without_place(self, pods: _Pods, misfit: Misfit) -> None:
        first = pods[0]
        is_missed = len(pods) == 1 and first.pod.uid in self._state.long_refused and not any(misfit)
        if is_missed and self._is_managed(first) and not self._is_passed_over(first):
            # The scheduler knows better.
            blind = Assignment(first, "", (), {each.name: each.least for each in first.claims}, frozenset())
            self._forecast.usage.expected.update(blind.charge)
            return self._admit([blind])
        outcome = self._preempt(pods) if self._teams.preemption else ""
        if isinstance(outcome, Outcome):
            victims = pods_of([victim for each in outcome.rooms for victim in each.victims])
            if victims and not outcome.is_dry_run:
                self._forecast = outcome.forecast
                return self._reserve([each.assignment for each in outcome.rooms], victims, outcome.cause)
            if not victims:
                self._forecast = outcome.forecast
                self._no_room.clear()
                return self._wait(pods, states.BLOCKED, "it waits for pods that are ending")
            self._evict(victims, outcome.cause, is_dry_run=True)
            nodes = ", ".join(sorted({each.assignment.node for each in outcome.rooms}))
            outcome = f"it would preempt {len(victims)} pod{'s' * (len(victims) > 1)} on {nodes}, but for dryRun"
        elif outcome:
            outcome = f"it preempts no pod, since {outcome}"
        if any(misfit):
            return self._wait_for(pods, misfit)
        if len(pods) > 1:
            group = f"the {len(pods)} pods of its PodGroup do not all fit"
            return self._wait(pods, states.POD_GROUP, "; ".join(filter(None, (group, outcome))))
        return self._unplaced.append((first, outcome))

    def _preempt(self, pods: _Pods) -> Outcome | str:
        if why := next(filter(None, (why_no_preemption(each, self._tenants) for each in pods)), None):
            return why
        shape = self._shape(pods)
        outcome = self._no_room.get(shape) or make_room(self._forecast, pods, self._tenants)
        if isinstance(outcome, str):
            self._no_room[shape] = outcome
        return outcome

    def _ungate_unplaced(self) -> None:
        """So that an autoscaler sees them, as far as their quota has room. They hold none, so they block nobody."""
        forecast = self._forecast
        emptied = [forecast.nodes[it].without(forecast.leaving) for it in {each.node for each in forecast.promised}]
        for pending, why in self._unplaced:
            if misfit := forecast.misfit(pending.pod.namespace, pending.least, frozenset()):
                ahead = "no GPU has room for it, and the pods ahead of it would use up"
                quota = self._teams.entries[misfit.entry][0]
                self._wait([pending], states.OVER_QUOTA, "; ".join(filter(None, (f"{ahead} {quota}", why))), quota)
                continue
            forecast.usage.expected.update(pending.least)
            is_rival = pending.is_gated and any(forecast.assignment(pending, node) for node in emptied)
            message = "; ".join(filter(None, ("no GPU has room for it", why)))
            if why or self._is_managed(pending):
                self._wait([pending], states.NO_ROOM, message, ungates=not is_rival)
            else:
                self._decide(pending, None)

    def _admit(self, assignments: Sequence[Assignment], *, reserves: bool = False) -> None:
        until = self._state.now + _ADMISSION_SECONDS
        for assignment, charges in self._granted(assignments):
            pending = assignment.pending
            has_quota = self._teams.has_quota(pending.pod.namespace)
            place = {"node": assignment.node, "gpus": assignment.gpus} if reserves else {}
            admission = self._admission(pending, states.ADMITTED, charges=charges, until=until, **place)
            is_tight = any(each.most - Counter(charges.get(each.name, {})) for each in pending.claims)
            is_steered = (
                reserves or is_tight or self._forecast.reserved or self._teams.closed_pools(pending.pod.namespace)
            )
            node = assignment.node if is_steered else ""
            self._decide(pending, admission if has_quota or reserves else None, ungates=True, node=node)
            if reserves:
                self._forecast.reserve(assignment)

    def _reserve(self, assignments: Sequence[Assignment], victims: Sequence[Pod], cause: str) -> None:
        """Nothing is evicted until this is stored."""
        now = self._state.now
        until = now + max((each.grace_seconds for each in victims), default=0) + _SPARE_SECONDS
        preempted = f"{len(victims)} pod{'s are' if len(victims) > 1 else ' is'} preempted"
        uids = tuple(each.uid for each in victims)
        for assignment, charges in self._granted(assignments):
            admission = self._admission(
                assignment.pending,
                states.RESERVED,
                message=f"room on {assignment.node} is reserved for it" + f", and {preempted}" * bool(victims),
                charges=charges,
                node=assignment.node,
                gpus=assignment.gpus,
                victims=uids if assignment is assignments[0] else (),
                cause=cause,
                since=now,
                until=until,
            )
            is_alone = len(assignments) == 1
            self._decide(assignment.pending, admission, ungates=is_alone, node=assignment.node if is_alone else "")
        for assignment in assignments:
            self._forecast.reserve(assignment)
        self._no_room.clear()
        self._plan.is_hurried = True

    def _granted(self, assignments: Sequence[Assignment]) -> list[tuple[Assignment, dict[str, dict[str, int]]]]:
        """Each with the charges for its admission. Empty if they must wait a moment."""
        asked = {
            claim_key(each.pending.pod, claim.name): (each.charges[claim.name], claim.most)
            for each in assignments
            for claim in each.pending.claims
            if claim.name in each.charges
        }
        granted = self._forecast.usage.grant(asked)
        if granted is None:
            self._plan.is_hurried = True
            self._plan.waiting += [each.pending for each in assignments]
            return []
        return [
            (each, {name: dict(granted[claim_key(each.pending.pod, name)]) for name in each.charges})
            for each in assignments
        ]

    def _expire(self, pods: _Pods) -> None:
        for each in pods:
            admission = self._admission(each, states.EXPIRED, message=_EXPIRED)
            counted = {"expirations": admission.expirations + 1, "expired_at": self._state.now}
            self._decide(each, admission.model_copy(update=counted), ungates=True)

    def _wait_for(self, pods: _Pods, misfit: Misfit) -> None:
        if misfit.is_reserved:
            return self._wait(pods, states.BLOCKED, "the GPUs that have room for it are reserved for another pod")
        if misfit.pool:
            why = f"kube-scheduler would give it a GPU of GPUPool {misfit.pool}, which is kept for other namespaces"
            return self._wait(pods, states.BLOCKED, why)
        quota, resource = self._teams.entries[misfit.entry]
        limit = quota.limit[resource]
        needs = f"{'its PodGroup' if len(pods) > 1 else 'it'} needs {spelt(resource, misfit.amount)}"
        lack = "is less than that" if misfit.amount > limit else "is used up too far"
        why = f"{needs}, and the limit of {quota}, {spelt(resource, limit)}, {lack}"
        return self._wait(pods, states.OVER_QUOTA, why, quota)

    def _wait(self, pods: _Pods, state: str, why: str, quota: Quota | None = None, *, ungates: bool = False) -> None:
        self._plan.waiting += pods
        for each in pods:
            admission = self._admission(each, state, message=one_line(why), quota=quota.key if quota else "")
            self._decide(each, admission, ungates=ungates)

    def _admission(self, pending: PendingPod, state: str, **fields: Any) -> Admission:
        old = pending.admission
        kept: dict[str, Any] = {"expirations": old.expirations, "expired_at": old.expired_at} if old else {}
        return Admission(uid=pending.pod.uid, state=state, **fields | kept)

    def _decide(
        self, pending: PendingPod, admission: Admission | None, *, ungates: bool = False, node: str = ""
    ) -> None:
        if admission != pending.admission or (ungates and pending.is_gated):
            self._plan.decisions.append(Decision(pending, admission, ungates and pending.is_gated, node))


_EXPIRED = "kube-scheduler did not place it while it had room, so that went to the next in line"


def _by_group(pods: _Pods) -> list[_Pods]:
    found = defaultdict(list)
    for each in pods:
        found[each.pod.group or each.pod.uid].append(each)
    return list(found.values())
