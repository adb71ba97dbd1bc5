"""Following the pods that an earlier pass has admitted, or has reserved room for."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set

from dra_driver.model.api.teams.admission import Admission
from dra_driver.model.kube.pod import DEFAULT_SCHEDULER, Pod
from dra_driver.planning.queueing.forecast import Assignment, Forecast, Misfit
from dra_driver.planning.queueing.groups import gang_of
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.plan import RESERVED_FOR_ANOTHER, Decider, Pods
from dra_driver.planning.queueing.state import QueueState
from dra_driver.planning.scheduling.eviction.budgets import breaks_a_budget
from dra_driver.planning.scheduling.scoring.gate import GATE as STEERING_GATE
from dra_driver.planning.scheduling.scoring.gpus import distance
from dra_driver.planning.scheduling.scoring.pod_placement import PodPlacement, placement_of

BACKLOG_SECONDS = 120  # for a pod that the scheduler has not looked at
_SETTLE_SECONDS = 0.3  # by then, each replica's webhook knows of a reservation
_RIVAL_SECONDS = 0.02  # for the scheduler to try one pod
_MOST_RIVALS = 500

_Gpu = tuple[str, str]
"""The names of its node and of itself."""


def still_admitted(decider: Decider, pods: Pods, rivals: int) -> list[PendingPod]:
    """The others go back in line. `rivals` is how many pods the scheduler tries whenever room comes free.

    A pod keeps its gate until the unlike pods of its group that go before it on its node have their devices.
    """
    staying = []
    ahead = defaultdict[object, set[object]](set)
    for pending in sorted(pods, key=lambda each: each.order):
        (admission,) = _admissions([pending])
        requests = tuple(each.requests for each in pending.claims)
        others = ahead[pending.pod.group or pending.pod.uid, admission.node]
        if _stays_admitted(decider, pending, admission, rivals, is_next=others <= {requests}):
            staying.append(pending)
            others.add(requests)
    return staying


def _stays_admitted(decider: Decider, pending: PendingPod, admission: Admission, rivals: int, *, is_next: bool) -> bool:
    forecast = decider.forecast
    now = forecast.state.now
    pod = pending.pod
    has_verdict = pod.is_unschedulable or pod.has_scheduler_error
    if now > admission.until + (0 if has_verdict else BACKLOG_SECONDS):
        decider.expire([pending])
        return True
    with decider.reporting([pending]):
        # Its own room holds even if the scheduler would first try another pod's, which is soon taken.
        own = _in_their_room(forecast.copy(), [pending], [admission], is_now=True) if admission.gpus else None
        found = own[0] if own else forecast.place(pending)
        if isinstance(found, Misfit):
            if pod.is_unschedulable or pending.is_gated or found.is_reserved:
                return False
            forecast.usage.expected.update(pending.least)
        elif any(charge - Counter(admission.charges.get(name, {})) for name, charge in found.charges.items()):
            return False
        else:
            forecast.assume(found)
            decider.plan.overlooked += [pod] * pod.is_unschedulable
        # While one of those is being refused its room, the room would seem taken to it.
        is_quiet = now >= admission.since + _SETTLE_SECONDS + _RIVAL_SECONDS * min(rivals, _MOST_RIVALS)
        decider.plan.is_hurried |= pending.is_gated and is_next
        decider.decide(pending, admission, ungates=is_next and (is_quiet or not rivals), node=admission.node)
    return True


def freed_gpus(state: QueueState, reservations: Iterable[Pods]) -> set[_Gpu]:
    """Those of the reservations whose victims have all been evicted."""
    evicting = (each for each in map(_admissions, reservations) if any(it.victims for it in each))
    return {gpu for each in evicting if not _running_victims(state, each) for gpu in _gpus(each)}


def stays_reserved(decider: Decider, pods: Pods, unready: Set[str], freed: Set[_Gpu]) -> bool:
    """False if they go back in line. `freed` is what `freed_gpus` gives."""
    forecast = decider.forecast
    state = forecast.state
    admissions = _admissions(pods)
    first = admissions[0]
    victims = _running_victims(state, admissions)
    if state.now > first.until:
        decider.expire(pods)
        return True
    with decider.reporting(pods):
        group = pods[0].pod.group
        if group and decider.holds_as_a_gang(pods) and gang_of(state, group, pods, unready).lacking:
            return False
        is_settled = state.now >= first.since + _SETTLE_SECONDS
        decider.plan.is_hurried |= not is_settled
        if is_settled and first.allocates:
            decider.plan.to_label += [each for each in pods if not each.has_reservation_label]
        # What another pod's victims free is that pod's.
        may_take = not victims or freed.isdisjoint(_gpus(admissions))
        if is_settled and may_take and _hand_over(decider, pods, admissions):
            return True
        has_room = victims and may_take and not is_settled and not isinstance(forecast.place_all(pods)[1], Misfit)
        if not _promise(forecast, pods, admissions, victims):
            return False
        if not has_room and all(_may_evict(each, is_settled=is_settled) for each in pods):
            decider.evict(victims, first.cause, pods[0].pod)
        decider.plan.waiting += pods
    return True


def takes_reserved_gpus(decider: Decider, pending: PendingPod) -> bool:
    """Whether GPUs that `defrag` or rebalancing keeps for it have room now. It then gets them as after a preemption."""
    forecast = decider.forecast
    if not (gpus := forecast.state.gpus_reserved_for.get(pending.pod.uid)):
        return False
    room = gpus[0].admission.model_copy(update={"gpus": tuple(each.name for each in gpus)})
    trial = forecast.copy()
    found = _in_their_room(trial, [pending], [room], is_now=True)
    if not found or forecast.other_holders(found) - {room.uid}:
        return False
    forecast.adopt(trial)
    decider.reserve(found, cause=gpus[0].reservation.reason or "its GPU is reserved", keeps_gate=True)
    return True


def takes_best_gpus(decider: Decider, pending: PendingPod) -> bool:
    """Whether it is steered to GPUs that the order of the slices would not give it. It then gets them the same way."""
    pod = pending.pod
    forecast = decider.forecast
    is_steered = pending.is_gated and STEERING_GATE in pod.gates and forecast.state.teams.is_steered(pod.namespace)
    if not is_steered or decider.plan.awaits_reserved_gpus:
        return False
    own = placement_of(pod.annotations) or PodPlacement()
    if not ((own.gpu or pending.size[0] > 1) and _could_start(forecast.state, pending)):
        return False
    nodes = forecast.nodes | {each.node: forecast.later(each.node) for each in forecast.promised}
    options = [
        *filter(None, (forecast.best_on(pending, it, own.gpu) for it in forecast.state.scorer.best_nodes(pod, nodes)))
    ]
    distances = [distance(nodes[each.node], set(each.gpus)) for each in options]
    farthest = max((distance(nodes[each.node], nodes[each.node].untainted) for each in options), default=0)
    if not (options and (own.gpu or min(distances) < farthest)):
        return False
    best = options[distances.index(min(distances))]
    forecast.assume(best)
    decider.reserve([best], cause="it is steered to these GPUs", keeps_gate=True)
    return True


def is_kept_out(forecast: Forecast, pending: PendingPod) -> bool:
    """By another pod's reservation, as far as the last pass and the scheduler have said."""
    admission = pending.admission
    is_refused = pending.pod.has_scheduler_error and forecast.reserved
    return bool(is_refused or (admission and admission.message == RESERVED_FOR_ANOTHER))


