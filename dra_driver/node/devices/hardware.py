"""Carrying out one step with NVML, nvidia-smi, the MPS supervisor or the limiter's files."""

from functools import partial
from pathlib import Path
from typing import assert_never

from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.mps.protocol import DaemonSpec, MpsPaths
from dra_driver.gpu.nvml.control import NvmlControl
from dra_driver.gpu.smi import NvidiaSmi
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import ComputeInstance, Gpu, GpuInstance, TimeSlice
from dra_driver.model.state.record import Daemon, DeviceRef
from dra_driver.node.devices.gpus import Gpus
from dra_driver.planning.prepare import steps
from dra_driver.system.logs import log


class Hardware:
    def __init__(self, gpus: Gpus, state_directory: Path) -> None:
        self.gpus = gpus
        self._smi = NvidiaSmi(gpus.nvml.root, gpus.is_any_away)
        self.mps = MpsClient(MpsPaths(state_directory))
        self.limiter = LimiterFiles(state_directory)
        self._control = NvmlControl(gpus.nvml)
        self.time_slices: dict[str, TimeSlice | None] = {}
        """By UUID, as this process last read or set them."""

    def perform(self, step: steps.Step) -> None:
        gpu = step.gpu
        control = self._control
        ask = partial(self.gpus.ask, step.gpu.uuid)
        match step.action:
            case steps.StopDaemon(daemon_id):
                self.mps.remove(daemon_id)
            case steps.DestroyInstance(instance):
                ask(partial(control.destroy_instance, gpu, instance))
            case steps.SetMigMode(enabled):
                self.gpus.nvml.minors.pop(gpu.uuid, None)
                ask(partial(control.set_mig_mode, gpu, enabled))
            case steps.SetComputeMode(mode):
                ask(partial(control.set_compute_mode, gpu, mode))
            case steps.SetTimeSlice(length):
                self.time_slices.pop(gpu.uuid, None)
                ask(partial(self._smi.set_time_slice, gpu, length))
                self.time_slices[gpu.uuid] = length
            case steps.CreateInstance(slot, existing):
                ask(partial(control.create_instance, gpu, slot, existing))
            case steps.StartDaemon(daemon):
                try:
                    self._start(daemon)
                except DriverError as error:
                    raise DriverError(f"cannot set up MPS on {gpu}: {error}") from None
            case steps.SetLimits(tenant, neighbours):
                try:
                    self.limiter.change(tenant, neighbours)
                except OSError as error:
                    raise DriverError(f"cannot change a share's limits: {error}") from None
            case _:
                assert_never(step.action)

    def time_slice(self, gpu: Gpu) -> TimeSlice | None:
        self.time_slices.pop(gpu.uuid, None)
        length = self.time_slices[gpu.uuid] = self.gpus.ask(gpu.uuid, partial(self._smi.time_slice, gpu))
        return length

    def current_minor(self, gpu: Gpu) -> int:
        """For a caller that has looked at the GPU since it took its lock."""
        minor = self.gpus.nvml.minors.get(gpu.uuid)
        if minor is not None:
            return minor
        return self.gpus.ask(gpu.uuid, partial(self.gpus.nvml.current_minor, gpu.uuid))

    def find_partition(self, ref: DeviceRef) -> tuple[GpuInstance, ComputeInstance] | None:
        instance = self.gpus.observe(ref.gpu).instance_at(ref.slot) if ref.slot else None
        for compute in instance.computes if instance else ():
            if instance and ref.compute_id in (None, compute.id):
                return instance, compute
        return None

    def uuid_of(self, ref: DeviceRef) -> str:
        if ref.slot is None:
            return ref.gpu
        if found := self.find_partition(ref):
            return found[1].uuid
        raise DriverError(f"the partition at memory slice {ref.slot.start} of {ref.gpu} is gone; delete the pod")

    def _start(self, daemon: Daemon) -> None:
        """A pool's daemon is multi-user if the driver can do that. It stays as it began: a change would restart it."""
        spec = self._spec(daemon)
        confirmed = self.mps.paths.confirmed_spec(daemon.id) if daemon.pooled else None
        if confirmed:
            spec = spec.model_copy(update={"multi_user": confirmed.multi_user})
        elif daemon.pooled and spec.multi_user:
            try:
                return self.mps.ensure(daemon.id, spec)
            except DriverError as error:
                log.warning("trying a pool's MPS daemon for one user ID at a time", reason=str(error))
                spec = spec.model_copy(update={"multi_user": False})
        return self.mps.ensure(daemon.id, spec)

    def _spec(self, daemon: Daemon) -> DaemonSpec:
        return DaemonSpec(
            uuids=tuple(self.uuid_of(ref) for ref in daemon.devices),
            memory_limits_mib=daemon.memory_limits_mib,
            thread_percentage=daemon.thread_percentage,
            multi_user=daemon.multi_user,
        )
