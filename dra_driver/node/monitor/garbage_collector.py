"""Cleaning up what kubelet will never unprepare: deleted claims, and daemons and files that no record has."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from dra_driver.gpu.mps.client import MpsClient
from dra_driver.kube.api import Api
from dra_driver.kube.claims import claims_near, find_claim
from dra_driver.kube.events import NodeEvents
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import Claim, ResourceClaim, parse_claim
from dra_driver.model.state.health import GpuLostError
from dra_driver.model.state.record import PreparedClaim
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.prepare.converge import Converger
from dra_driver.node.prepare.rebuilder import RecordRebuilder
from dra_driver.node.prepare.specs import CdiSpecs
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.cdi import cdi_kind, cdi_name
from dra_driver.planning.recovery.deleted_claims import devices_of, is_allocated, is_in_use
from dra_driver.system.concurrency.backoff import Attempts
from dra_driver.system.logs import Notices, log

_SCAN_POLLS = 30
# The containers of a pod that was deleted by force get time to end, and kubelet then unprepares its claims itself.
_GRACE_POLLS = 6

_NearbyClaims = Callable[[], Mapping[str, Object]]
"""Gives the node's claims among others, by UID."""


@dataclass
class GarbageCollector:
    """It reads claims from the API server and from no cache, since it destroys what they no longer have."""

    settings: Settings
    api: Api
    gpus: Gpus
    mps: MpsClient
    records: RecordStore
    rebuilder: RecordRebuilder
    converger: Converger
    specs: CdiSpecs
    events: NodeEvents
    cdi_ids_in_pods: Callable[[], Set[str]]
    adopt: Callable[[Claim], object]
    on_release: Callable[[], object]
    scan_due: threading.Event
    """Brings the next scan forward."""

    def __post_init__(self) -> None:
        self._clock = self.api.clock
        self._attempts = Attempts(self._clock, self.settings.poll_seconds, _SCAN_POLLS * self.settings.poll_seconds)
        self._notices = Notices()
        self._next_scan = 0.0
        self._deleted_at: dict[str, float] = {}
        """When each claim was first found to be gone, by UID."""

    def collect(self) -> None:
        """Call at each poll."""
        self._attempts.make("cannot check the claims", self._collect)

    def _collect(self) -> None:
        if self.scan_due.is_set() or self._clock.monotonic() >= self._next_scan:
            self.scan_due.clear()
            self._next_scan = 0
            self._scan()
            self._next_scan = self._clock.monotonic() + _SCAN_POLLS * self.settings.poll_seconds
        self._release_deleted()

    def _scan(self) -> None:
        """Asks the API server nothing about claims that kubelet says its pods have."""
        by_claim: defaultdict[str, list[PreparedClaim]] = defaultdict(list)
        for gpu in self.gpus.known:
            with suppress(DriverError), self.records.lock_gpus([gpu.uuid]):  # the health monitor reports it
                for uid, prepared in self.rebuilder.rebuild(gpu).claims.items():
                    if not prepared.released:
                        by_claim[uid].append(prepared)
        nearby = cache(self._nearby)
        deleted_at = {}
        with self._notices.catching("cannot clear leftovers"):
            self._clear_leftovers(nearby)
        for uid, entries in by_claim.items():
            is_provisional = any(each.is_provisional for each in entries)
            if self._kubelet_has(uid, entries) and not is_provisional:
                continue
            if not (manifest := self._allocated(uid, entries, nearby)):
                deleted_at[uid] = self._deleted_at.get(uid, self._clock.monotonic())
            elif is_provisional:
                with self._notices.catching("cannot complete a rebuilt record", uid=uid):
                    self.adopt(parse_claim(manifest, self.settings.driver))
        self._deleted_at = deleted_at

    def _release_deleted(self) -> None:
        for uid, since in list(self._deleted_at.items()):
            if self._clock.monotonic() >= since + _GRACE_POLLS * self.settings.poll_seconds:
                with self.records.lock_claim(uid):
                    if self._release(uid):
                        del self._deleted_at[uid]

    def _release(self, uid: str) -> bool:
        """False if it must be tried again. The claim's lock keeps it from being prepared again meanwhile.

        All of its GPUs go together, since one process may have them all and one daemon may serve them.
        """
        uuids = self.records.gpus_with(uid)
        held = dict[str, PreparedClaim]()
        is_idle = False
        with self._notices.catching("cannot release a vanished claim", uid=uid), self.records.lock_gpus(uuids):
            found = ((uuid, self.records.load(uuid).claims.get(uid)) for uuid in uuids)
            if not (held := {uuid: prepared for uuid, prepared in found if prepared and not prepared.released}):
                return True
            is_idle = not any(self._has_processes(uid, uuid, prepared) for uuid, prepared in held.items())
        entries = list(held.values())
        if not is_idle or self._kubelet_has(uid, entries):
            return False
        if self._allocated(uid, entries, self._nearby):
            return True
        with self.records.lock_gpus(uuids):
            self.converger.release(uid, uuids)  # what fails is left to the health monitor
        devices = ", ".join(use.device for each in entries for use in each.uses)
        log.info("released a vanished claim", claim=str(entries[0]), uid=uid)
        self.events.report("GPUClaimReleased", f"released {devices}: claim {uid} is gone, and no process uses it")
        self.on_release()
        return True

    def _has_processes(self, uid: str, uuid: str, prepared: PreparedClaim) -> bool:
        try:
            busy = self.gpus.busy_instances(uuid)
        except GpuLostError:
            return False
        view = GpuView(self.gpus.observe(uuid), self.records.load(uuid))
        is_suspended = self.specs.has_suspended(uid, prepared)
        return is_suspended or is_in_use(uid, view, busy, self.specs.idle_ledgers(uid, prepared))

    def _allocated(self, uid: str, entries: Sequence[PreparedClaim], nearby: _NearbyClaims) -> Object | None:
        """The claim, unless it has lost these devices."""
        first = entries[0]
        manifest = nearby().get(uid) if first.is_provisional else find_claim(self.api, first.namespace, first.name)
        if not manifest:
            return None
        claim = ResourceClaim.of(manifest)
        has_any = any(is_allocated(claim, uid, it, self.settings.driver, self.settings.pool_names) for it in entries)
        return manifest if has_any else None

    def _nearby(self) -> dict[str, Object]:
        return {claim["metadata"]["uid"]: claim for claim in claims_near(self.api, self.settings.node)}

    def _kubelet_has(self, uid: str, entries: Sequence[PreparedClaim]) -> bool:
        kind = cdi_kind(self.settings.driver)
        in_pods = self.cdi_ids_in_pods()
        return any(f"{kind}={cdi_name(uid, use.label)}" in in_pods for each in entries for use in each.uses)

    def _clear_leftovers(self, nearby: _NearbyClaims) -> None:
        """They come of a lost record, or of a request that the MPS supervisor served late.

        Raises DriverError, and clears nothing more, if a record or the node's claims cannot be read.
        """
        daemons = self.mps.paths.daemon_ids()
        tenants = self.specs.limited_claims()
        recorded = set[str]()
        for uuid in self.records.uuids():
            with self.records.lock_gpus([uuid]):
                record = self.records.load(uuid)
            daemons -= record.daemon_ids
            recorded |= record.claims.keys()
        if not (daemons or tenants - recorded):
            return
        # A claim that is allocated may be running, though the node has lost all trace of it.
        claims = (ResourceClaim.of(manifest) for uid, manifest in nearby().items() if uid not in recorded)
        unrecorded = {claim.uid: devices_of(claim, self.settings.driver, self.settings.pool_names) for claim in claims}
        allocated_gpus = {gpu_name_of(device) for devices in unrecorded.values() for device in devices}
        for uid in (uid for uid in tenants - recorded if not unrecorded.get(uid)):
            with self.records.lock_claim(uid):
                if not self.records.gpus_with(uid) and uid not in self.specs.uids():
                    self.specs.forget_unrecorded(uid)
        for daemon_id in daemons:
            # No daemon starts without its GPU's lock.
            with self.records.lock_gpus(gpu.uuid for gpu in self.gpus.known):
                if self.mps.paths.daemon(daemon_id).exists() and not self._may_be_needed(daemon_id, allocated_gpus):
                    self.mps.remove(daemon_id)
                    self.events.report("GPULeftoverRemoved", f"removed the MPS daemon {daemon_id}, which no claim has")

    def _may_be_needed(self, daemon_id: str, allocated_gpus: Set[str]) -> bool:
        if any(daemon_id in self.records.load(uuid).daemon_ids for uuid in self.records.uuids()):
            return True
        if self.specs.mounts(self.mps.paths.client_directory(daemon_id)):
            return True
        if not (spec := self.mps.paths.confirmed_spec(daemon_id)):
            return False
        for gpu in self.gpus.known:
            instance_ids: dict[str, int | None] = {gpu.uuid: None}
            instance_ids |= {it.uuid: each.id for each in self.gpus.observe(gpu.uuid).instances for it in each.computes}
            served = {instance_id for uuid, instance_id in instance_ids.items() if uuid in spec.uuids}
            if served and (gpu.name in allocated_gpus or served & self.gpus.busy_instances(gpu.uuid)):
                return True
        return False
