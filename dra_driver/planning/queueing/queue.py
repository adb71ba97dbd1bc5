"""One pass over the pods that wait for GPUs: which are admitted, which preempt, and why the others wait."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence, Set
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

from dra_driver.model.api.teams import admission as states
from dra_driver.model.api.teams.admission import ADMISSION_GATE
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import names_a_partition
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.pod_group import PodGroupReference
from dra_driver.planning.queueing.admitted import (
    freed_gpus,
    is_kept_out,
    stays_reserved,
    still_admitted,
    takes_best_gpus,
    takes_reserved_gpus,
)
from dra_driver.planning.queueing.forecast import Assignment, Forecast, Misfit
from dra_driver.planning.queueing.groups import gang_of
from dra_driver.planning.queueing.pending import PendingPod, PendingPods, rank
from dra_driver.planning.queueing.plan import ADMISSION_SECONDS, EXPIRED, Decider, Pods, QueuePlan
from dra_driver.planning.queueing.preemption.room import PreemptionPlan, make_room, why_no_preemption
from dra_driver.planning.queueing.preemption.victims import Tenants, pods_of
from dra_driver.planning.queueing.quotas import Charge, Quota
from dra_driver.planning.queueing.state import QueueState
from dra_driver.planning.queueing.unplaced import Unplaced, show_unplaced
from dra_driver.planning.scheduling.scoring.gate import GATE as STEERING_GATE

_LONGEST_PAUSE_SECONDS = 300
_PATIENCE_SECONDS = 300
_MOST_SEARCHES = 500  # of nodes, in one pass


def plan_queue(state: QueueState) -> QueuePlan:
    return _Pass(state).run()


class _Pass:
    def __init__(self, state: QueueState) -> None:
        self._state = state
        self._teams = state.teams
        unbound = [pod for pod in state.snapshot.unbound if not pod.is_terminating]
        ours = {ADMISSION_GATE, STEERING_GATE}
        free = (pod for pod in unbound if ours.issuperset(pod.gates) and pod.uid not in state.unwritable)
        pending_pods = PendingPods(state)
        found = [(pod, pending_pods.of(pod)) for pod in sorted(free, key=rank)]
        joining = {pod.uid: state.cordoned_claim_of(pod) for pod, each in found if each and each.is_gated}
        self._joining = [(each, joining[pod.uid]) for pod, each in found if each and joining.get(pod.uid)]
        known = [each for pod, each in found if each and not joining.get(pod.uid)]
        self._without_claims = [PendingPod(pod, ()) for pod, each in found if not each]
        self._pending = [each for each in known if each.claims]
        self._served = [each for each in known if not each.claims]
        self._unready = {pod.uid for pod in unbound} - {each.pod.uid for each in self._served}
        self._forecast = Forecast.of(state, self._pending)
        self._plan = QueuePlan(self._forecast.usage.used, is_settled=not self._pending)
        self._plan.awaits_reserved_gpus = any(is_kept_out(self._forecast, each) for each in self._pending)
        self._decider = Decider(self._forecast, Tenants(state), self._plan)
        self._misfits: dict[str, Misfit] = {}
        """By shape."""
        self._unplaced: list[Unplaced] = []

    def run(self) -> QueuePlan:
        for each in self._without_claims:
            self._decider.decide(each, None)
        for each, claim in self._joining:
            why = f"its claim {claim} is allocated on a cordoned GPU, and gets another once its other pods have ended"
            self._decider.wait([each], states.BLOCKED, why)
        for each in self._served:
            done = {"state": states.ADMITTED, "message": "", "gpus": (), "victims": ()}
            admission = each.admission.model_copy(update=done) if each.admission and each.admission.is_active else None
            self._decider.decide(each, admission, ungates=True)
            if admission and self._state.now < admission.until:
                self._forecast.assume_bound(each.pod, admission.node)
        active = [each for each in self._pending if each.admission and each.admission.is_active]
        reserved = [each for each in active if each.admission and each.admission.state == states.RESERVED]
        admitted = [each for each in active if each.admission and each.admission.state == states.ADMITTED]
        rivals = sum(not each.is_gated for each in {*self._pending} - {*active})
        staying = still_admitted(self._decider, admitted, rivals)
        self._unready -= {each.pod.uid for each in staying}
        line = [*{*self._pending} - {*reserved, *staying}]
        held_groups = set()
        reservations = _by_reservation(reserved)
        freed = freed_gpus(self._state, reservations)
        for pods in reservations:
            if not stays_reserved(self._decider, pods, self._unready, freed):
                line += pods
            elif len(pods) > 1:
                held_groups.add(pods[0].pod.group)
        for pods in self._in_order(sorted(line, key=lambda each: rank(each.pod)), held_groups):
            with self._decider.reporting(pods):
                self._consider(pods)
        show_unplaced(self._decider, self._unplaced)
        decided = {each.pending.pod.uid for each in self._plan.decisions}
        gated = (it for it in (*self._pending, *self._without_claims) if it.is_gated and it.pod.uid not in decided)
        self._plan.stale_conditions = [each for each in gated if each.needs_nodes != each.pod.needs_nodes]
        return self._plan

    def _in_order(self, line: Pods, held_groups: Set[PodGroupReference | None]) -> Iterator[Pods]:
        """Each team's by priority and then by age. A team within its guarantee goes before those that borrow."""
        by_group = defaultdict(list)
        for each in line:
            by_group[each.pod.group or each.pod.uid].append(each)
        units: list[Pods] = []
        for pods in by_group.values():
            with self._decider.reporting(pods):
                units += self._units(pods, is_held=pods[0].pod.group in held_groups)
        units.sort(key=_rank_of)
        borrowing = defaultdict[tuple[Quota, ...], deque[Pods]](deque)
        for unit in units:
            ahead = borrowing[self._teams.teams_of(unit[0].pod.namespace)]
            may_pass = ahead and self._is_guaranteed(unit)
            # Those of its team that would borrow, and have no room, do not cost it its turn.
            while may_pass and ahead and not self._has_room(ahead[0]):
                yield ahead.popleft()
            if not ahead and self._is_guaranteed(unit):
                yield unit
            else:
                ahead.append(unit)
        yield from sorted(chain(*borrowing.values()), key=_rank_of)

    def _is_guaranteed(self, pods: Pods) -> bool:
        charge = sum((claim.least or claim.most for each in pods for claim in each.claims), Counter[str]())
        return bool(self._teams.guarantees(pods[0].pod.namespace, charge, self._forecast.usage.expected))

    def _has_room(self, pods: Pods) -> bool:
        """In their quota and on the GPUs, and with nobody evicted."""
        is_over = self._forecast.misfit(pods[0].pod, self._forecast.least(pods), frozenset())
        with suppress(DriverError):
            return not (is_over or any(map(self._is_passed_over, pods)) or isinstance(self._place(pods)[1], Misfit))
        return False

    def _place(self, pods: Pods) -> tuple[Forecast, list[Assignment] | Misfit]:
        shape = self._shape(pods)
        if shape in self._misfits:
            return self._forecast, self._misfits[shape]
        trial, found = self._forecast.place_all(pods)
        if isinstance(found, Misfit):
            self._misfits[shape] = found
        return trial, found

    def _units(self, pods: Pods, *, is_held: bool) -> list[Pods]:
        """`is_held`: room is reserved for others of their group, who go first."""
        group = pods[0].pod.group
        if not (group and self._decider.holds_as_a_gang(pods)):
            return [[each] for each in pods]
        gang = gang_of(self._state, group, pods, self._unready)
        if 0 < len(gang.pods) < len(pods):
            fitting_first = sorted(pods, key=lambda each: isinstance(self._forecast.place(each), Misfit))
            gang = gang_of(self._state, group, fitting_first, self._unready)
        first = [] if is_held else gang.pods
        if not (first or gang.lacking or is_held):
            return [[each] for each in pods]
        why = "" if is_held else gang.lacking
        later = [each for each in pods if each not in first]
        self._decider.wait(later, states.POD_GROUP, why or f"other pods of its PodGroup {group.name} go first")
        return [first] if first else []

    def _consider(self, pods: Pods) -> None:
        forecast = self._forecast
        first = pods[0]
        least = forecast.least(pods)
        if misfit := forecast.misfit(first.pod, least, frozenset()):
            self._decider.wait_for(pods, misfit)
            if self._is_starved(pods, least):
                forecast.usage.expected.update(least)
            return
        may_take = len(pods) == 1 and not self._is_passed_over(first)
        if may_take and takes_reserved_gpus(self._decider, first):
            return
        if may_take and self._misfits.get(self._shape(pods)) != Misfit() and takes_best_gpus(self._decider, first):
            return
        trial, found = self._place(pods)
        if isinstance(found, Misfit):
            self._without_place(pods, found)
        elif not self._decider.is_managed(first):
            self._leave_to_the_scheduler(first, trial)
        elif any(map(self._is_passed_over, pods)):
            self._plan.overlooked += [each.pod for each in pods if each.pod.is_unschedulable]
            self._decider.wait(pods, states.EXPIRED, EXPIRED)
        else:
            forecast.adopt(trial)
            (self._decider.reserve if len(pods) > 1 else self._decider.admit)(found)

    def _is_starved(self, pods: Pods, least: Charge) -> bool:
        """Whether they have waited long, and only pods that came later keep them out. No more may then pass them."""
        state = self._state
        first = min((each.pod for each in pods), key=rank)
        if state.seconds_since(first.created) < _PATIENCE_SECONDS or any(map(self._is_passed_over, pods)):
            return False
        if self._teams.exceeded(least, Counter()) or self._teams.exceeded(
            Counter(dict.fromkeys(least, 1)), self._forecast.usage.expected
        ):
            return False
        later = (state.pods.get(uid) for uid in state.claims_by_pod)
        uids = (each.uid for each in later if each and each.created > first.created and rank(each) > rank(first))
        claims = {claim.uid: claim for uid in uids for claim in state.claims_by_pod[uid]}
        without_them = self._forecast.usage.expected - sum(map(state.charge_of, claims.values()), Counter())
        return not self._teams.exceeded(least, without_them) and self._forecast.could_ever_fit(pods)

    def _leave_to_the_scheduler(self, pending: PendingPod, trial: Forecast) -> None:
        """Its room is kept from the pods behind it, for as long as the scheduler may take to try it."""
        pod = pending.pod
        if pod.is_unschedulable:
            self._plan.overlooked.append(pod)
            is_due = pod.uid not in self._state.long_overlooked
        else:
            is_due = self._state.seconds_since(pod.created) < ADMISSION_SECONDS
        if is_due:
            self._forecast.adopt(trial)
        if pending.admission and pending.admission.expirations:
            self._decider.wait([pending], states.EXPIRED, EXPIRED)
        else:
            self._decider.decide(pending, None)

    def _shape(self, pods: Pods) -> str:
        """A pod's labels matter only to affinities, and the names of its claims only if it shares them."""
        first = pods[0]
        is_alone = len(pods) == 1 and all(each.template for each in first.pod.claims)
        if not is_alone or (first.admission and first.admission.node):
            return first.pod.uid
        return first.shape + (
            repr(first.pod.labels) if self._state.repelling or first.pod.has_other_constraints else ""
        )

    def _is_passed_over(self, pending: PendingPod) -> bool:
        """One whose admission has expired gets another after a pause, and once the scheduler has a node for it."""
        admission = pending.admission
        if not (admission and admission.expirations):
            return False
        pause = min(2 ** min(admission.expirations, 10), _LONGEST_PAUSE_SECONDS)
        has_a_node = pending.pod.has_scheduler_error or pending.is_gated
        return not has_a_node or self._state.now < admission.expired_at + pause

    def _without_place(self, pods: Pods, misfit: Misfit) -> None:
        decider = self._decider
        first = pods[0]
        is_missed = len(pods) == 1 and first.pod.uid in self._state.long_refused and not any(misfit)
        if is_missed and decider.is_managed(first) and not self._is_passed_over(first):
            # The scheduler knows better.
            unknown = Assignment(first, "", (), {each.name: each.least for each in first.claims}, frozenset())
            self._forecast.usage.expected.update(unknown.charge)
            decider.admit([unknown])
            return
        why = self._preempt(pods, misfit) if self._teams.preemption else ""
        if why is None:
            return
        # Another pod's reservation does not cost a group its turn with the autoscaler.
        if any(misfit) and not (misfit.is_reserved and first.needs_nodes):
            decider.wait_for(pods, misfit)
        else:
            self._unplaced.append(Unplaced(pods, why))

    def _preempt(self, pods: Pods, misfit: Misfit) -> str | None:
        """None if room is being made for them, and otherwise what to tell them."""
        tenants = self._decider.tenants
        shape = self._shape(pods)
        outcome: PreemptionPlan | str | None = next(
            filter(None, (why_no_preemption(each, tenants) for each in pods)), None
        )
        outcome = outcome or self._state.no_room.get(shape) or self._plan.no_room.get(shape)
        if not outcome and tenants.searched.total() > _MOST_SEARCHES:
            self._plan.is_cut_short = True
            self._plan.waiting += pods
            return None
        if not outcome:
            outcome = make_room(self._forecast, pods, tenants)
            if isinstance(outcome, str):
                self._plan.no_room[shape] = outcome
        if isinstance(outcome, str):
            return f"it preempts no pod, since {outcome}"
        victims = pods_of([victim for each in outcome.rooms for victim in each.victims])
        if victims and outcome.is_dry_run:
            self._decider.evict(victims, outcome.cause, pods[0].pod, is_dry_run=True)
            nodes = ", ".join(sorted({each.assignment.node for each in outcome.rooms}))
            return f"it would preempt {len(victims)} pod{'s' * (len(victims) > 1)} on {nodes}, but for dryRun"
        self._take_room(outcome, victims, misfit)
        return None

    def _take_room(self, outcome: PreemptionPlan, victims: Sequence[Pod], misfit: Misfit) -> None:
        forecast = self._forecast
        decider = self._decider
        assignments = [each.assignment for each in outcome.rooms]
        pods = [each.pending for each in assignments]
        is_free = all(forecast.later(each.node) is forecast.nodes[each.node] for each in assignments)
        # Amounts add up in any order, so a share can have what is left beside another pod's reservation.
        is_beside = misfit.is_reserved and all(
            it.consumed and not names_a_partition(it.device.name) for each in assignments for it in each.devices
        )
        # Where the controller allocates, the webhook refuses the scheduler, so the two never share a GPU.
        holders = forecast.other_holders(assignments)
        of_the_scheduler = holders & forecast.for_the_scheduler
        if of_the_scheduler and (victims or not is_beside or holders != of_the_scheduler):
            decider.wait_a_moment(assignments)
            return
        forecast.adopt(outcome.forecast)
        if victims or is_beside:
            decider.reserve(assignments, victims, "" if of_the_scheduler else outcome.cause)
        elif misfit.is_reserved:
            decider.wait_for(pods, misfit)
        elif is_free and len(pods) > 1 and not holders:
            # The search has come upon places for a group that its own tries had missed.
            decider.reserve(assignments)
        else:
            decider.wait(pods, states.BLOCKED, "it waits for pods that are ending")


def _rank_of(pods: Pods) -> tuple[Any, ...]:
    return min(rank(each.pod) for each in pods)


def _by_reservation(pods: Pods) -> list[Pods]:
    """The oldest first, since a later one may count on its victims. A gang's pods have theirs from one moment."""
    found = defaultdict(list)
    for each in pods:
        found[each.admission.since if each.admission else 0, each.pod.group or each.pod.uid].append(each)
    return [sorted(found[key], key=lambda each: each.order) for key in sorted(found, key=itemgetter(0))]
