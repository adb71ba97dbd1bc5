"""The steps that bring GPUs to the state that their records want.

Prepare, unprepare, a restart and the undoing of a failure are all this one plan.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from dra_driver.model.gpu import ComputeMode, Gpu, GpuInstance, Slot, TimeSlice
from dra_driver.model.record import Daemon, Found, GpuRecord
from dra_driver.planning.view import GpuView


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


Action = StopDaemon | DestroyInstance | SetMigMode | SetComputeMode | SetTimeSlice | CreateInstance | StartDaemon


@dataclass(frozen=True)
class Step:
    gpu: Gpu
    action: Action
    claims: frozenset[str]
    """The claims that fail if this does. It is skipped if one of them already has."""


def plan_steps(views: Sequence[GpuView], daemons: Set[str], *, preparing: str | None = None) -> list[Step]:
    """`daemons` are the ids that the supervisor has. Those of the claim `preparing` are checked even so."""
    steps = [step for view in views for step in (*_undo(view, daemons), *_settings(view), *_make(view))]
    starts = {
        use.daemon.id: Step(view.gpu, StartDaemon(use.daemon), frozenset([uid]))
        for view in views
        for uid, use in view.record.uses(released=False)
        if use.daemon and (uid == preparing or use.daemon.id not in daemons or any(uid in s.claims for s in steps))
    }
    # A daemon may span GPUs, so it stops before any of them changes and starts after all have.
    stops = {step.action.id: step for step in steps if isinstance(step.action, StopDaemon)}
    return [*stops.values(), *(step for step in steps if not isinstance(step.action, StopDaemon)), *starts.values()]


def _undo(view: GpuView, daemons: Set[str]) -> Iterator[Step]:
    for uid, use in view.record.uses(released=True):
        if use.daemon and use.daemon.id in daemons:
            yield Step(view.gpu, StopDaemon(use.daemon.id), frozenset([uid]))
        if use.on_demand and use.ref.slot and (instance := view.state.instance_at(use.ref.slot)):
            yield Step(view.gpu, DestroyInstance(instance), frozenset([uid]))


def _settings(view: GpuView) -> Iterator[Step]:
    """The compute mode and the time slice can be set only while MIG is off."""
    record, state, found = view.record, view.state, view.record.found
    active = [use for _, use in record.uses(released=False)]
    actions: list[Action] = []
    if found.compute_mode is not None:
        mode = next((use.compute_mode for use in active if use.compute_mode is not None), found.compute_mode)
        if mode != state.compute_mode:
            actions.append(SetComputeMode(mode))
    if found.time_slice is not None:
        length = next((use.time_slice for use in active if use.time_slice is not None), found.time_slice)
        if length != state.time_slice:
            actions.append(SetTimeSlice(length))
    if found.mig_enabled is not None:
        # Someone who made an instance while the driver had MIG on keeps the mode too.
        enabled = active[0].ref.slot is not None if active else found.mig_enabled or bool(view.foreign_instances)
        if (state.mig_enabled, state.mig_pending) != (enabled, enabled):
            actions.insert(len(actions) if enabled else 0, SetMigMode(enabled, restoring=not active))
    return (Step(view.gpu, action, frozenset(record.claims)) for action in actions)


def _make(view: GpuView) -> Iterator[Step]:
    for uid, use in view.record.uses(released=False):
        if use.on_demand and use.ref.slot:
            instance = view.state.instance_at(use.ref.slot)
            if not (instance and instance.computes):
                yield Step(view.gpu, CreateInstance(use.ref.slot, instance), frozenset([uid]))


def settle(record: GpuRecord, failed: Iterable[str], *, mode_restored: bool) -> GpuRecord:
    """The record once its steps have run: it forgets whatever has been undone."""
    unfinished = set(failed)
    claims = {uid: holding for uid, holding in record.claims.items() if not holding.released or uid in unfinished}
    found = record.found if claims else Found(mig_enabled=None if mode_restored else record.found.mig_enabled)
    return record.model_copy(update={"claims": claims, "found": found})
