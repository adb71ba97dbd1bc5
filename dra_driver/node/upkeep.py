"""The plugin's background work. The GPUs and the API server each have a thread, so neither waits for the other."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import structlog

from dra_driver.kube.api import NODES, Api
from dra_driver.kube.events import NodeEvents
from dra_driver.kube.publisher import Publisher
from dra_driver.node.bulletin import Bulletin
from dra_driver.node.census import Census
from dra_driver.node.claims import Claims
from dra_driver.node.duty import Duty, Standby
from dra_driver.node.handover import Handover
from dra_driver.node.health_stream import HealthBoard
from dra_driver.node.offering import Offering
from dra_driver.node.pools import Pools
from dra_driver.node.rounds import Rounds, Sighting
from dra_driver.node.settings import Settings
from dra_driver.node.supervisor_pod import SupervisorPod
from dra_driver.planning.health import device_health
from dra_driver.planning.publishing import quota_resource_change
from dra_driver.planning.slices import pool_name, pool_names
from dra_driver.system.attempts import Attempts
from dra_driver.system.locks import Locks
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_SETTLE_SECONDS = 1
_REMINDER_SECONDS = 1800  # the API server keeps an Event for an hour


@dataclass
class Upkeep:
    settings: Settings
    api: Api
    pools: Pools
    publisher: Publisher
    duty: Duty
    handover: Handover
    events: NodeEvents
    board: HealthBoard
    wake: threading.Event
    census: Census
    stirred: threading.Event
    """Set when the node's claims or pods change, which is less urgent than `wake`."""
    _looked: threading.Event = field(default_factory=threading.Event)
    _sightings: Sequence[Sighting] | None = None
    """None until the GPUs have been seen, and on standby."""
    _announced: tuple[Standby | None, float] = (None, 0)

    def run(self, stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has ended."""
        supervisor = SupervisorPod(self.settings, self.api)
        offering = Offering(self.settings, self.pools, self.handover, Notices())
        attempts, bulletin = Attempts(), Bulletin(self.settings, self.api, self.pools, self.duty, self.census)
        with Locks(self.settings.state_directory / "locks").hold(["upkeep"]):
            self.census.pods.start()
            for work in (partial(self._watch_gpus, bulletin.due.set), self._wake_when_stirred, bulletin.run):
                threading.Thread(target=work, args=[stop], daemon=True).start()
            while not stop.is_set():
                self._looked.clear()
                current, sightings = self.duty.current, self._sightings
                if isinstance(current, Standby):
                    attempts.make("cannot withdraw slices", partial(self._withdraw, current))
                    self._announce(current)
                elif sightings is not None:
                    self._announced = (None, 0)
                    attempts.make("cannot list the memory quota's resource", self._list_quota_resource)
                    attempts.make("cannot publish slices", partial(self._publish, current, offering, sightings))
                    attempts.make("cannot upgrade the MPS supervisor", partial(supervisor.renew_if_idle, current))
                if self.pools.synced:
                    attempts.make("cannot write an Event", lambda: self.events.send(self.pools.node()))
                self._looked.wait(attempts.next_due)

    def _wake_when_stirred(self, stop: threading.Event) -> None:
        """A little later, so that a rush of claims costs few rounds and the first of them is not held up by one."""
        while self.stirred.wait() and not stop.wait(min(_SETTLE_SECONDS, self.settings.poll_seconds)):
            self.stirred.clear()
            self.wake.set()

    def _watch_gpus(self, on_census: Callable[[], object], stop: threading.Event) -> None:
        rounds, pools = None, pool_names(self.settings.node, self.settings.driver)
        while not stop.is_set():
            self.wake.clear()
            try:
                if isinstance(current := self.duty.current, Standby):
                    self._sightings = None
                    self.census.stand_by()
                else:
                    rounds = rounds or Rounds(current, self.events, self.wake.set)
                    self._sightings = rounds.make()
                seen = self._sightings or ()
                self.board.post([device for each in seen for device in device_health(each.view, each.ailments, pools)])
                if isinstance(current, Claims):
                    self.census.take(current, seen)
            except Exception:
                if not stop.is_set():
                    log.exception("cannot look at the GPUs")
            self._looked.set()
            on_census()
            # NVML reports no change of layout, so the GPUs are also polled.
            self.wake.wait(self.settings.poll_seconds)

    def _list_quota_resource(self) -> None:
        if self.pools.synced and (change := quota_resource_change(self.pools.node(), self.settings.memory_quota)):
            self.api.request("PATCH", f"{NODES}/{self.settings.node}/status", change)

    def _withdraw(self, standby: Standby) -> None:
        """Also what a departed plugin left, which kubelet does not clear while this one is registered."""
        self.publisher.withdraw(pool_name(self.settings.node, self.settings.driver) if standby.name_taken else None)

    def _announce(self, standby: Standby) -> None:
        last, when = self._announced
        if standby != last or time.monotonic() > when + _REMINDER_SECONDS:
            self.events.report("GPUDriverStandingBy", str(standby), action="Yield" if standby.for_rival else "Wait")
            self._announced = (standby, time.monotonic())

    def _publish(self, claims: Claims, offering: Offering, sightings: Sequence[Sighting]) -> None:
        if self.pools.synced and self.publisher.mirror.synced.is_set():
            understood = [each for each in sightings if each.is_understood]
            self.publisher.publish(partial(offering.slices, understood, claims.switches), self.pools.node())
            self.handover.published()
            if self.census.standings != offering.standings:
                self.census.standings = offering.standings
                self.wake.set()
