"""The steps that bring GPUs to the state that their records want.

Prepare, unprepare, a restart and the undoing of a failure are all this one plan.
"""

from collections.abc import Container, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from dra_driver.model.hardware.gpu import ComputeMode, Gpu, GpuInstance, Slot, TimeSlice
from dra_driver.model.state.record import Daemon, GpuRecord, OriginalSettings, PreparedDevice
from dra_driver.model.state.tenant import Tenant
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.cdi import cdi_name

_SHORTEST_FIRST = (TimeSlice.SHORT, TimeSlice.DEFAULT, TimeSlice.MEDIUM, TimeSlice.LONG)


@dataclass(frozen=True)
class StopDaemon:
    id: str


@dataclass(frozen=True)
class DestroyInstance:
    instance: GpuInstance


@dataclass(frozen=True)
class SetMigMode:
    enabled: bool
    restoring: bool
    """No claim waits for this, so a failure is only tried again later."""


@dataclass(frozen=True)
class SetComputeMode:
    mode: ComputeMode


@dataclass(frozen=True)
class SetTimeSlice:
    length: TimeSlice


@dataclass(frozen=True)
class CreateInstance:
    slot: Slot
    existing: GpuInstance | None = None
    """A GPU instance that only lacks its compute instance."""


@dataclass(frozen=True)
class StartDaemon:
    """Also checks and mends a daemon that is already there."""

    daemon: Daemon


@dataclass(frozen=True)
class SetLimits:
    """Resizes a running share, or has its processes suspend or resume themselves."""

    tenant: Tenant
    neighbours: tuple[str, ...] = field(repr=False)


Action = (
    StopDaemon | DestroyInstance | SetMigMode | SetComputeMode | SetTimeSlice | CreateInstance | StartDaemon | SetLimits
)


@dataclass(frozen=True)
class Step:
    gpu: Gpu
    action: Action
    claims: frozenset[str]
    """The claims that fail if this does. It is skipped if one of them already has."""


class _DaemonClients(NamedTuple):
    gpu: Gpu
    daemon: Daemon
    uids: set[str]


def plan_steps(views: Sequence[GpuView], daemons: Set[str], *, preparing: str | None = None) -> list[Step]:
    """`daemons` are the ids that the supervisor has. Those of the claim `preparing` are checked even so."""
    steps = [
        step for view in views for step in (*_undo(view, daemons), *_settings(view, preparing), *_make(view, preparing))
    ]
    changing = {preparing, *(uid for step in steps for uid in step.claims)}
    clients: dict[str, _DaemonClients] = {}
    for view in views:
        for uid, use in view.record.uses(released=False):
            if use.daemon and not use.daemon.is_provisional and (uid in changing or use.daemon.id not in daemons):
                clients.setdefault(use.daemon.id, _DaemonClients(view.gpu, use.daemon, set())).uids.add(uid)
    starts = [Step(gpu, StartDaemon(daemon), _waiting(uids, preparing)) for gpu, daemon, uids in clients.values()]
    # A daemon may span GPUs, so it stops before any of them changes and starts after all have.
    stops = {step.action.id: step for step in steps if isinstance(step.action, StopDaemon)}
    return [*stops.values(), *(step for step in steps if not isinstance(step.action, StopDaemon)), *starts]


def limited_shares(record: GpuRecord) -> dict[str, tuple[str, PreparedDevice]]:
    """By the limiter's name for each, its claim's UID and the use that stands for all of the claim's on its device."""
    limited = ((uid, use) for uid, use in record.uses(released=False) if use.bounds)
    first = ((uid, use) for uid, use in limited if use.label == record.claims[uid].account_of(use))
    return {cdi_name(uid, use.label): (uid, use) for uid, use in first}


def share_names(record: GpuRecord) -> Iterator[str]:
    """Of all that may have the limiter's files."""
    yield from (cdi_name(uid, use.label) for uid, use in record.uses())


def tenant_of(record: GpuRecord, uid: str, use: PreparedDevice, device: str) -> Tenant | None:
    """What the limiter's files must say. `device` is the UUID of the GPU or the MIG device."""
    name = cdi_name(uid, record.claims[uid].account_of(use))
    return Tenant(name, device, use.bounds, record.margin_mib, use.request) if use.bounds else None


def plan_limits(view: GpuView, present: Mapping[str, Tenant | None]) -> Iterator[Step]:
    """`present` is what the files say, by name. A share that has none gets them with its CDI spec."""
    for name, (uid, use) in limited_shares(view.record).items():
        found = present.get(name)
        wanted = found and tenant_of(view.record, uid, use, found.device)
        if wanted and wanted != found:
            yield Step(view.gpu, SetLimits(wanted, tuple(share_names(view.record))), frozenset([uid]))


