"""Comparing the records with the API server and the node, for what kubelet will never bring up."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, partial

import structlog

from dra_driver.kube.api import Api, Object
from dra_driver.kube.claims import claims_near, find_claim
from dra_driver.kube.events import NodeEvents
from dra_driver.model.claim import parse_claim
from dra_driver.model.errors import DriverError
from dra_driver.model.record import Holding
from dra_driver.node.claims import Claims
from dra_driver.node.duty import Duty
from dra_driver.node.leftovers import clear_leftovers
from dra_driver.node.settings import Settings
from dra_driver.planning.cdi import cdi_kind, cdi_name
from dra_driver.planning.slices import pool_names
from dra_driver.planning.vanishing import is_allocated, is_in_use
from dra_driver.system.backoff import Backoff
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_SURVEY_POLLS = 30
# The containers of a pod that was deleted by force get time to end, and kubelet then unprepares its claims itself.
_GRACE_POLLS = 6
_FAILED = "cannot check the claims"


class Audit:
    def __init__(self, settings: Settings, api: Api, duty: Duty, events: NodeEvents, doubt: threading.Event) -> None:
        """`doubt` brings the next survey forward."""
        self._settings = settings
        self._api = api
        self._duty = duty
        self._events = events
        self._doubt = doubt
        self._notices = Notices()
        self._vanished: dict[tuple[str, str], float] = {}
        """Since when, by claim UID and GPU."""

    def run(self, stop: threading.Event) -> None:
        poll, due = self._settings.poll_seconds, 0.0
        backoff = Backoff(poll, _SURVEY_POLLS * poll)
        while not stop.is_set():
            claims = self._duty.current
            try:
                if not isinstance(claims, Claims):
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

    def _survey(self, claims: Claims) -> None:
        """Asks the API server nothing about claims that kubelet says its pods have."""
        holdings: dict[tuple[str, str], Holding] = {}
        for gpu in claims.gpus.known:
            with suppress(DriverError), claims.records.lock_gpus([gpu.uuid]):  # upkeep reports it
                holdings |= {(uid, gpu.uuid): each for uid, each in claims.repair.mend(gpu).claims.items()}
        with self._failing_alone("cannot clear leftovers"):
            clear_leftovers(claims, self._events)
        nearby, vanished = cache(self._nearby), {}
        for (uid, uuid), holding in holdings.items():
            if holding.released or (self._kubelet_has(uid, holding) and not holding.is_provisional):
                continue
            if not (found := self._allocated(uid, holding, nearby)):
                vanished[uid, uuid] = self._vanished.get((uid, uuid), time.monotonic())
            elif holding.is_provisional:
                with self._failing_alone("cannot complete a rebuilt record"):
                    claims.adopt(parse_claim(found, self._settings.driver))
        self._vanished = vanished

    def _release_vanished(self, claims: Claims) -> None:
        for (uid, uuid), since in list(self._vanished.items()):
            if time.monotonic() >= since + _GRACE_POLLS * self._settings.poll_seconds:
                with claims.records.lock_claim(uid):
                    if self._release(claims, uid, uuid):
                        del self._vanished[uid, uuid]

    def _release(self, claims: Claims, uid: str, uuid: str) -> bool:
        """Whether the matter is closed. The claim's lock keeps it from being prepared again meanwhile."""
        holding, is_idle = None, False
        with self._failing_alone("cannot release a vanished claim"), claims.records.lock_gpus([uuid]):
            holding = claims.records.load(uuid).claims.get(uid)
            if not holding or holding.released:
                return True
            busy = claims.gpus.ask(uuid, partial(claims.gpus.nvml.busy_instances, uuid))
            is_idle = not is_in_use(uid, claims.converger.look(uuid), busy, claims.specs.idle_ledgers(uid, holding))
        if not (holding and is_idle) or self._kubelet_has(uid, holding):
            return False
        if self._allocated(uid, holding, self._nearby):
            return True
        with claims.records.lock_gpus([uuid]):
            claims.converger.release(uid, [uuid])  # what fails is left to upkeep
        devices = ", ".join(use.device for use in holding.uses)
        self._events.report("GPUClaimReleased", f"released {devices}: claim {holding} is gone, and no process uses it")
        claims.on_release()
        return True

    def _allocated(self, uid: str, holding: Holding, nearby: Callable[[], Mapping[str, Object]]) -> Object | None:
        """The claim, unless it has lost these devices."""
        node, driver = self._settings.node, self._settings.driver
        found = nearby().get(uid) if holding.is_provisional else find_claim(self._api, holding.namespace, holding.name)
        return found if is_allocated(found, uid, holding, driver, pool_names(node, driver)) else None

    def _nearby(self) -> dict[str, Object]:
        return {claim["metadata"]["uid"]: claim for claim in claims_near(self._api, self._settings.node)}

    def _kubelet_has(self, uid: str, holding: Holding) -> bool:
        kind, in_pods = cdi_kind(self._settings.driver), self._duty.cdi_ids_in_pods
        return any(f"{kind}={cdi_name(uid, use.label)}" in in_pods for use in holding.uses)

    @contextmanager
    def _failing_alone(self, failure: str) -> Iterator[None]:
        try:
            yield
        except DriverError as error:
            self._notices.say(failure, (str(error),))
