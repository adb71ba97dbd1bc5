"""What one pass over the queue has decided."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dra_driver.model.api.teams import admission as states
from dra_driver.model.api.teams.admission import Admission
from dra_driver.model.common.errors import DriverError, one_line
from dra_driver.model.common.names import HOSTNAME_LABEL
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.forecast import Assignment, Forecast, Misfit
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.preemption.victims import Tenants
from dra_driver.planning.queueing.quotas import Charge, Quota, spelt
from dra_driver.planning.queueing.state import claim_key

ADMISSION_SECONDS = 15  # the scheduler pauses for 10 at most between two tries
_SPARE_SECONDS = 60  # for a reservation, after its victims' grace period
_STEP_SECONDS = 1e-5
EXPIRED = "kube-scheduler found it no node, or only devices that it may not have, so its turn went to the next in line"
RESERVED_FOR_ANOTHER = "the GPUs that have room for it are reserved for another pod"

Pods = Sequence[PendingPod]
"""One pod, or a gang."""


class Decision(NamedTuple):
    pending: PendingPod
    admission: Admission | None
    ungates: bool = False
    node: str = ""
    """One to prefer, since the webhook may refuse what the scheduler would choose."""
    avoided: Sequence[str] = ()
    """The same the other way round, by hostname."""


class Preemption(NamedTuple):
    victims: Sequence[Pod]
    cause: str
    pools: frozenset[str]
    preemptor: Pod
    """The pod that the room is for, or the first of its group."""
    is_dry_run: bool = False


@dataclass
class QueuePlan:
    used: Charge
    decisions: list[Decision] = field(default_factory=list)
    """Only those that change something, in the order of the line."""
    preemptions: list[Preemption] = field(default_factory=list)
    to_label: list[PendingPod] = field(default_factory=list)
    """Those whose claims are to be labelled with their reservation."""
    to_allocate: list[Assignment] = field(default_factory=list)
    stale_conditions: list[PendingPod] = field(default_factory=list)
    """Those whose PodScheduled condition does not say what their stored admission does."""
    waiting: list[PendingPod] = field(default_factory=list)
    overlooked: list[Pod] = field(default_factory=list)
    """Those that would fit, though the scheduler has set them aside."""
    no_room: dict[str, str] = field(default_factory=dict)
    """What this pass has to add to its state's."""
    awaits_reserved_gpus: bool = False
    """Some pod does. No GPU is then reserved for steering, or a stream of steered pods could keep it out for ever."""
    is_cut_short: bool = False
    """Some pods' search for victims is left to the next pass, so that admissions do not wait long for it."""
    is_settled: bool = True
    """False if time alone may change the plan."""
    is_hurried: bool = False
    """It will, in a moment."""


