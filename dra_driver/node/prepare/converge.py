"""Bringing GPUs to the state that their records want. Callers hold the GPUs' locks."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace

from dra_driver.gpu.mps.client import MpsClient
from dra_driver.gpu.nvml.control import ModePendingError, PlacementTakenError
from dra_driver.model.common.errors import DriverError
from dra_driver.model.state.health import GpuAwayError
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.devices.hardware import Hardware
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.prepare.specs import CdiSpecs
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.steps import (
    CreateInstance,
    SetLimits,
    SetMigMode,
    Step,
    daemons_to_stop,
    limited_shares,
    plan_limits,
    plan_steps,
    settle,
    time_slice_for,
)
from dra_driver.planning.slices.offers import MigSwitchStatus
from dra_driver.system.logs import log


def stop_unwanted_daemons(mps: MpsClient, uuid: str, record: GpuRecord) -> None:
    """Needs no NVML. What fails is left to the GPU's next converge."""
    for daemon_id in daemons_to_stop(record, mps.paths.daemon_ids()):
        try:
            mps.remove(daemon_id)
        except DriverError as error:
            log.warning("step failed", gpu=uuid, reason=str(error))


class Converger:
    def __init__(self, hardware: Hardware, records: RecordStore, specs: CdiSpecs, switches: MigSwitches) -> None:
        self._specs = specs
        self._hardware = hardware
        self._records = records
        self._switches = switches
        self._unstored: set[str] = set()
        """Claims whose release the disk did not take."""
        self.unchecked: set[str] = set()
        """GPUs whose time slice a prepare took on trust, or whose limits could not be changed."""

    def look_for(self, uid: str, uuid: str, record: GpuRecord, *, time_slice: bool) -> GpuView:
        """A time slice that this process has set for other claims is read only at the next health check."""
        view = GpuView(self._hardware.gpus.observe(uuid), record)
        if not time_slice:
            return view
        length = time_slice_for(record)
        if length is None or uid in record.claims or length != self._hardware.time_slices.get(uuid):
            return self._with_time_slice(view)
        self.unchecked.add(uuid)
        return replace(view, state=replace(view.state, time_slice=length))

    def converge(
        self, uuids: Iterable[str], *, releasing: str = "", with_limits: bool = False
    ) -> dict[str, DriverError]:
        """The failures, by claim UID. One claim's failure holds up no other claim's steps, nor one GPU another.

        Only `with_limits` does it read the limiter's files, which takes longer with each share.
        """
        views = []
        failures = dict[str, DriverError]()
        for uuid in uuids:
            try:
                state = self._hardware.gpus.observe(uuid)
                view = GpuView(state, self._with_releases(self._records.load(uuid), releasing))
                views.append(view if view.record.found.time_slice is None else self._with_time_slice(view))
            except GpuAwayError as error:
                failures |= dict.fromkeys(self._do_without(uuid, releasing), error)
        return failures | self.converge_from(views, with_limits=with_limits)

    def change_shares(self, uuid: str, changed: Callable[[GpuRecord], GpuRecord]) -> None:
        """Takes the GPU's lock itself. The record comes first, so a kill loses nothing. Raises DriverError."""
        try:
            with self._records.lock_gpus([uuid]):
                before = self._records.load(uuid)
                record = changed(before)
                if record != before:
                    self._records.save(uuid, record)
                failures = self.converge([uuid], with_limits=True)
        except OSError as error:
            raise DriverError(f"cannot change a share's limits: {error}") from None
        if failures:
            self.unchecked.add(uuid)
            raise next(iter(failures.values()))

    def converge_from(
        self, views: Sequence[GpuView], *, preparing: str | None = None, with_limits: bool = False
    ) -> dict[str, DriverError]:
        """As `converge`, for a caller that has just looked."""
        uses_mps = any(use.daemon for view in views for _, use in view.record.uses())
        daemons = self._hardware.mps.paths.daemon_ids() if uses_mps else frozenset[str]()
        failures: dict[str, DriverError] = {}
        unrestored = set()
        taken = set()
        steps = plan_steps(views, daemons, preparing=preparing)
        for view in views if with_limits else ():
            steps += plan_limits(view, {it: self._hardware.limiter.tenant(it) for it in limited_shares(view.record)})
        for step in steps:
            restoring = isinstance(step.action, SetMigMode) and step.action.restoring
            skipped = any(uid in failures for uid in step.claims)
            error = None if skipped else self._attempt(step)
            if restoring and (skipped or error):
                unrestored.add(step.gpu.uuid)
            elif error:
                failures |= dict.fromkeys(step.claims, error)
            if isinstance(error, PlacementTakenError):
                taken.add((step.gpu.uuid, error.slot))
        for view in views:
            record = settle(view.record, failures, mode_restored=view.gpu.uuid not in unrestored)
            record = record.disown({slot for uuid, slot in taken if uuid == view.gpu.uuid})
            for uid in view.record.claims.keys() - record.claims.keys():
                self._specs.forget(uid, view.record.claims[uid])
            if record != view.record:
                self._records.save(view.gpu.uuid, record)
        # A partition that is made again has other capability nodes, and its old ones may be a neighbour's.
        remade = {(step.gpu.uuid, step.action.slot) for step in steps if isinstance(step.action, CreateInstance)}
        for uid in {uid for view in views for uid, use in view.record.uses() if (use.ref.gpu, use.ref.slot) in remade}:
            self._specs.refresh(uid, views)
        return failures

    def release(self, uid: str, uuids: Sequence[str]) -> DriverError | None:
        """The claim stays in the records, as released, until all that was made for it is undone."""
        # Ending pods is how a full disk is freed, and the record of a GPU's last claim is only removed.
        self._unstored.add(uid)
        with suppress(OSError):
            self._records.release(uid, uuids)
        error = self.converge(uuids, releasing=uid).get(uid)
        if error:
            self._records.release(uid, uuids)
        self._unstored.discard(uid)
        return error

    def _with_releases(self, record: GpuRecord, releasing: str) -> GpuRecord:
        """With the releases that a full disk did not store, or two claims that end would each bring the other back.

        A claim that has a CDI spec has been prepared again since.
        """
        for uid in record.claims:
            if uid == releasing or (uid in self._unstored and not self._specs.labels(uid)):
                record = record.release(uid)
        return record

    def _do_without(self, uuid: str, releasing: str) -> Iterable[str]:
        """Stops the daemons of a GPU that is away, since they would block its reset. Gives the claims on it."""
        record = self._with_releases(self._records.load(uuid), releasing)
        stop_unwanted_daemons(self._hardware.mps, uuid, record)
        return record.claims

    def _with_time_slice(self, view: GpuView) -> GpuView:
        """It has none in MIG mode."""
        length = None if view.state.mig_enabled else self._hardware.time_slice(view.gpu)
        return replace(view, state=replace(view.state, time_slice=length))

    def _attempt(self, step: Step) -> DriverError | None:
        action = step.action
        uuid = step.gpu.uuid
        try:
            with nullcontext() if isinstance(action, SetLimits) else self._hardware.gpus.check_lock.changing():
                self._hardware.perform(step)
        except DriverError as error:
            # A mode that cannot be restored is tried again and again; once in the log is enough.
            repeated = isinstance(error, ModePendingError) and self._switches.status(uuid) is not MigSwitchStatus.WORKS
            if isinstance(action, SetMigMode):
                self._switches.failed(uuid, () if action.restoring else step.claims)
            (log.debug if repeated else log.warning)("step failed", gpu=step.gpu.name, reason=str(error))
            return error
        if isinstance(action, SetMigMode):
            self._switches.worked(uuid)
        # Tenants that take turns would fill the log.
        (log.debug if isinstance(action, SetLimits) else log.info)("changed GPU", gpu=step.gpu.name, step=repr(action))
        return None
