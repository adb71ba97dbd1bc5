"""Comparing the records with the API server and the node, for what kubelet will never bring up."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial

import structlog

from dra_driver.kube.api import Api
from dra_driver.kube.claims import claims_near, find_claim
from dra_driver.kube.events import NodeEvents
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import parse_claim
from dra_driver.model.state.health import GpuLostError
from dra_driver.model.state.record import PreparedClaim
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.mode import PluginMode
from dra_driver.node.monitor.leftovers import clear_leftovers
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.planning.prepare.cdi import cdi_kind, cdi_name
from dra_driver.planning.recovery.deleted_claims import is_allocated, is_in_use
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_SURVEY_POLLS = 30
# The containers of a pod that was deleted by force get time to end, and kubelet then unprepares its claims itself.
_GRACE_POLLS = 6
_FAILED = "cannot check the claims"


class GarbageCollector:
    def __init__(
        self, settings: Settings, api: Api, duty: PluginMode, events: NodeEvents, doubt: threading.Event
    ) -> None:
        """`doubt` brings the next survey forward."""
        self._settings = settings
        self._api = api
        self._duty = duty
        self._events = events
        self._doubt = doubt
        self._notices = Notices()
        self._vanished: dict[str, float] = {}
        """Since when, by claim UID."""

    def run(self, stop: threading.Event) -> None:
        poll = self._settings.poll_seconds
        due = 0.0
        backoff = Backoff(poll, _SURVEY_POLLS * poll)
        while not stop.is_set():
            claims = self._duty.current
            try:
                if not isinstance(claims, ClaimPreparer):
                    due = 0  # another driver may get kubelet's calls meanwhile
                elif not backoff.remaining:
                    if self._doubt.is_set() or time.monotonic() >= due:
                        self._doubt.clear()
                        due = 0
                        self._survey(claims)
                        due = time.monotonic() + _SURVEY_POLLS * poll
                    self._release_vanished(claims)
                    self._notices.say(_FAILED, ())
                    backoff.reset()
            except (DriverError, OSError) as error:
                self._notices.say(_FAILED, (str(error),))
                backoff.failed()
            except Exception:
                log.exception(_FAILED)
                backoff.failed()
            stop.wait(poll)

    def _survey(self, claims: ClaimPreparer) -> None:
        """Asks the API server nothing about claims that kubelet says its pods have."""
        by_claim: defaultdict[str, list[PreparedClaim]] = defaultdict(list)
        for gpu in claims.gpus.known:
            with suppress(DriverError), claims.records.lock_gpus([gpu.uuid]):  # upkeep reports it
                for uid, prepared in claims.repair.mend(gpu).claims.items():
                    if not prepared.released:
                        by_claim[uid].append(prepared)
        nearby = cache(self._nearby)
        vanished = {}
        with self._failing_alone("cannot clear leftovers"):
            clear_leftovers(claims, self._events, nearby)
        for uid, prepared_claims in by_claim.items():
            is_provisional = any(prepared.is_provisional for prepared in prepared_claims)
            if self._kubelet_has(uid, prepared_claims) and not is_provisional:
                continue
            if not (found := self._allocated(uid, prepared_claims, nearby)):
                vanished[uid] = self._vanished.get(uid, time.monotonic())
            elif is_provisional:
                with self._failing_alone("cannot complete a rebuilt record"):
                    claims.adopt(parse_claim(found, self._settings.driver))
        self._vanished = vanished

    def _release_vanished(self, claims: ClaimPreparer) -> None:
        for uid, since in list(self._vanished.items()):
            if time.monotonic() >= since + _GRACE_POLLS * self._settings.poll_seconds:
                with claims.records.lock_claim(uid):
                    if self._release(claims, uid):
                        del self._vanished[uid]

    def _release(self, claims: ClaimPreparer, uid: str) -> bool:
        """Whether the matter is closed. The claim's lock keeps it from being prepared again meanwhile.

        All of its GPUs go together, since one process may have them all and one daemon may serve them.
        """
        uuids = claims.records.gpus_with(uid)
        held = dict[str, PreparedClaim]()
        is_idle = False
        with self._failing_alone("cannot release a vanished claim"), claims.records.lock_gpus(uuids):
            found = ((uuid, claims.records.load(uuid).claims.get(uid)) for uuid in uuids)
            if not (held := {uuid: prepared for uuid, prepared in found if prepared and not prepared.released}):
                return True
            is_idle = not any(_has_processes(claims, uid, uuid, prepared) for uuid, prepared in held.items())
        prepared_claims = list(held.values())
        if not is_idle or self._kubelet_has(uid, prepared_claims):
            return False
        if self._allocated(uid, prepared_claims, self._nearby):
            return True
        with claims.records.lock_gpus(uuids):
            claims.converger.release(uid, uuids)  # what fails is left to upkeep
        devices = ", ".join(use.device for prepared in prepared_claims for use in prepared.uses)
        log.info("released a vanished claim", claim=str(prepared_claims[0]), uid=uid)
        self._events.report("GPUClaimReleased", f"released {devices}: claim {uid} is gone, and no process uses it")
        claims.on_release()
        return True

    def _allocated(
        self, uid: str, prepared_claims: Sequence[PreparedClaim], nearby: Callable[[], Mapping[str, Object]]
    ) -> Object | None:
        """The claim, unless it has lost these devices."""
        driver = self._settings.driver
        first = prepared_claims[0]
        pools = pool_names(self._settings.node, driver)
        found = nearby().get(uid) if first.is_provisional else find_claim(self._api, first.namespace, first.name)
        return found if any(is_allocated(found, uid, prepared, driver, pools) for prepared in prepared_claims) else None

    def _nearby(self) -> dict[str, Object]:
        return {claim["metadata"]["uid"]: claim for claim in claims_near(self._api, self._settings.node)}

    def _kubelet_has(self, uid: str, prepared_claims: Sequence[PreparedClaim]) -> bool:
        kind = cdi_kind(self._settings.driver)
        in_pods = self._duty.cdi_ids_in_pods
        return any(f"{kind}={cdi_name(uid, use.label)}" in in_pods for each in prepared_claims for use in each.uses)

    @contextmanager
    def _failing_alone(self, failure: str) -> Iterator[None]:
        try:
            yield
        except DriverError as error:
            self._notices.say(failure, (str(error),))


def _has_processes(claims: ClaimPreparer, uid: str, uuid: str, prepared: PreparedClaim) -> bool:
    try:
        busy = claims.gpus.ask(uuid, partial(claims.gpus.nvml.busy_instances, uuid))
    except GpuLostError:
        return False
    return is_in_use(uid, claims.converger.look(uuid), busy, claims.specs.idle_ledgers(uid, prepared))
