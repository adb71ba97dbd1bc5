"""Making a record again that was lost together with its spare."""

from dra_driver.kube.events import NodeEvents
from dra_driver.model.gpu import Gpu
from dra_driver.model.record import GpuRecord
from dra_driver.node.claims import Claims
from dra_driver.node.records import DamagedRecordError
from dra_driver.planning.rebuilding import held_on, with_provisional
from dra_driver.planning.view import GpuView


def mend(claims: Claims, gpu: Gpu, events: NodeEvents) -> GpuRecord:
    """Enters each claim that has a CDI spec for the GPU, provisionally. Needs the GPU's lock, and no API server."""
    try:
        record, is_damaged = claims.records.load(gpu.uuid), False
    except DamagedRecordError:
        record, is_damaged = claims.records.empty, True
    labels = {uid: held_on(gpu.name, claims.specs.labels(uid)) for uid in claims.specs.uids() - record.claims.keys()}
    if unrecorded := {uid: held for uid, held in labels.items() if held}:
        record = with_provisional(GpuView(claims.gpus.observe(gpu.uuid), record), unrecorded)
    if is_damaged or unrecorded:
        claims.records.save(gpu.uuid, record)
        events.report(
            "GPURecordRebuilt",
            f"the record of {gpu} was {'damaged' if is_damaged else 'missing'}, and is rebuilt from its "
            f"{len(unrecorded)} prepared claims; partitions that exist on it now are kept, and offered as they are",
        )
        claims.on_doubt()
    return record
