"""Taking faulty GPUs through their repair: a cordon, evictions, a reset or a reboot, and back into service.

A repair's whole state is its cordon and what the node reports, so a new leader carries on where the last one stopped.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from itertools import takewhile

from dra_driver.model.api.device import DETACHED, FAILED, PASSED, REBOOT, REFUSED, REPLACE, RESET, RUNNING, GpuFault
from dra_driver.model.api.maintenance.device_spec import (
    ADMINISTRATOR,
    FAILING,
    GAVE_UP,
    REMEDIATION,
    REPAIRED,
    UNCORDONED,
    Cordon,
)
from dra_driver.model.api.maintenance.settings import RemediationSpec, most_unavailable
from dra_driver.model.common.errors import one_line
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.plan import REMEDIATION_EVICTION, MaintenancePlan, Purpose, drain
from dra_driver.planning.maintenance.state import GpuDevice, MaintenanceState

_COUNTED = timedelta(days=1)
_WORST_FIRST = (REPLACE, REBOOT, RESET)
_RESETTING = "waits for the plugin to reset it and to run the self-test"
_OFF = RemediationSpec()


def plan_remediation(state: MaintenanceState, plan: MaintenancePlan) -> None:
    for pool, gpus in state.by_pool.items():
        _PoolRepairs(state, plan, pool or "", state.spec_of(pool).remediation or _OFF).run(gpus)


def worst_fault(gpu: GpuDevice) -> GpuFault | None:
    """Of those that will not pass by themselves."""
    return next((each for remedy in _WORST_FIRST for each in gpu.faults if each.remedy == remedy), None)


def needs_repair(gpu: GpuDevice) -> bool:
    return bool(worst_fault(gpu) or (gpu.faulty_claims and not gpu.faults))


def is_left_alone(gpu: GpuDevice) -> bool:
    """Once it is empty, it is an administrator's to repair."""
    return ADMINISTRATOR in gpu.spec.cordons or FAILING in gpu.spec.cordons


def _is_unavailable(gpu: GpuDevice) -> bool:
    """One that was given up on counts until an administrator takes it over, or false alarms would take all in turn."""
    cordons = gpu.spec.cordons
    return REMEDIATION in cordons or (FAILING in cordons and ADMINISTRATOR not in cordons)


