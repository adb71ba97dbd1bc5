"""Whether preemption would let some pods run, and if not, why."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dra_driver.model.kube.pod import DEFAULT_SCHEDULER
from dra_driver.planning.queueing.forecast import Forecast
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.preemption.search import Room, VictimSearch
from dra_driver.planning.queueing.preemption.victims import Tenants, VictimRules, pods_of, uids_of
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError

_PAUSE_SECONDS = 300  # after an admission that came to nothing. It doubles each time.
_MOST_SPARED = 32  # tries for one group
_UNCERTAIN = "the controller cannot tell all that it needs, such as another driver's devices or an unbound local volume"


class PreemptionPlan(NamedTuple):
    forecast: Forecast
    """With the victims gone, and the pods in their place."""
    rooms: Sequence[Room]
    """One for each pod."""
    cause: str
    """What the victims are told."""
    is_dry_run: bool


def why_no_preemption(pending: PendingPod, tenants: Tenants) -> str | None:
    """Whichever pods are in its way. Raises DriverError."""
    state = tenants.state
    pod = pending.pod
    admission = pending.admission
    if not pod.may_preempt:
        return "its preemptionPolicy is Never"
    if tenants.is_of_kueue(pod):
        return "Kueue manages it"
    if pod.scheduler != DEFAULT_SCHEDULER:
        return f"it is for the scheduler {pod.scheduler}"
    if not pending.has_known_needs(state):
        return _UNCERTAIN
    expirations = min(admission.expirations, 10) if admission else 0
    if admission and expirations and state.now < admission.expired_at + _PAUSE_SECONDS * 2 ** (expirations - 1):
        return "kube-scheduler did not place it when it last had room"
    return None


def make_room(forecast: Forecast, pods: Sequence[PendingPod], tenants: Tenants) -> PreemptionPlan | str:
    """For all of them, or else why not. A team reclaims if it can, and only then goes by priority.

    Raises DriverError.
    """
    teams = forecast.state.teams
    least = pods[0].least
    guarantees = [
        (it.entries[name], most) for it in teams.teams_of(pods[0].pod.namespace) for name, most in it.guaranteed.items()
    ]
    has_guarantee = any(forecast.usage.expected[entry] + max(least[entry], 1) <= most for entry, most in guarantees)
    obstacles = set[str]()
    for is_dry_run in sorted({each.dry_run for each in teams.preemption.values()}):
        for reclaims in (True, False) if has_guarantee else (False,):
            trial = forecast.copy()
            rooms = []
            spared = set[str]()
            for pending in pods:
                search = VictimSearch(pending, VictimRules(trial, pending.pod, tenants, reclaims, is_dry_run), spared)
                try:
                    room = search.cheapest()
                except UnreadableSelectorError:
                    return _UNCERTAIN
                if not room:
                    break
                trial.promise(room.assignment, pods_of(room.victims))
                rooms.append(room)
            else:
                plan = PreemptionPlan(trial, rooms, _cause(forecast, rooms[0], reclaims=reclaims), is_dry_run)
                rules = VictimRules(forecast, pods[0].pod, tenants, reclaims, is_dry_run)
                return _with_fewer_victims(plan, rules) if len(pods) > 1 else plan
            obstacles = spared if is_dry_run or not obstacles else obstacles
    if obstacles:
        return "the pods in its way " + ", or ".join(sorted(obstacles))
    return "no node with a pool that allows it would then meet all of its requests and constraints"


def _with_fewer_victims(plan: PreemptionPlan, rules: VictimRules) -> PreemptionPlan:
    """A later pod's victims may make room for the earlier pods of its group too. The dearest are spared first."""
    victims = [victim for room in plan.rooms for victim in room.victims]
    for victim in sorted(victims, key=lambda each: rules.cost([each]), reverse=True)[:_MOST_SPARED]:
        others = [each for each in victims if each is not victim]
        trial = rules.forecast.copy()
        trial.leaving |= uids_of(others)
        rooms: list[Room] = []
        for pending, node, *_ in (each.assignment for each in plan.rooms):
            found = VictimSearch(pending, replace(rules, forecast=trial, pod=pending.pod)).without_victims(node)
            if not found:
                break
            trial.promise(found)
            rooms.append(Room(found, [] if rooms else others))
        else:
            plan = plan._replace(forecast=trial, rooms=rooms)
            victims = others
    return plan


def _cause(forecast: Forecast, room: Room, *, reclaims: bool) -> str:
    """Of a pod in another namespace, a tenant learns only the UID."""
    pod = room.assignment.pending.pod
    quotas = forecast.state.teams.guarantees(pod.namespace, room.assignment.charge, forecast.usage.expected)
    if reclaims and quotas:
        return f"{quotas[0]} reclaims its guarantee for the pod with UID {pod.uid}"
    return f"the pod with UID {pod.uid} has the higher priority {pod.priority}, and needs its GPUs"
