"""Making a record again that was lost together with its spare."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from dra_driver.kube.events import NodeEvents
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.prepare.specs import CdiSpecs
from dra_driver.node.store.records import DamagedRecordError, RecordStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.recovery.rebuilding import held_on, with_provisional


@dataclass(frozen=True)
class RecordRebuilder:
    """Needs the GPU's lock, and no API server."""

    gpus: Gpus
    records: RecordStore
    specs: CdiSpecs
    events: NodeEvents
    on_rebuilt: Callable[[], object]

    def record_of(self, gpu: Gpu) -> GpuRecord:
        """A GPU without a record looks idle, so that is checked before it is believed."""
        with suppress(DamagedRecordError):
            record = self.records.load(gpu.uuid)
            if record.claims or not held_on(gpu.name, self.specs.all_labels()):
                return record
        return self.mend(gpu)

    def mend(self, gpu: Gpu) -> GpuRecord:
        """Enters each claim that has a CDI spec for the GPU, provisionally."""
        try:
            record = self.records.load(gpu.uuid)
            is_damaged = False
        except DamagedRecordError:
            record = self.records.empty
            is_damaged = True
        labels = {uid: held_on(gpu.name, self.specs.labels(uid)) for uid in self.specs.uids() - record.claims.keys()}
        if unrecorded := {uid: held for uid, held in labels.items() if held}:
            daemons = {(uid, label): each for uid in unrecorded for label, each in self.specs.daemons(uid).items()}
            record = with_provisional(GpuView(self.gpus.observe(gpu.uuid), record), unrecorded, daemons)
        if is_damaged or unrecorded:
            self.records.save(gpu.uuid, record)
            self.events.report(
                "GPURecordRebuilt",
                f"the record of {gpu} was {'damaged' if is_damaged else 'missing'}, and is rebuilt from its "
                f"{len(unrecorded)} prepared claims; partitions that exist on it now are kept, and offered as they are",
            )
            self.on_rebuilt()
        return record