@dataclass(frozen=True)
class _PoolRepairs:
    state: MaintenanceState
    plan: MaintenancePlan
    pool: str
    settings: RemediationSpec

    def run(self, gpus: Sequence[GpuDevice]) -> None:
        settings = self.settings
        for gpu in (each for each in gpus if REMEDIATION in each.spec.cordons):
            self._continue(gpu, gpu.spec.cordons[REMEDIATION])
        if not settings.enabled:
            return
        room = most_unavailable(settings.max_unavailable, len(gpus)) - sum(map(_is_unavailable, gpus))
        sick = (it for it in gpus if needs_repair(it) and REMEDIATION not in it.spec.cordons)
        # Those with pods first, since a fault costs those their work.
        for gpu in sorted(filter(self.state.is_current, sick), key=lambda each: not self._pods(each)):
            if is_left_alone(gpu) and not self._pods(gpu):
                continue
            if not _is_unavailable(gpu):
                if room <= 0:
                    continue
                room -= 1
            cordon = self._new_cordon(gpu)
            if settings.dry_run:
                self.plan.evict(self._pods(gpu), self._purpose(cordon))
            else:
                self.plan.set_cordon(gpu, REMEDIATION, cordon)

    def _new_cordon(self, gpu: GpuDevice) -> Cordon:
        since = self.state.now.replace(microsecond=0)
        if fault := worst_fault(gpu):
            return Cordon(reason=fault.message, since=since, boot_id=gpu.boot_id)
        return Cordon(reason=gpu.faulty_claims[0][1], since=since, claims=tuple(uid for uid, _ in gpu.faulty_claims))

    def _pods(self, gpu: GpuDevice) -> list[Pod]:
        """Those that its faults hit."""
        only = None if worst_fault(gpu) else {uid for uid, _ in gpu.faulty_claims}
        return self.state.holders.pods_on(gpu.node, gpu.name, only)

    def _purpose(self, cordon: Cordon) -> Purpose:
        cause = f"{cordon.reason}, and GPUPool {self.pool} has remediation on"
        return Purpose(REMEDIATION_EVICTION, cause, self.pool, self.settings.dry_run)

    def _continue(self, gpu: GpuDevice, cordon: Cordon) -> None:
        result = gpu.reset.result if gpu.reset and gpu.reset.requested == cordon.since else None
        if gpu.reset and result == FAILED:
            self._give_up(gpu, f"it is not fit for use after a reset: {gpu.reset.message}")
        elif result == PASSED:
            self._end(gpu, f"{cordon.reason}; it was reset, and passed the self-test")
        elif result == RUNNING:
            self._wait(gpu, cordon, _RESETTING)
        elif not self.settings.enabled or self.settings.dry_run:
            self.plan.set_cordon(gpu, REMEDIATION, None)
        elif cordon.reset and not (result or self.settings.reset):
            self.plan.set_cordon(gpu, REMEDIATION, cordon.model_copy(update={"reset": None}))
        elif not self.state.is_current(gpu):
            self._wait(gpu, cordon, "waits for its node's plugin")
        elif cordon.claims is not None:
            self._continue_with_partitions(gpu, cordon)
        elif gpu.faults or gpu.state == DETACHED:
            self._continue_with_fault(gpu, cordon, is_refused=result == REFUSED)
        elif cordon.reset and not (result or is_left_alone(gpu) or self.state.holders.pods_on(gpu.node, gpu.name)):
            # As after the reboot that a refused reset has asked for.
            self._wait(gpu, cordon, _RESETTING)
        else:
            self._end(gpu, f"{cordon.reason}; the fault has passed")

    def _continue_with_partitions(self, gpu: GpuDevice, cordon: Cordon) -> None:
        if worst_fault(gpu):
            self.plan.set_cordon(gpu, REMEDIATION, self._new_cordon(gpu))
        elif gpu.faults:
            self._wait(gpu, cordon, "waits for the GPU to answer")
        elif gpu.faulty_claims:
            cordon = cordon.model_copy(update={"claims": tuple(uid for uid, _ in gpu.faulty_claims)})
            self._wait(gpu, cordon, drain(self.state, self.plan, gpu, cordon, self._pods(gpu), self._purpose(cordon)))
        else:
            self._end(gpu, f"{cordon.reason}; no pod has a faulty partition any longer")

    def _continue_with_fault(self, gpu: GpuDevice, cordon: Cordon, *, is_refused: bool) -> None:
        fault = worst_fault(gpu)
        pods = self.state.holders.pods_on(gpu.node, gpu.name)
        if fault and (pods or self.state.holders.is_offered(gpu.node, gpu.name)):
            self._wait(gpu, cordon, drain(self.state, self.plan, gpu, cordon, pods, self._purpose(cordon)))
        elif is_left_alone(gpu) and not pods:
            self.plan.set_cordon(gpu, REMEDIATION, None)
        elif not fault:
            self._wait(gpu, cordon, "waits for the GPU to answer")
        elif fault.remedy == REPLACE:
            self._give_up(gpu, fault.message)
        elif cordon.boot_id not in (None, gpu.boot_id):
            self._give_up(gpu, f"a reboot has not helped: {fault.message}")
        elif self._has_used_up_its_repairs(gpu):
            self._give_up(gpu, self._too_often(cordon.reason))
        elif fault.remedy == REBOOT or is_refused:
            self._wait(gpu, cordon.model_copy(update={"reboot": True}), "waits for a reboot of its node")
        elif self.settings.reset:
            self._wait(gpu, cordon.model_copy(update={"reset": True}), _RESETTING)
        else:
            self._wait(gpu, cordon, "waits for an administrator to reset it, since remediation.reset is off")

    def _wait(self, gpu: GpuDevice, cordon: Cordon, message: str) -> None:
        self.plan.set_cordon(gpu, REMEDIATION, cordon.model_copy(update={"message": message}))

    def _end(self, gpu: GpuDevice, message: str) -> None:
        """A fault that has come since then begins the next repair, with no gap in which the GPU is offered."""
        if self._has_used_up_its_repairs(gpu) and not is_left_alone(gpu):
            self._give_up(gpu, self._too_often(gpu.spec.cordons[REMEDIATION].reason))
        else:
            self.plan.set_cordon(gpu, REMEDIATION, self._new_cordon(gpu) if worst_fault(gpu) else None)
            self.plan.record(gpu, self.state.now, REPAIRED, message)

    def _give_up(self, gpu: GpuDevice, why: str) -> None:
        self.plan.set_cordon(gpu, REMEDIATION, None)
        self.plan.set_cordon(gpu, FAILING, Cordon(reason=one_line(why), since=self.state.now.replace(microsecond=0)))
        self.plan.record(gpu, self.state.now, GAVE_UP, why)

    def _has_used_up_its_repairs(self, gpu: GpuDevice) -> bool:
        entries = takewhile(lambda each: each.action != UNCORDONED, reversed(gpu.spec.history))
        repairs = sum(each.action == REPAIRED and each.time > self.state.now - _COUNTED for each in entries)
        return repairs >= self.settings.max_repairs

    def _too_often(self, fault: str) -> str:
        return f"it has failed {self.settings.max_repairs + 1} times in a day; the last time, {fault}"