def _waiting(users: Set[str], preparing: str | None) -> frozenset[str]:
    """What tenants have in common is tried for the one being prepared, however its neighbours' own steps went."""
    return frozenset([preparing] if preparing is not None and preparing in users else users)


def _users_of_partitions(view: GpuView, *, released: bool) -> dict[Slot, set[str]]:
    users: dict[Slot, set[str]] = {}
    for uid, use in view.record.uses(released=released):
        if use.on_demand and use.ref.slot:
            users.setdefault(use.ref.slot, set()).add(uid)
    return users


def daemons_to_stop(record: GpuRecord, daemons: Set[str]) -> dict[str, set[str]]:
    """With the released claims of each."""
    unwanted = daemons - {use.daemon.id for _, use in record.uses(released=False) if use.daemon}
    clients: dict[str, set[str]] = {}
    for uid, use in record.uses(released=True):
        if use.daemon and use.daemon.id in unwanted:
            clients.setdefault(use.daemon.id, set()).add(uid)
    return clients


def _undo(view: GpuView, daemons: Set[str]) -> Iterator[Step]:
    """What tenants have in common goes with the last of them."""
    for daemon_id, uids in daemons_to_stop(view.record, daemons).items():
        yield Step(view.gpu, StopDaemon(daemon_id), frozenset(uids))
    wanted = _users_of_partitions(view, released=False)
    for slot, uids in _users_of_partitions(view, released=True).items():
        instance = view.state.instance_at(slot)
        if instance and slot not in wanted:
            yield Step(view.gpu, DestroyInstance(instance), frozenset(uids))


def time_slice_for(record: GpuRecord) -> TimeSlice | None:
    """The shortest that a claim asks for."""
    asked = (use.time_slice for _, use in record.uses(released=False) if use.time_slice is not None)
    return min(asked, key=_SHORTEST_FIRST.index, default=None)


def _settings(view: GpuView, preparing: str | None) -> list[Step]:
    """The compute mode and the time slice can be set only while MIG is off."""
    record = view.record
    state = view.state
    found = record.found
    active = [use for _, use in record.uses(released=False)]
    everyone = frozenset(record.claims)
    if any(prepared.is_provisional and not prepared.released for prepared in record.claims.values()):
        return []  # what that claim wants is not known
    steps = []
    if found.compute_mode is not None:
        mode = next((use.compute_mode for use in active if use.compute_mode is not None), found.compute_mode)
        if mode != state.compute_mode:
            steps.append(Step(view.gpu, SetComputeMode(mode), everyone))
    # A tenant that asks for no time slice neither waits for one nor fails by it.
    askers = frozenset(uid for uid, use in record.uses() if use.time_slice is not None) or everyone
    must_restore = any(use.time_slice is not None for _, use in record.uses(released=True))
    if found.time_slice is not None and (must_restore or preparing in (None, *askers)):
        asked = time_slice_for(record)
        length = found.time_slice if asked is None else asked
        if length != state.time_slice:
            steps.append(Step(view.gpu, SetTimeSlice(length), askers))
    if found.mig_enabled is not None:
        # Someone who made an instance while the driver had MIG on keeps the mode too.
        enabled = active[0].ref.slot is not None if active else found.mig_enabled or bool(view.foreign_instances)
        if (state.mig_enabled, state.mig_pending) != (enabled, enabled):
            switch = Step(view.gpu, SetMigMode(enabled, restoring=not active), everyone)
            steps.insert(len(steps) if enabled else 0, switch)
    return steps


def _make(view: GpuView, preparing: str | None) -> Iterator[Step]:
    for slot, uids in _users_of_partitions(view, released=False).items():
        instance = view.state.instance_at(slot)
        if not (instance and instance.computes):
            yield Step(view.gpu, CreateInstance(slot, instance), _waiting(uids, preparing))


def settle(record: GpuRecord, failed: Container[str], *, mode_restored: bool) -> GpuRecord:
    """The record once its steps have run: it forgets whatever has been undone."""
    claims = {uid: prepared for uid, prepared in record.claims.items() if not prepared.released or uid in failed}
    unrestored_mode = None if mode_restored else record.found.mig_enabled
    found = record.found if claims else OriginalSettings(mig_enabled=unrestored_mode)
    if all(use.time_slice is None and not each.is_provisional for each in claims.values() for use in each.uses):
        found = found.model_copy(update={"time_slice": None})
    return record.model_copy(update={"claims": claims, "found": found})
