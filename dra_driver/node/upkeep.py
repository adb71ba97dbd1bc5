"""The plugin's background work: finishing what could not be undone at once, and keeping the slices true."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import structlog

from dra_driver.kube.api import Api
from dra_driver.kube.events import warn_about_node
from dra_driver.kube.publisher import Publisher
from dra_driver.model.errors import DriverError
from dra_driver.model.gpu import Gpu
from dra_driver.node.claims import Claims
from dra_driver.node.duty import Duty, Standby
from dra_driver.node.handover import Handover
from dra_driver.node.offering import LIMITED, Offering
from dra_driver.node.pools import Pools
from dra_driver.node.settings import Settings
from dra_driver.node.supervisor_pod import SupervisorPod
from dra_driver.planning.slices import pool_name
from dra_driver.planning.view import GpuView
from dra_driver.system.locks import Locks
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_RETRY_SECONDS = 1
_LONGEST_CLEANUP_PAUSE_SECONDS = 120
_REMINDER_SECONDS = 1800  # the API server keeps an Event for an hour


@dataclass
class Upkeep:
    settings: Settings
    api: Api
    pools: Pools
    publisher: Publisher
    duty: Duty
    handover: Handover
    wake: threading.Event
    _next_try: dict[str, tuple[float, float]] = field(default_factory=dict)
    _notices: Notices = field(default_factory=Notices)
    _announced: tuple[Standby | None, float] = (None, 0)

    def run(self, stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has ended."""
        supervisor = SupervisorPod(self.settings, self.api)
        offering = Offering(self.settings, self.pools, self.handover, self._notices)
        with Locks(self.settings.state_directory / "locks").hold(["upkeep"]):
            while not stop.is_set():
                self.wake.clear()
                current = self.duty.current
                if isinstance(current, Standby):
                    done = self._attempt("cannot withdraw slices", partial(self._withdraw, current))
                    self._attempt("cannot write an Event", partial(self._announce, current))
                else:
                    self._announced = (None, 0)
                    done = self._attempt("cannot publish slices", partial(self._tend, current, offering))
                    self._attempt("cannot upgrade the MPS supervisor", partial(supervisor.renew_if_idle, current))
                # NVML reports no change of layout, so the GPUs are also polled.
                self.wake.wait(self.settings.poll_seconds if done else min(self.settings.poll_seconds, _RETRY_SECONDS))

    def _attempt(self, failure: str, work: Callable[[], None]) -> bool:
        """False if it is worth trying again soon."""
        try:
            work()
        except DriverError as error:
            self._notices.say(failure, (str(error),))
            return False
        except Exception:
            log.exception(failure)
        self._notices.say(failure, ())
        return True

    def _withdraw(self, standby: Standby) -> None:
        """Also what a departed plugin left, which kubelet does not clear while this one is registered."""
        self.publisher.withdraw(pool_name(self.settings.node, self.settings.driver) if standby.name_taken else None)

    def _announce(self, standby: Standby) -> None:
        last, when = self._announced
        if self.pools.synced and (standby != last or time.monotonic() > when + _REMINDER_SECONDS):
            warn_about_node(self.api, self.pools.node(), "GPUDriverStandingBy", str(standby))
            self._announced = (standby, time.monotonic())

    def _tend(self, claims: Claims, offering: Offering) -> None:
        views = [view for gpu in claims.nvml.gpus if (view := self._look_after(claims, gpu))]
        if self.pools.synced and self.publisher.mirror.synced.is_set():
            self.publisher.publish(partial(offering.slices, views, claims.switches), self.pools.node())
            self.handover.published()

    def _look_after(self, claims: Claims, gpu: Gpu) -> GpuView | None:
        """None, so that it offers nothing, for a GPU that cannot be read."""
        try:
            with claims.records.lock_gpus([gpu.uuid]):
                if self._is_due(claims, gpu.uuid):
                    self._converge(claims, gpu)
                return claims.converger.look(gpu.uuid)
        except DriverError as error:
            self._notices.say(LIMITED, (f"nothing is offered: {error}",), subject=gpu.name)
            return None

    def _is_due(self, claims: Claims, uuid: str) -> bool:
        """At the start, and then with growing pauses for as long as something is left to undo."""
        if uuid in self._next_try and not claims.records.load(uuid).has_cleanup_due:
            self._next_try[uuid] = (0, 0)
            return False
        due, pause = self._next_try.get(uuid, (0, 0))
        if time.monotonic() < due:
            return False
        pause = min(2 * pause or self.settings.poll_seconds, _LONGEST_CLEANUP_PAUSE_SECONDS)
        self._next_try[uuid] = (time.monotonic() + pause, pause)
        return True

    def _converge(self, claims: Claims, gpu: Gpu) -> None:
        try:
            claims.converger.converge([gpu.uuid])
        except (DriverError, OSError) as error:
            log.warning("cannot converge", gpu=gpu.name, reason=str(error))