def _could_start(state: QueueState, pending: PendingPod) -> bool:
    """As soon as the controller has allocated its claims. Otherwise it would hold GPUs while it waits."""
    pod = pending.pod
    if pod.scheduler != DEFAULT_SCHEDULER or pod.group or pending.has_extended_resources:
        return False
    return pending.has_known_needs(state)


def _may_evict(pending: PendingPod, *, is_settled: bool) -> bool:
    """A pod that has no gate may once the scheduler too has found no room for it, or none that it may have."""
    if pending.is_gated or pending.pod.has_scheduler_error:
        return is_settled
    return pending.pod.is_unschedulable


def _admissions(pods: Pods) -> list[Admission]:
    return [each.admission for each in pods if each.admission]


def _gpus(admissions: Sequence[Admission]) -> set[_Gpu]:
    return {(each.node, gpu) for each in admissions for gpu in each.gpus}


def _running_victims(state: QueueState, admissions: Sequence[Admission]) -> list[Pod]:
    uids = {uid for each in admissions for uid in each.victims} & state.pods.keys()
    return [state.pods[uid] for uid in sorted(uids) if not state.pods[uid].is_terminating]


def _hand_over(decider: Decider, pods: Pods, admissions: Sequence[Admission]) -> bool:
    """Whether they all fit now, in their own room or elsewhere.

    A claim that is seen with its label shows that every allocation from before the reservation has been seen too.
    """
    forecast = decider.forecast
    trial = forecast.copy()
    own = _in_their_room(trial, pods, admissions, is_now=True) if admissions[0].allocates else None
    if own:
        forecast.adopt(trial)
        decider.plan.to_allocate += own if all(each.has_reservation_label for each in pods) else ()
        return True
    trial, found = forecast.place_all(pods)
    if isinstance(found, Misfit) or forecast.other_holders(found) - forecast.for_the_scheduler:
        return False
    forecast.adopt(trial)
    decider.admit(found, reserves=True)
    return True


def _promise(forecast: Forecast, pods: Pods, admissions: Sequence[Admission], running: Sequence[Pod]) -> bool:
    """Whether their victims that are `running` can still be evicted, and would still make room."""
    state = forecast.state
    budgets = [it for namespace in {each.namespace for each in running} for it in state.lookups.budgets(namespace)]
    if any(each.uid in state.unevictable for each in running) or breaks_a_budget(running, budgets):
        return False
    trial = forecast.copy()
    trial.leaving |= {each.uid for each in running}
    if not _in_their_room(trial, pods, admissions, is_now=False):
        return False
    forecast.adopt(trial)
    return True


def _in_their_room(
    trial: Forecast, pods: Pods, admissions: Sequence[Admission], *, is_now: bool
) -> list[Assignment] | None:
    """Adds them to `trial`, which is of no use if they do not all fit."""
    assignments = []
    for pending, admission in zip(pods, admissions, strict=True):
        if admission.node not in trial.nodes:
            return None
        node = trial.nodes[admission.node] if is_now else trial.later(admission.node)
        node_filter = trial.filter_for(pending)
        found = trial.assignment(pending, node, set(admission.gpus))
        is_open = node_filter.suits(node) and node_filter.accepts(node, frozenset() if is_now else trial.leaving)
        if not (found and is_open) or trial.misfit(pending.pod, found.charge, found.pools):
            return None
        (trial.assume if is_now else trial.promise)(found)
        assignments.append(found)
    return assignments
