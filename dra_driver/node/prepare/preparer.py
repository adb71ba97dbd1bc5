"""Preparing and unpreparing one claim. Both can be repeated, and can run beside other claims' calls."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus

import structlog

from dra_driver.gpu.mps.client import MpsClient
from dra_driver.kube.api import Api, ApiError
from dra_driver.kube.claims import find_claim, pods_using
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.device import FAILED
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import Gpu
from dra_driver.model.kube.claim import Claim, is_uid, parse_claim
from dra_driver.model.state.applied_config import PoolPolicy
from dra_driver.model.state.health import GpuAwayError
from dra_driver.model.state.record import GpuRecord, PreparedDevice
from dra_driver.node.config.pools import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.devices.mig_switches import MigSwitches
from dra_driver.node.prepare.converge import Converger
from dra_driver.node.prepare.repair import RecordRebuilder
from dra_driver.node.prepare.specs import CdiSpecs, remove_spec
from dra_driver.node.store.applied_configs import AppliedConfigStore
from dra_driver.node.store.limiter_verdicts import LimiterCheckStore
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.contexts import why_too_small
from dra_driver.planning.gpu.limiter_check import has_started, why_no_shares
from dra_driver.planning.gpu.policy import policy_for
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.allocated import CHOOSE_AGAIN
from dra_driver.planning.prepare.conflicts import OccupiedError, gpus_of
from dra_driver.planning.prepare.mps import check_one_daemon_each, claims_beside, daemons_by_request
from dra_driver.planning.prepare.plan import is_recorded, plan_prepare
from dra_driver.planning.prepare.precedence import ConfigGroup, group_by_config
from dra_driver.planning.recovery.rebuilding import adopt, needs_adoption
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.system.concurrency.backoff import Backoff

log = structlog.get_logger()

_LONGEST_WAIT_SECONDS = 10
_LONGEST_RETRY_SECONDS = 25  # leaves time for the last request and the GPU, of the 45 seconds that kubelet waits


@dataclass(frozen=True)
class ClaimPreparer:
    settings: Settings
    api: Api
    gpus: Gpus
    mps: MpsClient
    pools: NodeCache
    records: RecordStore
    repair: RecordRebuilder
    converger: Converger
    specs: CdiSpecs
    switches: MigSwitches
    on_release: Callable[[], object]
    on_doubt: Callable[[], object]
    """The records may hold a claim that is gone, or know too little of one."""
    events: NodeEvents

    def prepare(self, namespace: str, name: str, uid: str) -> Claim:
        """Waits a little for a predecessor or the API server, since kubelet's own retry takes a minute or more."""
        backoff = Backoff(0.1, 2)
        deadline = time.monotonic() + min(self.settings.poll_seconds, _LONGEST_WAIT_SECONDS)
        last_retry = time.monotonic() + _LONGEST_RETRY_SECONDS
        while True:
            try:
                with self.api.time_limit(last_retry - time.monotonic()):
                    return self._prepare(namespace, name, uid)
            except (OccupiedError, ApiError) as error:
                # After a 429 the client has already tried as often and as soon as the server allows.
                if isinstance(error, ApiError) and error.status == HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                if isinstance(error, ApiError) and not error.is_passing:
                    raise
                if time.monotonic() + backoff.failed() > deadline:
                    if isinstance(error, OccupiedError):
                        self.on_doubt()
                    raise
            time.sleep(backoff.remaining)

    def adopt(self, claim: Claim) -> None:
        """Completes the records in which the claim is provisional."""
        groups = _groups_of(claim)
        uuids = self._gpus_of(claim)
        with self.records.lock_claim(claim.uid), self.records.lock_gpus(uuids):
            self._adopted(claim, groups, self._look(claim.uid, uuids, groups))

    def unprepare(self, uid: str) -> None:
        """Needs no API server, and succeeds for a claim that was never prepared.

        A GPU that is lost or hangs keeps no pod from ending. It is cleaned up when it is back.
        """
        if not is_uid(uid):
            return
        with self.records.lock_claim(uid):
            self.switches.stop_waiting(uid)
            uuids = self.records.gpus_with(uid)
            with self.records.lock_gpus(uuids):
                remove_spec(self.settings, uid)
                error = self.converger.release(uid, uuids)
                if error and not isinstance(error, GpuAwayError):
                    raise error
                self.specs.forget_unrecorded(uid)
        self.on_release()

    def _prepare(self, namespace: str, name: str, uid: str) -> Claim:
        """A first attempt that fails leaves nothing behind. A repeat undoes nothing, since the claim may be in use."""
        with self.records.lock_claim(uid):
            found = self._fetch(namespace, name, uid)
            claim = parse_claim(found, self.settings.driver)
            groups = _groups_of(claim)
            uuids = self._gpus_of(claim)
            with self.records.lock_gpus(uuids):
                views = self._adopted(claim, groups, self._look(claim.uid, uuids, groups))
                for view in (view for view in views.values() if view.state.fabric_trouble):
                    raise DriverError(f"{view.gpu} cannot be used yet: {view.state.fabric_trouble}")
                uses: list[PreparedDevice] = []
                if is_recorded(claim, views):
                    self._apply(claim, views)
                else:
                    records = self._prepare_anew(claim, found, groups, views)
                    uses = [use for record in records for use in record.claims[uid].uses]
            if any(use.daemon for use in uses):
                self._check_mps_clients(claim, found, uuids)
            if too_small := next(filter(None, map(why_too_small, uses)), None):
                self.events.report_to_pods("GPUShareTooSmall", too_small, (namespace, name), frozenset())
            self.switches.stop_waiting(uid)
        return claim

    def _check_mps_clients(self, claim: Claim, found: Object, uuids: Sequence[str]) -> None:
        """After the claim's spec is written, so that of two claims that are prepared at once, one sees the other."""
        try:
            for pod in pods_using(self.api, found, self.settings.node):
                daemons = {claim.name: daemons_by_request(claim, self.specs.daemons(claim.uid))}
                daemons |= {name: self._daemons_of(claim.namespace, name) for name in claims_beside(pod, claim.name)}
                check_one_daemon_each(pod, claim.name, daemons)
        except Exception:
            with self.records.lock_gpus(uuids):
                self._undo(claim.uid, uuids)
            raise

    def _daemons_of(self, namespace: str, name: str) -> set[tuple[str, str]]:
        """Empty unless the claim is prepared."""
        found = find_claim(self.api, namespace, name)
        if not found or not (by_label := self.specs.daemons(found["metadata"]["uid"])):
            return set()
        return daemons_by_request(parse_claim(found, self.settings.driver), by_label)

    def _adopted(self, claim: Claim, groups: Sequence[ConfigGroup], views: dict[str, GpuView]) -> dict[str, GpuView]:
        if not any(needs_adoption(claim.uid, view) for view in views.values()):
            return views
        specs = {each: self.mps.paths.confirmed_spec(each) for each in self.specs.daemons(claim.uid).values()}
        running = {key: dict(zip(it.uuids, it.memory_limits_mib, strict=True)) for key, it in specs.items() if it}
        records = adopt(claim, groups, views, running)
        for name, record in records.items():
            self.records.save(views[name].gpu.uuid, record)
            log.info("completed a rebuilt record", gpu=name, claim=f"{claim.namespace}/{claim.name}")
        return views | {name: replace(views[name], record=record) for name, record in records.items()}

    def _fetch(self, namespace: str, name: str, uid: str) -> Object:
        if not (found := find_claim(self.api, namespace, name)):
            raise DriverError("the claim no longer exists; delete the pod")
        if found.get("metadata", {}).get("uid") != uid:
            raise DriverError("the claim was deleted and made again, so its UID differs; delete the pod")
        return found

    def _gpus_of(self, claim: Claim) -> list[str]:
        node = self.settings.node
        pools = pool_names(node, self.settings.driver)
        return [
            gpu.uuid for gpu in gpus_of(claim, self.gpus.known, pools, node, all_answer=not self.gpus.unknown_indices)
        ]

    def _look(self, uid: str, uuids: Sequence[str], groups: Sequence[ConfigGroup]) -> dict[str, GpuView]:
        sliced = {r.device for group in groups if group.parameters.time_slice is not None for r in group.results}
        gpus = [gpu for gpu in self.gpus.known if gpu.uuid in uuids]
        views = (
            self.converger.look_for(uid, gpu.uuid, self.repair.record_of(gpu), time_slice=gpu.name in sliced)
            for gpu in gpus
        )
        checks = LimiterCheckStore(self.settings)
        return {it.gpu.name: replace(it, policy=self._policy(it.gpu), limiter_check=checks.of(it.gpu)) for it in views}

    def _policy(self, gpu: Gpu) -> PoolPolicy:
        """The one under which the claim was allocated, though its pool may have changed since."""
        terms = AppliedConfigStore(self.settings.state_directory).load(gpu.uuid)
        return terms.policy if terms else policy_for(gpu, *self.pools.snapshot(), self.settings.defaults)

    def _prepare_anew(
        self, claim: Claim, found: Object, groups: Sequence[ConfigGroup], views: dict[str, GpuView]
    ) -> list[GpuRecord]:
        uuids = [view.gpu.uuid for view in views.values()]
        leftovers = [
            view.gpu.uuid
            for view in views.values()
            if claim.uid in view.record.claims or any(prepared.released for prepared in view.record.claims.values())
        ]
        if leftovers:
            if error := self.converger.release(claim.uid, leftovers):
                raise error
            views = self._look(claim.uid, uuids, groups)
        records = plan_prepare(claim, groups, views)
        for name, record in records.items():
            if any(use.bounds for use in record.claims[claim.uid].uses):
                self._check_limiter(views[name], found)
        views |= {name: replace(views[name], record=record) for name, record in records.items()}
        try:
            for name, record in records.items():
                self.records.save(views[name].gpu.uuid, record)
            self._apply(claim, views)
        except Exception:
            self._undo(claim.uid, [views[name].gpu.uuid for name in records])
            raise
        return list(records.values())

    def _check_limiter(self, view: GpuView, found: Object) -> None:
        """For a share that was allocated before the offers changed. One that has run, as before a reboot, goes on."""
        check = view.limiter_check
        has_failed = check and check.result == FAILED
        if has_failed and not any(map(has_started, pods_using(self.api, found, self.settings.node))):
            raise DriverError(
                f"{view.gpu.name} takes no new enforced shares: {why_no_shares(view.gpu, check)}; {CHOOSE_AGAIN}"
            )

    def _apply(self, claim: Claim, views: dict[str, GpuView]) -> None:
        held = [view for view in views.values() if claim.uid in view.record.claims]
        if error := self.converger.converge_from(held, preparing=claim.uid).get(claim.uid):
            raise error
        if claim.results:
            self.specs.write(claim, views)

    def _undo(self, uid: str, uuids: Sequence[str]) -> None:
        """Never hides the failure that it follows. What cannot be undone now is tried again later."""
        error: Exception | None
        try:
            error = self.converger.release(uid, uuids)
        except (DriverError, OSError) as failure:
            error = failure
        if error:
            log.error("cannot undo a failed prepare yet", reason=str(error))


def _groups_of(claim: Claim) -> list[ConfigGroup]:
    return group_by_config([result for result in claim.results if not result.admin_access], claim.configs)
