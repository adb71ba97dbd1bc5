"""A GPU's record, made again from its claims and its hardware.

Nothing there shows who made a partition or what a setting was before. So the partitions count as someone else's, and
the settings as having been the defaults.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from dra_driver.model.hardware.gpu import ComputeMode, TimeSlice, gpu_name_of, names_a_partition
from dra_driver.model.kube.claim import Claim, Result
from dra_driver.model.state.record import Daemon, DeviceRef, GpuRecord, PreparedClaim, PreparedDevice
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.allocated import AllocatedDevice
from dra_driver.planning.prepare.plan import plan_prepare
from dra_driver.planning.prepare.precedence import ConfigGroup

Served = Mapping[str, int | None]
"""A daemon's memory limits in MiB, by the UUIDs of its devices and in their order."""


def held_on(gpu_name: str, labels: Iterable[str]) -> list[str]:
    """Those of a CDI spec's labels that the GPU's record must have."""
    return [
        label for label in labels if gpu_name_of(label.partition(".")[0]) == gpu_name and not label.endswith("-admin")
    ]


def with_provisional(
    view: GpuView, labels_by_uid: Mapping[str, Sequence[str]], daemons: Mapping[tuple[str, str], str]
) -> GpuRecord:
    """`daemons` has the ids of MPS daemons by UID and label.

    Each claim keeps new ones off its devices. At its end only what MPS needed is undone.
    """
    existing = {partition.name for partition in view.foreign_partitions}
    claims = dict(view.record.claims)
    found = view.record.found
    for uid, labels in labels_by_uid.items():
        uses = []
        for label in labels:
            device, _, repeat = label.partition(".")
            known = (
                not names_a_partition(device) or device in existing or device in map(view.gpu.slot_name, view.gpu.slots)
            )
            result = Result(request="", driver="", pool="", device=device if known else view.gpu.name)
            daemon_id = daemons.get((uid, label))
            daemon = Daemon(id=daemon_id, devices=(), memory_limits_mib=()) if daemon_id else None
            ref = AllocatedDevice(result, view).ref
            uses.append(PreparedDevice(device=device, ref=ref, daemon=daemon, repeat=int(repeat) if repeat else None))
            if uses[-1].compute_mode == view.state.compute_mode and found.compute_mode is None:
                found = found.model_copy(update={"compute_mode": ComputeMode.DEFAULT})
        claims[uid] = PreparedClaim(namespace="", name=uid, uses=tuple(uses))
    return view.record.model_copy(update={"claims": claims, "found": found})


def needs_adoption(uid: str, view: GpuView) -> bool:
    prepared = view.record.claims.get(uid)
    return prepared is not None and prepared.is_provisional and not prepared.released


def adopt(
    claim: Claim, groups: Sequence[ConfigGroup], views: Mapping[str, GpuView], running: Mapping[str, Served]
) -> dict[str, GpuRecord]:
    """The records in which the claim was provisional, with all that is known of it. By GPU name, as `views` is.

    `running` is what each MPS daemon serves, by its id.
    """

    def as_before(view: GpuView) -> GpuView:
        others = {uid: each for uid, each in view.record.claims.items() if uid != claim.uid and not each.is_provisional}
        state = replace(view.state, compute_mode=ComputeMode.DEFAULT, time_slice=TimeSlice.DEFAULT)
        return replace(view, state=state, record=view.record.model_copy(update={"claims": others}))

    planned = plan_prepare(claim, groups, {name: as_before(view) for name, view in views.items()})
    records = {}
    for name, record in planned.items():
        if needs_adoption(claim.uid, views[name]):
            prepared = record.claims[claim.uid]
            before = views[name].record.claims
            ids = {use.label: use.daemon.id for use in before[claim.uid].uses if use.daemon}
            uses = tuple(_as_running(use, ids.get(use.label, ""), running, views) for use in prepared.uses)
            claims = before | {claim.uid: prepared.model_copy(update={"uses": uses})}
            records[name] = record.model_copy(update={"claims": claims})
    return records


def _as_running(
    use: PreparedDevice, daemon_id: str, running: Mapping[str, Served], views: Mapping[str, GpuView]
) -> PreparedDevice:
    """A daemon's partitions are ordered by name until they exist, and then by UUID. Any change would restart it."""
    served = running.get(daemon_id)
    if not (use.daemon and served):
        return use
    refs: dict[str, DeviceRef] = {}
    for view in views.values():
        for ref in (ref for ref in use.daemon.devices if ref.gpu == view.gpu.uuid):
            instance = view.state.instance_at(ref.slot)
            uuids = [each.uuid for each in instance.computes if ref.compute_id in (None, each.id)] if instance else []
            refs |= dict.fromkeys(uuids or [ref.gpu], ref)
    if refs.keys() != served.keys():
        return use
    actual = {"id": daemon_id, "devices": tuple(map(refs.get, served)), "memory_limits_mib": tuple(served.values())}
    return use.model_copy(update={"daemon": use.daemon.model_copy(update=actual)})
