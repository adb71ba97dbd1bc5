"""What one pass of maintenance has decided."""

import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from dra_driver.model.api.device import ClaimLimits
from dra_driver.model.api.maintenance.device_spec import Cordon, Reservation
from dra_driver.model.common.errors import DriverError, one_line, some
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.state import GpuDevice, MaintenanceState
from dra_driver.planning.maintenance.tenants import why_left
from dra_driver.planning.scheduling.eviction.budgets import budgets_of, spend

REMEDIATION_EVICTION = "GPURemediationEviction"
UPDATE_EVICTION = "GPUUpdateEviction"
REBALANCING_EVICTION = "GPURebalancingEviction"
IDLE_EVICTION = "GPUIdleEviction"


class Purpose(NamedTuple):
    reason: str
    """Of the pods' Events."""
    cause: str
    pool: str
    """The one that asks for the evictions."""
    is_dry_run: bool = False


@dataclass
class MaintenancePlan:
    patches: dict[str, tuple[GpuDevice, Object]] = field(default_factory=dict)
    """By the name of a GPUDevice, a merge patch of its spec."""
    evictions: dict[str, tuple[Pod, Purpose]] = field(default_factory=dict)
    """By UID, so that a pod with several GPUs has one."""
    spent: Counter[tuple[str, str]] = field(default_factory=Counter)
    """What those take of each PodDisruptionBudget."""
    warnings: dict[str, tuple[Pod, str, str]] = field(default_factory=dict)
    """By the name of an Event, which is written once: its pod, its reason and its message."""
    needs_fresh_usage: bool = False
    is_under_way: bool = False
    """It waits for something that no change of a GPUDevice will tell of."""

    def set_cordon(self, gpu: GpuDevice, by: str, cordon: Cordon | None) -> None:
        if gpu.spec.cordons.get(by) != cordon:
            self._patch_of(gpu).setdefault("cordons", {})[by] = cordon and cordon.model_dump(mode="json", by_alias=True)

    def set_reservation(self, gpu: GpuDevice, reservation: Reservation | None) -> None:
        self._patch_of(gpu)["reservation"] = reservation and reservation.as_json()

    def set_limits(self, gpu: GpuDevice, claim_uid: str, limits: ClaimLimits | None) -> None:
        if gpu.spec.limits.get(claim_uid) != limits:
            change = limits and limits.model_dump(mode="json", by_alias=True)
            self._patch_of(gpu).setdefault("limits", {})[claim_uid] = change

    def warn(self, pod: Pod, reason: str, message: str) -> str:
        """Gives the name of the Event."""
        name = f"{pod.uid}.{zlib.crc32(message.encode()):08x}"
        self.warnings[name] = pod, reason, message
        return name

    def record(self, gpu: GpuDevice, now: datetime, action: str, message: str, **more: str) -> None:
        self._patch_of(gpu)["history"] = gpu.spec.history_with(now, action, one_line(message), **more)

    def evict(self, pods: Sequence[Pod], purpose: Purpose) -> None:
        for pod in (each for each in pods if not (each.is_terminating or self.evicts(each))):
            self.evictions[pod.uid] = pod, purpose

    def evicts(self, pod: Pod) -> bool:
        return pod.uid in self.evictions and not self.evictions[pod.uid][1].is_dry_run

    def _patch_of(self, gpu: GpuDevice) -> Object:
        return self.patches.setdefault(gpu.object_name, (gpu, {}))[1]


def drain(
    state: MaintenanceState,
    plan: MaintenancePlan,
    gpu: GpuDevice,
    cordon: Cordon,
    pods: Sequence[Pod],
    purpose: Purpose,
) -> str:
    """Evicts those of the pods that can go now, and says what the cordon waits for."""
    plan.is_under_way = True
    if cordon.claims is None and state.holders.is_offered(gpu.node, gpu.name):
        return "waits for the plugin to withdraw the GPU"
    obstacles = []
    for pod in (each for each in pods if not (each.is_terminating or plan.evicts(each))):
        claim = state.holders.joined_claim(pod, gpu.node, gpu.name, cordon.since)
        if obstacle := why_left(pod, claim) if claim else why_refused(state, pod, plan.spent):
            obstacles.append(obstacle)
        else:
            plan.evict([pod], purpose)
    return one_line(some(obstacles, 3)) if obstacles else "waits for its pods to end"


def why_refused(state: MaintenanceState, pod: Pod, spent: Counter[tuple[str, str]]) -> str | None:
    """Why the pod's eviction would fail now. If it would not, it is added to what is `spent` of the budgets."""
    if pod.uid in state.unevictable:
        return f"{pod} cannot be evicted: {state.unevictable[pod.uid]}"
    try:
        budgets = state.lookups.budgets(pod.namespace)
    except DriverError as error:
        return f"{pod} cannot be evicted: {error}"
    if spend(pod, budgets, spent):
        return None
    names = " and ".join(each["metadata"]["name"] for each in budgets_of(pod, budgets))
    return f"{pod} waits for the PodDisruptionBudget {names}"
