"""All that a decision about one GPU rests on."""

from collections.abc import Set
from dataclasses import dataclass, field, replace

from dra_driver.model.api.device import LimiterCheck
from dra_driver.model.hardware.gpu import Gpu, GpuInstance, GpuState, Partition, Slot
from dra_driver.model.state.applied_config import PoolPolicy
from dra_driver.model.state.record import GpuRecord
from dra_driver.planning.gpu.shutdown_request import MIG_MANAGER_LABEL


@dataclass(frozen=True)
class GpuView:
    state: GpuState
    record: GpuRecord
    policy: PoolPolicy = field(default_factory=PoolPolicy)
    limiter_check: LimiterCheck | None = None

    @property
    def gpu(self) -> Gpu:
        return self.state.gpu

    @property
    def foreign_instances(self) -> tuple[GpuInstance, ...]:
        """Those that the driver did not make, and never destroys."""
        owned = self.record.owned_slots
        return tuple(instance for instance in self.state.instances if instance.slot not in owned)

    def without_instances_in(self, slots: Set[Slot]) -> "GpuView":
        instances = tuple(instance for instance in self.state.instances if instance.slot not in slots)
        return replace(self, state=replace(self.state, instances=instances))

    @property
    def foreign_partitions(self) -> tuple[Partition, ...]:
        instances = sorted(self.foreign_instances, key=lambda instance: (instance.slot.size, instance.slot.start))
        return tuple(Partition(self.gpu, each.slot, compute) for each in instances for compute in each.computes)

    @property
    def may_make_partitions(self) -> bool:
        return not (self.gpu.vgpu_guest or self.policy.mig_is_managed)

    @property
    def why_mode_is_fixed(self) -> str | None:
        """Why the driver may not switch MIG mode, with the remedy. None if it may."""
        if not self.gpu.supports_mig:
            return "it does not support MIG"
        if self.gpu.vgpu_guest:
            return "it is a vGPU, whose mode is set on its host"
        if self.policy.mig_is_managed:
            return (
                f"the GPU Operator's MIG manager owns its layout; label the node {MIG_MANAGER_LABEL}=false to end that"
            )
        if not self.gpu.switches_mig_mode_live:
            return "it needs a reset to switch MIG mode, which is left to you: use nvidia-smi -mig and reboot"
        if not self.policy.spec.lists("MIG"):
            return "no GPUPool that lists MIG selects it, so its MIG mode is never switched"
        if self.state.mig_pending != self.state.mig_enabled and self.record.found.mig_enabled is None:
            return "someone else's switch of MIG mode is pending; complete it or take it back with nvidia-smi -mig"
        return None
