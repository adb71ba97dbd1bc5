"""Clearing away what no record accounts for, as after a lost record or a request to the supervisor served late."""

from collections.abc import Callable, Mapping
from functools import partial

from dra_driver.kube.events import NodeEvents
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.planning.recovery.deleted_claims import devices_of
from dra_driver.planning.slices.resource_slices import pool_names


def clear_leftovers(claims: ClaimPreparer, events: NodeEvents, nearby: Callable[[], Mapping[str, Object]]) -> None:
    """Raises DriverError, and clears nothing more, if a record or the node's claims cannot be read.

    `nearby` gives those by UID. A claim that is allocated may be running, though the node has lost all trace of it.
    """
    daemons = claims.mps.paths.daemon_ids()
    tenants = claims.specs.limited_claims()
    recorded = set[str]()
    for uuid in claims.records.uuids():
        with claims.records.lock_gpus([uuid]):
            record = claims.records.load(uuid)
        daemons -= {use.daemon.id for _, use in record.uses() if use.daemon}
        recorded |= record.claims.keys()
    if not (daemons or tenants - recorded):
        return
    node = claims.settings.node
    driver = claims.settings.driver
    allocated = {uid: devices_of(claim, driver, pool_names(node, driver)) for uid, claim in nearby().items()}
    unrecorded = {uid: devices for uid, devices in allocated.items() if devices and uid not in recorded}
    doubtful = {gpu_name_of(device) for devices in unrecorded.values() for device in devices}
    for uid in tenants - recorded - unrecorded.keys():
        with claims.records.lock_claim(uid):
            if not claims.records.gpus_with(uid) and uid not in claims.specs.uids():
                claims.specs.forget_unrecorded(uid)
    for daemon_id in daemons:
        # No daemon starts without its GPU's lock.
        with claims.records.lock_gpus(gpu.uuid for gpu in claims.gpus.known):
            if claims.mps.paths.daemon(daemon_id).exists() and not _may_be_needed(claims, daemon_id, doubtful):
                claims.mps.remove(daemon_id)
                events.report("GPULeftoverRemoved", f"removed the MPS daemon {daemon_id}, which no claim has")


def _may_be_needed(claims: ClaimPreparer, daemon_id: str, doubtful_gpus: set[str]) -> bool:
    uses = (use for uuid in claims.records.uuids() for _, use in claims.records.load(uuid).uses())
    if any(use.daemon and use.daemon.id == daemon_id for use in uses):
        return True
    if claims.specs.mounts(claims.mps.paths.client_directory(daemon_id)):
        return True
    spec = claims.mps.paths.confirmed_spec(daemon_id)
    for gpu in claims.gpus.known if spec else ():
        state = claims.gpus.observe(gpu.uuid)
        places: dict[str, int | None] = {gpu.uuid: None}
        places |= {compute.uuid: each.id for each in state.instances for compute in each.computes}
        served = {place for uuid, place in places.items() if spec and uuid in spec.uuids}
        if served and gpu.name in doubtful_gpus:
            return True
        if served and served & claims.gpus.ask(gpu.uuid, partial(claims.gpus.nvml.busy_instances, gpu.uuid)):
            return True
    return False
