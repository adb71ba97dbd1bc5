"""Evicting the pods that have left their GPUs idle for a pool's evictAfter, after a warning."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from dra_driver.model.api.maintenance.idle import IdleRule, opts_out, rule_for
from dra_driver.model.api.parse import spelt_duration
from dra_driver.model.api.usage import GpuUsage
from dra_driver.model.common.objects import timestamp
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.plan import IDLE_EVICTION, MaintenancePlan, Purpose, why_refused
from dra_driver.planning.maintenance.state import GpuDevice, Idle, MaintenanceState

_WARNING = "GPUIdle"
_LONGEST_NOTICE_SECONDS = 900
_NOTICES_IN_A_LIMIT = 4
_FRESH_SECONDS = 5  # of the reading by which a pod is evicted


class _Hold(NamedTuple):
    pool: str
    rule: IdleRule
    limit: int
    idle: Idle


def idle_claims(gpu: GpuUsage, before: Mapping[str, Idle]) -> dict[str, Idle]:
    """By UID, those whose every device on the GPU is known to be idle. `before` is from the last scrape."""
    found: dict[str, list[Idle | None]] = {}
    for key, each in gpu.tenants.items():
        idle = Idle(each.idle_since, each.idle_seconds) if each.idle_since and each.idle_seconds else None
        found.setdefault(key.partition("/")[0], []).append(idle)
    idle_now = {uid: max(filter(None, devices)) for uid, devices in found.items() if all(devices)}
    return {uid: it._replace(is_advancing=before.get(uid, it).seconds < it.seconds) for uid, it in idle_now.items()}


def plan_idle_evictions(state: MaintenanceState, plan: MaintenancePlan) -> None:
    """A pod goes only once each of its GPUs has been idle for as long as that GPU's rule says."""
    gpus = {(each.node, each.name): each for each in state.gpus}
    for pod in _candidates(state):
        holds = list(_holds_of(pod, state, gpus))
        if holds and all(holds):
            _plan_for(pod, list(filter(None, holds)), state, plan)


def _plan_for(pod: Pod, holds: Sequence[_Hold], state: MaintenanceState, plan: MaintenancePlan) -> None:
    last = max(holds, key=lambda each: each.limit - each.idle.seconds)
    left = last.limit - last.idle.seconds
    notice = max(1, min(_LONGEST_NOTICE_SECONDS, last.limit // _NOTICES_IN_A_LIMIT))
    if left > notice:
        return
    cause = (
        f"it has not used its GPU since {timestamp(last.idle.since)}, "
        f"and GPUPool {last.pool} has evictAfter: {spelt_duration(last.limit)}"
    )
    if any(each.rule.dry_run for each in holds):
        if left <= 0:
            plan.evict([pod], Purpose(IDLE_EVICTION, cause, last.pool, is_dry_run=True))
        return
    message = f"the pod will be evicted in {spelt_duration(notice)} unless it uses its GPU: {cause}"
    warned_at = state.warned_at.get(plan.warn(pod, _WARNING, message))
    if left > 0 or not warned_at or state.now < warned_at + timedelta(seconds=notice):
        return
    if why_refused(state, pod, plan.spent) or not all(each.idle.is_advancing for each in holds):
        return
    if state.idle_age <= _FRESH_SECONDS:
        plan.evict([pod], Purpose(IDLE_EVICTION, cause, last.pool))
    else:
        plan.needs_fresh_usage = True


def _candidates(state: MaintenanceState) -> list[Pod]:
    """A DaemonSet would only start its pod again."""
    pods: dict[str, Pod] = {}
    for gpu in state.gpus:
        if state.spec_of(gpu.pool).evicts_idle_pods and state.idle.get(gpu.uuid) and state.is_current(gpu):
            pods |= {each.uid: each for each in state.holders.pods_on(gpu.node, gpu.name, state.idle[gpu.uuid].keys())}
    running = (each for each in pods.values() if each.phase == "Running" and not each.is_terminating)
    return [each for each in running if not (each.controller and each.controller.kind == "DaemonSet")]


def _holds_of(pod: Pod, state: MaintenanceState, gpus: Mapping[tuple[str, str], GpuDevice]) -> Iterator[_Hold | None]:
    """None for each that keeps the pod from being evicted."""
    for claim in state.holders.claims_of(pod):
        for name in {gpu_name_of(each.device) for each in claim.held(state.snapshot.driver)}:
            gpu = gpus.get((pod.node_name or "", name))
            idle = state.idle.get(gpu.uuid, {}).get(claim.uid) if gpu else None
            qos = next((each.qos for each in gpu.claims if each.uid == claim.uid), None) if gpu else None
            if not (gpu and gpu.pool and idle and qos):
                yield None
                continue
            rule = rule_for(state.spec_of(gpu.pool).idle, qos)
            is_exempt = rule.allow_opt_out and opts_out(pod.annotations)
            yield _Hold(gpu.pool, rule, rule.evict_after, idle) if rule.evict_after and not is_exempt else None