@dataclass(frozen=True)
class Decider:
    """Adds to a plan, and keeps the forecast in step."""

    forecast: Forecast
    tenants: Tenants
    plan: QueuePlan

    def is_managed(self, pending: PendingPod) -> bool:
        """Otherwise the scheduler gives it devices whenever it can."""
        return pending.is_gated or self.forecast.state.teams.has_quota(pending.pod.namespace)

    def holds_as_a_gang(self, pods: Pods) -> bool:
        return self.forecast.state.holds_groups and all(map(self.is_managed, pods))

    @contextmanager
    def reporting(self, pods: Pods) -> Iterator[None]:
        """What one pod cannot look up holds up no other."""
        try:
            yield
        except DriverError as error:
            self.wait(pods, states.BLOCKED, f"the controller cannot tell whether it fits: {error}")

    def admit(self, assignments: Sequence[Assignment], *, reserves: bool = False) -> None:
        """With `reserves`, nobody else gets their GPUs meanwhile, and their gates come off a moment later."""
        state = self.forecast.state
        until = state.now + (_SPARE_SECONDS if reserves else ADMISSION_SECONDS)
        for order, (assignment, charges) in enumerate(self._granted(assignments)):
            pending = assignment.pending
            namespace = pending.pod.namespace
            admission = self._admission(pending, states.ADMITTED, charges=charges, until=until)
            if reserves:
                place = {"node": assignment.node, "gpus": _gpus_on(assignment.node, assignments), "since": state.now}
                self.decide(pending, admission.model_copy(update=place | {"order": order}))
                self.forecast.reserve(pending.pod.uid, assignment.node, assignment.gpus, allocates=False)
                continue
            is_tight = any(each.most - Counter(charges.get(each.name, {})) for each in pending.claims)
            shut = state.teams.closed_pools(namespace) or state.teams.holding_pools(pending.pod.priority)
            is_steered = is_tight or self.forecast.reserved or shut
            needed = admission if state.teams.has_quota(namespace) else None
            self.decide(pending, needed, ungates=True, node=assignment.node if is_steered else "")

    def reserve(
        self,
        assignments: Sequence[Assignment],
        victims: Sequence[Pod] = (),
        cause: str = "",
        *,
        keeps_gate: bool = False,
    ) -> None:
        """Nothing is evicted until this is stored. A `cause` means that the room comes from evictions.

        With `keeps_gate`, the scheduler cannot give a pod other room meanwhile.
        """
        # Later passes follow the reservations in the order in which they were made.
        now = self.forecast.state.now + _STEP_SECONDS * len(self.plan.decisions)
        preempted = f", and {len(victims)} pod{'s are' if len(victims) > 1 else ' is'} preempted" * bool(victims)
        allocates = bool(cause) and not any(each.pending.has_extended_resources for each in assignments)
        for order, (assignment, charges) in enumerate(self._granted(assignments)):
            admission = self._admission(
                assignment.pending,
                states.RESERVED,
                message=f"room on {assignment.node} is reserved for it{preempted}",
                charges=charges,
                node=assignment.node,
                gpus=_gpus_on(assignment.node, assignments),
                order=order,
                victims=tuple(each.uid for each in victims) if assignment is assignments[0] else (),
                cause=cause,
                allocates=allocates,
                since=now,
                until=now + max((each.grace_seconds for each in victims), default=0) + _SPARE_SECONDS,
            )
            # The scheduler's verdict is a second opinion. A pod whose claim it makes keeps its gate for the handover.
            ungates = len(assignments) == 1 and not keeps_gate and (allocates or assignment.pending.has_device_plugin)
            self.decide(assignment.pending, admission, ungates=ungates)
        for assignment in assignments:
            self.forecast.reserve(assignment.pending.pod.uid, assignment.node, assignment.gpus, allocates=allocates)
        self.plan.is_hurried = True

    def _granted(self, assignments: Sequence[Assignment]) -> list[tuple[Assignment, dict[str, dict[str, int]]]]:
        """Each with the charges for its admission. Empty if they must wait a moment."""
        asked = {
            claim_key(each.pending.pod, claim.name): (each.charges[claim.name], claim.most)
            for each in assignments
            for claim in each.pending.claims
            if claim.name in each.charges
        }
        granted = self.forecast.usage.grant(asked)
        if granted is None:
            self.plan.is_hurried = True
            self.plan.waiting += [each.pending for each in assignments]
            return []
        return [
            (each, {name: dict(granted[claim_key(each.pending.pod, name)]) for name in each.charges})
            for each in assignments
        ]

    def evict(self, victims: Sequence[Pod], cause: str, preemptor: Pod, *, is_dry_run: bool = False) -> None:
        if running := [each for each in victims if not each.is_terminating]:
            pools = frozenset(pool for each in running for pool in self.tenants.victim(each).pools)
            self.plan.preemptions.append(Preemption(running, cause, pools, preemptor, is_dry_run))

    def expire(self, pods: Pods) -> None:
        for each in pods:
            admission = self._admission(each, states.EXPIRED, message=EXPIRED)
            counted = {"expirations": admission.expirations + 1, "expired_at": self.forecast.state.now}
            self.decide(each, admission.model_copy(update=counted), ungates=len(pods) == 1)

    def wait_a_moment(self, assignments: Sequence[Assignment]) -> None:
        """For another pod's reservation to end. No pod behind them gets their GPUs meanwhile."""
        for each in assignments:
            self.forecast.reserve(each.pending.pod.uid, each.node, each.gpus, allocates=True)
        self.wait_for([each.pending for each in assignments], Misfit(is_reserved=True))

    def wait_for(self, pods: Pods, misfit: Misfit) -> None:
        if misfit.is_reserved:
            self.plan.awaits_reserved_gpus = True
            self.wait(pods, states.BLOCKED, RESERVED_FOR_ANOTHER)
        elif misfit.over_budget:
            self.wait(pods, states.OVER_BUDGET, self.forecast.state.teams.why_held(misfit.over_budget))
        elif misfit.pool:
            why = f"kube-scheduler would give it a GPU of GPUPool {misfit.pool}, which is kept for other namespaces"
            self.wait(pods, states.BLOCKED, why)
        else:
            quota, resource = self.forecast.state.teams.entries[misfit.entry]
            limit = quota.limit[resource]
            asker = "its PodGroup needs" if len(pods) > 1 else "it needs"
            if misfit.amount > sum(each.least[misfit.entry] for each in pods):
                asker = "the devices that kube-scheduler would choose for it have"
            needs = f"{asker} {spelt(resource, misfit.amount)}"
            lack = "is less than that" if misfit.amount > limit else "leaves less than that"
            why = f"{needs}, and the limit of {quota}, {spelt(resource, limit)}, {lack}"
            self.wait(pods, states.OVER_QUOTA, why, quota)

    def wait(self, pods: Pods, state: str, why: str, quota: Quota | None = None) -> None:
        self.plan.waiting += pods
        for each in pods:
            self.decide(each, self._admission(each, state, message=one_line(why), quota=quota.key if quota else ""))

    def wait_for_room(self, pending: PendingPod, why: str, *, ungates: bool) -> None:
        """Its `since` is when the scheduler, and so an autoscaler, first saw it wait."""
        old = pending.admission
        is_known = old and old.state == states.NO_ROOM and old.since
        since = old.since if old and is_known else self.forecast.state.now * (ungates or not pending.is_gated)
        avoided = self._dear_nodes(pending) if ungates and pending.is_gated else ()
        admission = self._admission(pending, states.NO_ROOM, message=one_line(why), since=since)
        self.plan.waiting.append(pending)
        self.decide(pending, admission, ungates=ungates, avoided=avoided)

    def wait_for_nodes(self, gang: Pods, why: str) -> None:
        """Its pods keep their gates, so an autoscaler learns of them by their condition."""
        self.plan.waiting += gang
        for each in gang:
            old = each.admission
            since = old.since if old and old.needs_nodes else self.forecast.state.now
            self.decide(each, self._admission(each, states.POD_GROUP, message=one_line(why), since=since))

    def _dear_nodes(self, pending: PendingPod) -> list[str]:
        """Those on which it is likeliest to exceed a limit. Once it has no gate, it cannot be steered any more."""
        teams = self.forecast.state.teams
        if not any(entry in teams.limits for each in pending.claims for entry in each.most - each.least):
            return []
        options = list(self.forecast.emptied(pending))
        dear = [each for each in options if teams.exceeded(each.charge, self.forecast.usage.used)]
        dear = dear or [each for each in options if (each.charge - pending.least).keys() & teams.limits.keys()]
        labels = (self.forecast.nodes[each.node].node["metadata"].get("labels", {}) for each in dear)
        return [it[HOSTNAME_LABEL] for it in labels if HOSTNAME_LABEL in it] if len(dear) < len(options) else []

    def decide(
        self,
        pending: PendingPod,
        admission: Admission | None,
        *,
        ungates: bool = False,
        node: str = "",
        avoided: Sequence[str] = (),
    ) -> None:
        if admission != pending.admission or (ungates and pending.is_gated):
            self.plan.decisions.append(Decision(pending, admission, ungates and pending.is_gated, node, avoided))

    def _admission(self, pending: PendingPod, state: str, **fields: Any) -> Admission:
        old = pending.admission
        kept: dict[str, Any] = {"expirations": old.expirations, "expired_at": old.expired_at} if old else {}
        return Admission(uid=pending.pod.uid, state=state, **fields | kept)


def _gpus_on(node: str, assignments: Sequence[Assignment]) -> tuple[str, ...]:
    """A gang's pods have theirs in common, since the scheduler may take those that are alike in any order."""
    return tuple(sorted({gpu for each in assignments if each.node == node for gpu in each.gpus}))
