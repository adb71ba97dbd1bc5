"""Moving a tenant from a GPU whose tenants wait for each other to an idle one, and ending reservations.

A move begins as a reservation of the idle GPU. Only once that is stored is the pod evicted, and the queue then gives
the GPU to the pod's replacement.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from itertools import islice

from dra_driver.model.api.device import HEALTHY
from dra_driver.model.api.maintenance.device_spec import REBALANCED, HistoryEntry, Reservation
from dra_driver.model.api.maintenance.settings import RebalancingSpec
from dra_driver.model.common.errors import DriverError
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.loads import Load
from dra_driver.planning.maintenance.plan import REBALANCING_EVICTION, MaintenancePlan, Purpose, why_refused
from dra_driver.planning.maintenance.state import GpuDevice, MaintenanceState
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules
from dra_driver.planning.scheduling.eviction.reservations import SPARE_SECONDS, holder_of
from dra_driver.planning.scheduling.eviction.search import requests_of_replacement
from dra_driver.planning.scheduling.snapshot import Snapshot

_SETTLE = timedelta(seconds=2)  # by then, each replica's webhook knows of a reservation
_REMEMBERED = timedelta(days=1)
_LONGEST_GRACE_SECONDS = 600  # the idle GPU takes no other pod meanwhile
_MOST_TARGETS = 32  # for one pod
_MOST_PODS = 64  # in one pass over a pool


def plan_rebalancing(state: MaintenanceState, plan: MaintenancePlan) -> None:
    for pool, gpus in state.by_pool.items():
        settings = state.spec_of(pool).rebalancing
        is_on = bool(settings and settings.enabled and pool in state.open_pools)
        reserved = [(gpu, gpu.spec.reservation) for gpu in gpus if gpu.spec.reservation]
        for gpu, reservation in reserved:
            plan.is_under_way = True
            if not _goes_on(state, plan, gpu, reservation, may_evict=is_on and not (settings and settings.dry_run)):
                plan.set_reservation(gpu, None)
        if pool and settings and is_on and not reserved:
            _begin_a_move(state, plan, pool, settings, gpus)


def _goes_on(
    state: MaintenanceState, plan: MaintenancePlan, gpu: GpuDevice, reservation: Reservation, *, may_evict: bool
) -> bool:
    """Whether the reservation stays."""
    holder = holder_of(reservation, state.snapshot.pods)
    if state.now >= reservation.until or (holder and holder.node_name):
        return False
    if not reservation.owner:
        return bool(holder)
    pod = state.holders.pods.get(reservation.pod)
    if holder or not pod or pod.is_terminating or state.now < reservation.since + _SETTLE:
        return True
    if not (may_evict and _is_in_service(state, gpu) and _target_for(state, pod, [gpu])):
        return False
    plan.evict([pod], Purpose(REBALANCING_EVICTION, reservation.reason, gpu.pool or ""))
    return True


def _begin_a_move(
    state: MaintenanceState, plan: MaintenancePlan, pool: str, settings: RebalancingSpec, gpus: Sequence[GpuDevice]
) -> None:
    """A GPU rests after a move to it or from it. For a day, no workload leaves a GPU that it came to, or goes back."""
    moves = [(gpu.uuid, it) for gpu in gpus for it in gpu.spec.history if it.action == REBALANCED]
    cool = state.now - timedelta(seconds=settings.cool_down)
    resting = {uuid for target, each in moves if each.time > cool for uuid in (target, each.source)}
    recent = [(target, each) for target, each in moves if each.time > state.now - _REMEMBERED]
    loads = ((gpu, state.loads.get(gpu.uuid, Load())) for gpu in gpus if gpu.uuid not in resting)
    ready = [(gpu, load) for gpu, load in loads if _is_in_service(state, gpu)]
    lasting = max(settings.interval, 1)
    idle = sorted((gpu for gpu, load in ready if (load.idle_seconds or 0) >= lasting), key=lambda it: it.tenant_count)
    busy = [(gpu, load) for gpu, load in ready if idle and (load.busy_seconds or 0) >= lasting]
    busy.sort(key=lambda each: -len(each[1].tenants))
    candidates = ((gpu, pod) for gpu, load in busy for pod in _cheapest_first(state, gpu, load))
    for source, pod in islice(candidates, _MOST_PODS):
        owner = pod.controller.uid if pod.controller else ""
        if target := _target_for(state, pod, _open_to(owner, source, idle, recent)):
            cause = f"the tenants of {source} have long waited for each other, and {target} is idle"
            if settings.dry_run:
                plan.evict([pod], Purpose(REBALANCING_EVICTION, cause, pool, is_dry_run=True))
            else:
                plan.set_reservation(target, _reservation_for(state, pod, owner, cause))
                plan.record(target, state.now, REBALANCED, f"{pod} from {source}", owner=owner, source=source.uuid)
            return


def _is_in_service(state: MaintenanceState, gpu: GpuDevice) -> bool:
    return gpu.state == HEALTHY and not gpu.spec.cordons and state.is_current(gpu)


def _cheapest_first(state: MaintenanceState, gpu: GpuDevice, load: Load) -> Iterator[Pod]:
    """Those that compete there and have nothing else: by priority, the memory to load again, and the time run."""
    costs = []
    for claim in state.holders.claims_on(gpu.node, gpu.name):
        pods = state.holders.pods_of([claim])
        if claim.uid in load.tenants and len(pods) == 1 and len(pods[0].claims) == len(claim.results) == 1:
            costs.append((pods[0], load.tenants[claim.uid].memory_mib or 0))
    costs.sort(key=lambda each: each[0].created, reverse=True)
    costs.sort(key=lambda each: (each[0].priority, each[1]))
    return (pod for pod, _ in costs if not (pod.is_terminating or pod.group))


def _open_to(
    owner: str, source: GpuDevice, idle: Sequence[GpuDevice], recent: Sequence[tuple[str, HistoryEntry]]
) -> list[GpuDevice]:
    own = [(target, each.source) for target, each in recent if each.owner == owner]
    if any(target == source.uuid for target, _ in own):
        return []
    left = {uuid for _, uuid in own}
    return [each for each in idle if each.uuid not in left][:_MOST_TARGETS]


def _target_for(state: MaintenanceState, cached: Pod, gpus: Sequence[GpuDevice]) -> GpuDevice | None:
    """The first with room for the pod's replacement, if `defrag` too would move the pod."""
    if not gpus or cached.grace_seconds > _LONGEST_GRACE_SECONDS or why_refused(state, cached, Counter()):
        return None
    with suppress(DriverError):
        pod = state.lookups.whole_pod(cached)
        holds = {pool: least for pool, least in state.holds.items() if pool == gpus[0].pool}
        rules = EvictionRules(state.lookups.recreators([cached]), holds=holds)
        if not pod or pod.is_terminating or any(rules.obstacles([pod])):
            return None
        snapshot = state.snapshot
        # With only the pod's own claims, since a snapshot indexes all that it has.
        own = Snapshot(
            snapshot.driver,
            classes=snapshot.classes,
            claims=state.holders.claims_of(pod),
            templates=state.lookups.templates(pod.namespace),
        )
        requests = requests_of_replacement(own, pod) or ()
        open_gpus = (each for each in gpus if requests and each.node in snapshot.nodes)
        return next(
            (it for it in open_gpus if state.search.has_room(pod, requests, snapshot.nodes[it.node], it.name)), None
        )
    return None


def _reservation_for(state: MaintenanceState, pod: Pod, owner: str, cause: str) -> Reservation:
    newest = max(each.created for each in state.snapshot.pods if each.controller and each.controller.uid == owner)
    until = state.now + timedelta(seconds=pod.grace_seconds + SPARE_SECONDS)
    return Reservation(pod=pod.uid, owner=owner, created_after=newest, reason=cause, since=state.now, until=until)
