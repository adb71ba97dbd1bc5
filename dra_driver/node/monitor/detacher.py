"""Letting go of the GPUs that are drained or to be reset, and taking them back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.api.device import RUNNING
from dra_driver.model.api.maintenance.device_spec import NO_SPEC, DeviceSpec
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.reset import DetachedGpu
from dra_driver.node.devices.faults import forget_faults
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.monitor.resetter import Resetter
from dra_driver.node.store.records import RecordStore
from dra_driver.node.store.resets import ResetStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.recovery.resets import due_reset, is_empty, is_to_be_detached
from dra_driver.system.logs import log


@dataclass
class Detacher:
    """NVML cannot let go of one GPU. So the plugin notes it on disk, starts afresh, and does not get its handle."""

    gpus: Gpus
    records: RecordStore
    store: ResetStore
    resetter: Resetter
    on_change: Callable[[], object]

    @property
    def must_start_afresh(self) -> bool:
        """Any thread may ask."""
        return any(self.store.is_detached(gpu.uuid) for gpu in self.gpus.known)

    def reconcile(self, results: Sequence[HealthResult], specs: Mapping[str, DeviceSpec]) -> None:
        """`specs` are by UUID. It takes as long as a reset does. Raises DriverError and OSError."""
        self.store.forget_other_boots()
        # A thread that hangs in NVIDIA's driver would keep the process from starting afresh.
        if not any(each.kind == "unresponsive" for result in results for each in result.conditions):
            for result in results:
                spec = specs.get(result.view.gpu.uuid, NO_SPEC)
                if result.is_known and spec.cordons:
                    self._detach_if_due(result, spec)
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

    def _detach_if_due(self, result: HealthResult, spec: DeviceSpec) -> None:
        store = self.store
        gpu = result.view.gpu
        last = store.last_reset(gpu.uuid)
        is_begun = last and last.is_running_in(store.boot_id)
        is_wanted = is_begun or is_to_be_detached(spec) or due_reset(spec, result.view, last, store.boot_id)
        if not (is_wanted and is_empty(result.view, result.conditions)):
            return
        with self.records.lock_gpus([gpu.uuid]):
            has_changed = self.records.load(gpu.uuid) != result.view.record or store.is_detached(gpu.uuid)
            if not has_changed and self._begin_reset(spec, result.view):
                self._detach(gpu, is_drained=is_to_be_detached(spec))
                log.info("letting go of a GPU", gpu=gpu.name)

    def _begin_reset(self, spec: DeviceSpec, view: GpuView) -> bool:
        """If one is due. False if it is refused."""
        gpu = view.gpu
        reset = due_reset(spec, view, self.store.last_reset(gpu.uuid), self.store.boot_id)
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
