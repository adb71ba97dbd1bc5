"""Preparing and unpreparing one claim. Both can be repeated, and can run beside other claims' calls.

A prepare locks the claim, fetches it, locks its GPUs and looks at them. `plan_prepare` then decides on their new
records. Those are written first, the hardware converges to them, and the CDI spec comes last.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus

from dra_driver.kube.api import Api, ApiError
from dra_driver.kube.claims import find_claim, pods_using
from dra_driver.kube.events import NodeEvents
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.kube.claim import Claim, is_uid, parse_claim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.state.applied_config import PoolPolicy
from dra_driver.model.state.health import GpuAwayError
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.hardware import Hardware
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.prepare.converge import Converger
from dra_driver.node.prepare.rebuilder import RecordRebuilder
from dra_driver.node.prepare.specs import CdiSpecs, remove_spec
from dra_driver.node.store.applied_configs import AppliedConfigStore
from dra_driver.node.store.limiter_checks import LimiterCheckStore, SuspendCheckStore
from dra_driver.node.store.records import RecordStore
from dra_driver.node.store.resets import ResetStore
from dra_driver.planning.gpu.contexts import why_too_small
from dra_driver.planning.gpu.policy import policy_for
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.idle.obstacles import margin_mib, why_not_on
from dra_driver.planning.prepare.conflicts import (
    OccupiedError,
    check_fabric,
    check_limiter_works,
    drained_error,
    gpus_of,
    without_detached,
)
from dra_driver.planning.prepare.mps import check_one_daemon_each, claims_beside, daemons_by_request
from dra_driver.planning.prepare.plan import is_recorded, plan_prepare
from dra_driver.planning.prepare.precedence import ConfigGroup, config_groups
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.logs import log

_LONGEST_WAIT_SECONDS = 10
_LONGEST_RETRY_SECONDS = 25  # leaves time for the last request and the GPU, of the 45 seconds that kubelet waits

_Views = dict[str, GpuView]
"""By GPU name."""


@dataclass
class ClaimPreparer:
    """Its parts remember things between calls, so whatever else works on the GPUs takes them from here."""

    settings: Settings
    api: Api
    cache: NodeCache
    hardware: Hardware
    switches: MigSwitches
    events: NodeEvents
    on_release: Callable[[], object]
    scan_due: threading.Event
    """Set when the records may hold a claim that has been deleted, or know too little of one."""
    on_prepared: Callable[[str, Sequence[GpuView]], object] = lambda _uid, _views: None
    on_unprepared: Callable[[str], object] = lambda _uid: None

    def __post_init__(self) -> None:
        hardware = self.hardware
        self.gpus = hardware.gpus
        self.records = RecordStore(self.settings, self.events.report)
        self.resets = ResetStore(self.settings)
        self.specs = CdiSpecs(self.settings, hardware)
        self.converger = Converger(hardware, self.records, self.specs, self.switches)
        self.rebuilder = RecordRebuilder(hardware, self.records, self.specs, self.events, self.scan_due.set)

    def prepare(self, namespace: str, name: str, uid: str) -> Claim:
        """Waits a little for a predecessor or the API server, since kubelet's own retry takes a minute or more."""
        clock = self.api.clock
        backoff = Backoff(0.1, 2, clock)
        deadline = clock.monotonic() + min(self.settings.poll_seconds, _LONGEST_WAIT_SECONDS)
        with self.api.time_limit(_LONGEST_RETRY_SECONDS):
            while True:
                try:
                    return self._prepare(namespace, name, uid)
                except OccupiedError:
                    if clock.monotonic() + backoff.failed() > deadline:
                        self.scan_due.set()
                        raise
                except ApiError as error:
                    # After a 429 the client has already tried as often and as soon as the server allows.
                    is_final = error.status == HTTPStatus.TOO_MANY_REQUESTS or not error.is_passing
                    if is_final or clock.monotonic() + backoff.failed() > deadline:
                        raise
                clock.sleep(backoff.remaining)

    def _prepare(self, namespace: str, name: str, uid: str) -> Claim:
        """A first attempt that fails leaves nothing behind. A repeat undoes nothing, since the claim may be in use."""
        with self.records.lock_claim(uid):
            manifest = self._fetch(namespace, name, uid)
            pods = partial(pods_using, self.api, manifest, self.settings.node)
            claim = parse_claim(manifest, self.settings.driver)
            if self.gpus.unknown_indices:
                claim = without_detached(claim, {each.name for each in self.resets.detached().values()})
            groups = config_groups(claim)
            gpus = self._gpus_of(claim)
            with self.records.lock_gpus(gpu.uuid for gpu in gpus):
                if detached := next((gpu for gpu in gpus if self.resets.is_detached(gpu.uuid)), None):
                    raise drained_error(detached)
                views = self.rebuilder.adopt(claim, groups, self._look(uid, gpus, groups))
                check_fabric(views.values())
                records: dict[str, GpuRecord] = {}
                if not is_recorded(claim, views):
                    if self._finish_releases(uid, views):
                        views = self._look(uid, gpus, groups)
                    planned = plan_prepare(claim, groups, views)
                    records = {name: self._with_margin(views[name], record) for name, record in planned.items()}
                for gpu_name, record in records.items():
                    check_limiter_works(views[gpu_name], record.claims[uid], pods)
                self._apply(claim, views, records)
            new = [use for record in records.values() for use in record.claims[uid].uses]
            if any(use.daemon for use in new):
                self._check_mps_clients(claim, pods, [gpu.uuid for gpu in gpus])
            if too_small := next(filter(None, map(why_too_small, new)), None):
                self.events.report_to_pods("GPUShareTooSmall", too_small, (namespace, name), frozenset())
            self.switches.stop_waiting(uid)
            self.on_prepared(uid, [replace(views[name], record=record) for name, record in records.items()])
        return claim

    def _fetch(self, namespace: str, name: str, uid: str) -> Object:
        if not (manifest := find_claim(self.api, namespace, name)):
            raise DriverError("the claim no longer exists; delete the pod")
        if manifest.get("metadata", {}).get("uid") != uid:
            raise DriverError("the claim was deleted and made again, so its UID differs; delete the pod")
        return manifest

    def _gpus_of(self, claim: Claim) -> list[Gpu]:
        all_answer = not self.gpus.unknown_indices
        return gpus_of(claim, self.gpus.known, self.settings.pool_names, self.settings.node, all_answer=all_answer)

    def _look(self, uid: str, gpus: Sequence[Gpu], groups: Sequence[ConfigGroup]) -> _Views:
        sliced = {r.device for group in groups if group.parameters.time_slice is not None for r in group.results}
        views = {}
        for gpu in gpus:
            view = self.converger.look_for(uid, gpu.uuid, self.rebuilder.record_of(gpu), time_slice=gpu.name in sliced)
            check = LimiterCheckStore(self.settings).of(view.gpu)
            views[view.gpu.name] = replace(view, policy=self._policy(view.gpu), limiter_check=check)
        return views

    def _policy(self, gpu: Gpu) -> PoolPolicy:
        """The one under which the claim was allocated, though its pool may have changed since."""
        applied = AppliedConfigStore(self.settings.state_directory).load(gpu.uuid)
        return applied.policy if applied else policy_for(gpu, *self.cache.snapshot(), self.settings.defaults)

    def _with_margin(self, view: GpuView, record: GpuRecord) -> GpuRecord:
        """For a GPU's first share, so that no allocation fails before the suspender has seen it."""
        if view.record.claims or not self.cache.spec_of(view.policy.pool).suspends:
            return record
        obstacle = why_not_on(view.gpu, record, SuspendCheckStore(self.settings).in_force(view.gpu))
        return record.model_copy(update={"margin_mib": None if obstacle else margin_mib(view.gpu)})

    def _finish_releases(self, uid: str, views: _Views) -> bool:
        """Undoes what released claims, or this claim's earlier allocation, have left. Whether there was any."""
        uuids = [it.gpu.uuid for it in views.values() if uid in it.record.claims or it.record.uses(released=True)]
        error = self.converger.release(uid, uuids) if uuids else None
        if error:
            raise error
        return bool(uuids)

    def _apply(self, claim: Claim, views: _Views, records: Mapping[str, GpuRecord]) -> None:
        """Writes the new records, converges, and writes the CDI spec. A repeated prepare has no new records."""
        views = views | {name: replace(views[name], record=record) for name, record in records.items()}
        try:
            for name, record in records.items():
                self.records.save(views[name].gpu.uuid, record)
            held = [view for view in views.values() if claim.uid in view.record.claims]
            if error := self.converger.converge_from(held, preparing=claim.uid).get(claim.uid):
                raise error
            if claim.results:
                self.specs.write(claim, views)
        except Exception:
            if records:
                self._undo(claim.uid, [views[name].gpu.uuid for name in records])
            raise

    def _check_mps_clients(self, claim: Claim, pods: Callable[[], list[Pod]], uuids: Sequence[str]) -> None:
        """After the claim's spec is written, so that of two claims that are prepared at once, one sees the other."""
        try:
            for pod in pods():
                daemons = {claim.name: daemons_by_request(claim, self.specs.daemons(claim.uid))}
                daemons |= {name: self._daemons_of(claim.namespace, name) for name in claims_beside(pod, claim.name)}
                check_one_daemon_each(pod, claim.name, daemons)
        except Exception:
            with self.records.lock_gpus(uuids):
                self._undo(claim.uid, uuids)
            raise

    def _daemons_of(self, namespace: str, name: str) -> set[tuple[str, str]]:
        """Empty unless the claim is prepared."""
        manifest = find_claim(self.api, namespace, name) or {}
        by_label = self.specs.daemons(manifest["metadata"]["uid"]) if manifest else {}
        return daemons_by_request(parse_claim(manifest, self.settings.driver), by_label) if by_label else set()

    def _undo(self, uid: str, uuids: Sequence[str]) -> None:
        """Never hides the failure that it follows. What cannot be undone now is tried again later."""
        try:
            if error := self.converger.release(uid, uuids):
                raise error
        except (DriverError, OSError) as failure:
            log.error("cannot undo a failed prepare yet", reason=str(failure))

    def unprepare(self, uid: str) -> None:
        """Needs no API server, and succeeds for a claim that was never prepared.

        A GPU that is lost, hangs or is faulty keeps no pod from ending. It is cleaned up when it is back, or reset.
        """
        if not is_uid(uid):
            return
        with self.records.lock_claim(uid):
            self.switches.stop_waiting(uid)
            uuids = self.records.gpus_with(uid)
            with self.records.lock_gpus(uuids):
                remove_spec(self.settings, uid)
                error = self.converger.release(uid, uuids)
                if error and not (isinstance(error, GpuAwayError) or self._is_kept_by_faults(uid)):
                    raise error
                self.specs.forget_unrecorded(uid)
            self.on_unprepared(uid)
        self.on_release()

    def _is_kept_by_faults(self, uid: str) -> bool:
        """Whether all that is left of the claim is on faulty devices, which take no new claims."""
        for uuid in self.records.gpus_with(uid):
            conditions = self.gpus.conditions.get(uuid, ())
            slots = (use.ref.slot for holder, use in self.records.load(uuid).uses() if holder == uid)
            if not any(each.affects(slot) for slot in slots for each in conditions):
                return False
        return True

    def adopt(self, claim: Claim) -> None:
        """Completes the rebuilt records in which the claim is provisional."""
        groups = config_groups(claim)
        gpus = self._gpus_of(claim)
        with self.records.lock_claim(claim.uid), self.records.lock_gpus(gpu.uuid for gpu in gpus):
            self.rebuilder.adopt(claim, groups, self._look(claim.uid, gpus, groups))
