"""Letting go of the GPUs that are drained or to be reset, and taking them back."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

from dra_driver.model.api.device import REFUSED, RUNNING
from dra_driver.model.api.maintenance.device_spec import NO_SPEC, DeviceSpec
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.reset import DetachedGpu, Reset
from dra_driver.node.devices.faults import QUIET_POLLS, forget_faults
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.monitor.resetter import Resetter
from dra_driver.node.store.records import RecordStore
from dra_driver.node.store.resets import ResetStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.recovery.resets import due_reset, is_empty, is_to_be_detached
from dra_driver.system.logs import log

_HANGS = {"result": REFUSED, "message": "a call to NVIDIA's driver hangs, so the plugin cannot let go of the GPU"}


@dataclass
class Detacher:
    """NVML cannot let go of one GPU. So the plugin notes it on disk, starts afresh, and does not get its handle."""

    gpus: Gpus
    records: RecordStore
    store: ResetStore
    resetter: Resetter
    allocated_gpus: Callable[[], Set[str]]
    """Asks the API server for their names."""
    on_change: Callable[[], object]

    @property
    def must_start_afresh(self) -> bool:
        """Any thread may ask."""
        return any(self.store.is_detached(gpu.uuid) for gpu in self.gpus.known)

    def reconcile(self, results: Sequence[HealthResult], specs: Mapping[str, DeviceSpec]) -> None:
        """`specs` are by UUID. It takes as long as a reset does. Raises DriverError and OSError."""
        self.store.forget_other_boots()
        for result in results:
            spec = specs.get(result.view.gpu.uuid, NO_SPEC)
            if result.is_known and spec.cordons and is_empty(result.view, result.conditions):
                self._detach_if_due(result.view, spec)
        if self.must_start_afresh:
            self.correct_indices()
            self.on_change()
            return
        for uuid, gpu in self.store.detached().items():
            reset = self.store.last_reset(uuid)
            if reset and reset.is_running_in(self.store.boot_id):
                self.resetter.finish(gpu, reset)
            if not is_to_be_detached(specs.get(uuid, NO_SPEC)):
                # Before driver 565, nothing else would show that an administrator has reset it.
                if gpu.is_drained:
                    forget_faults(self.resetter.settings, uuid)
                self.store.attach(uuid)
                self.on_change()

    def _detach_if_due(self, view: GpuView, spec: DeviceSpec) -> None:
        store = self.store
        gpu = view.gpu
        last = store.last_reset(gpu.uuid)
        reset = due_reset(spec, view, last, store.boot_id)
        # A thread that hangs in NVIDIA's driver would keep the process from starting afresh.
        if hung_seconds := self.gpus.hung_seconds:
            if reset and hung_seconds > QUIET_POLLS * self.resetter.settings.poll_seconds:
                self.resetter.conclude(gpu.uuid, gpu.name, reset.model_copy(update=_HANGS))
            return
        is_begun = last and last.is_running_in(store.boot_id)
        # After a reboot, a pod that the drain has left still needs its GPU, although no record says so yet.
        if not (is_begun or reset or (is_to_be_detached(spec) and gpu.name not in self.allocated_gpus())):
            return
        with self.records.lock_gpus([gpu.uuid]):
            has_changed = self.records.load(gpu.uuid) != view.record or store.is_detached(gpu.uuid)
            if not has_changed and self._begin_reset(gpu, reset):
                self._detach(gpu, is_drained=is_to_be_detached(spec))
                log.info("letting go of a GPU", gpu=gpu.name)

    def _begin_reset(self, gpu: Gpu, reset: Reset | None) -> bool:
        """If one is due. False if it is refused."""
        if reset and reset.result != RUNNING:
            self.resetter.conclude(gpu.uuid, gpu.name, reset)
            return False
        if reset:
            self.store.save_reset(gpu.uuid, reset)
        return True

    def correct_indices(self) -> None:
        """A reload of NVIDIA's driver may have shifted them, and the plugin would then start afresh for ever."""
        detached = self.store.detached()
        for gpu in self.gpus.known:
            if gpu.uuid in detached:
                self._detach(gpu, is_drained=detached[gpu.uuid].is_drained)

    def _detach(self, gpu: Gpu, *, is_drained: bool) -> None:
        count = self.gpus.nvml.count
        boot_id = self.store.boot_id
        found = DetachedGpu(
            boot_id=boot_id, uuid=gpu.uuid, index=gpu.index, count=count, name=gpu.name, is_drained=is_drained
        )
        if self.store.detached().get(gpu.uuid) != found:
            self.store.detach(found)
