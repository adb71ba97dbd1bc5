"""Rebuilding a record that was lost together with its spare."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from dra_driver.kube.events import NodeEvents
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.kube.claim import Claim
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.devices.hardware import Hardware
from dra_driver.node.prepare.specs import CdiSpecs
from dra_driver.node.store.records import DamagedRecordError, RecordStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.precedence import ConfigGroup
from dra_driver.planning.recovery.rebuilding import adopt, held_on, needs_adoption, with_provisional
from dra_driver.system.logs import log


@dataclass(frozen=True)
class RecordRebuilder:
    """Needs the GPU's lock, and no API server."""

    hardware: Hardware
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
        return self.rebuild(gpu)

    def rebuild(self, gpu: Gpu) -> GpuRecord:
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
            record = with_provisional(GpuView(self.hardware.gpus.observe(gpu.uuid), record), unrecorded, daemons)
        if is_damaged or unrecorded:
            self.records.save(gpu.uuid, record)
            self.events.report(
                "GPURecordRebuilt",
                f"the record of {gpu} was {'damaged' if is_damaged else 'missing'}, and is rebuilt from its "
                f"{len(unrecorded)} prepared claims; partitions that exist on it now are kept, and offered as they are",
            )
            self.on_rebuilt()
        return record

    def adopt(self, claim: Claim, groups: Sequence[ConfigGroup], views: dict[str, GpuView]) -> dict[str, GpuView]:
        """Completes the records in which the claim is provisional, and gives `views` with those."""
        if not any(needs_adoption(claim.uid, view) for view in views.values()):
            return views
        specs = {it: self.hardware.mps.paths.confirmed_spec(it) for it in self.specs.daemons(claim.uid).values()}
        running = {key: dict(zip(it.uuids, it.memory_limits_mib, strict=True)) for key, it in specs.items() if it}
        records = adopt(claim, groups, views, running)
        for name, record in records.items():
            self.records.save(views[name].gpu.uuid, record)
            log.info("completed a rebuilt record", gpu=name, claim=f"{claim.namespace}/{claim.name}")
        return views | {name: replace(views[name], record=record) for name, record in records.items()}
