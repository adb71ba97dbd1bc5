"""The plugin's background work. The GPUs and the API server each have a thread, so neither waits for the other."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import structlog

from dra_driver.kube.api import Api
from dra_driver.kube.events import NodeEvents
from dra_driver.kube.publisher import Publisher
from dra_driver.node.config.pools import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.kubelet.health_stream import HealthStream
from dra_driver.node.lifecycle.mode import PluginMode, Standby
from dra_driver.node.lifecycle.shutdown import Shutdown
from dra_driver.node.lifecycle.supervisor_pod import SupervisorPod
from dra_driver.node.monitor.health_monitor import HealthMonitor, HealthResult
from dra_driver.node.monitor.limiter_checker import LimiterChecker
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.publish.node_object import NodeObject
from dra_driver.node.publish.rollout import Rollout
from dra_driver.node.publish.slices import SliceBuilder
from dra_driver.node.status.collector import StatusCollector
from dra_driver.node.status.writer import StatusWriter
from dra_driver.planning.gpu.shutdown_request import in_use_change
from dra_driver.planning.recovery.health import device_health
from dra_driver.planning.recovery.other_drivers import some
from dra_driver.planning.slices.resource_slices import pool_name, pool_names
from dra_driver.system.concurrency.attempts import Attempts
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.concurrency.workers import supervise
from dra_driver.system.memo import Memo

log = structlog.get_logger()

_SETTLE_SECONDS = 1
_REMINDER_SECONDS = 1800  # the API server keeps an Event for an hour


@dataclass
class NodeReconciler:
    settings: Settings
    api: Api
    pools: NodeCache
    publisher: Publisher
    duty: PluginMode
    departure: Shutdown
    handover: Rollout
    events: NodeEvents
    board: HealthStream
    wake: threading.Event
    census: StatusCollector
    stirred: threading.Event
    """Set when the node's claims or pods change, which is less urgent than `wake`."""
    _looked: threading.Event = field(default_factory=threading.Event)
    _sightings: Sequence[HealthResult] | None = None
    """None until the GPUs have been seen, and on standby."""
    _announced: tuple[Standby | None, float] = (None, 0)
    _leaving: str | None = None

    def run(self, stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, the second begins when the first has ended."""
        bulletin = StatusWriter(self.settings, self.api, self.pools, self.duty, self.census, self.wake.set)
        checker = LimiterChecker(self.settings, self.duty, self.events, self.wake.set)
        offering = SliceBuilder(self.settings, self.pools, self.handover, self.census, checker, bulletin.held)
        with Locks(self.settings.state_directory / "locks").hold(["upkeep"]):
            self.census.pods.start()
            for work in (partial(self._watch_gpus, bulletin.due.set), self._wake_when_stirred, bulletin.run):
                threading.Thread(target=work, args=[stop], daemon=True).start()
            if self.settings.check_limiter:
                supervise("limiter checker", checker.run, stop)

            def write(stop: threading.Event) -> None:
                self._write(offering, stop)

            supervise("slice writer", write, stop).join()  # by itself, since the threads above must start only once

    def _write(self, offering: SliceBuilder, stop: threading.Event) -> None:
        supervisor = SupervisorPod(self.settings, self.api)
        attempts = Attempts()
        while not stop.is_set():
            self._looked.clear()
            current = self.duty.current
            sightings = self._sightings
            if isinstance(current, Standby):
                attempts.make("cannot withdraw slices", partial(self._withdraw, current))
                self._announce(current)
                if self.duty.is_retired:
                    attempts.make("cannot update the Node", partial(self._node.mark, is_ours=False))
            elif sightings is not None:
                self._announced = (None, 0)
                self._announce_leave()
                attempts.make("cannot update the Node", partial(self._node.mark, is_ours=True))
                attempts.make("cannot publish slices", partial(self._publish, current, offering, sightings))
                if self.settings.startup_taint and self._offers_stand():
                    attempts.make("cannot remove the start-up taint", self._node.remove_startup_taint)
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
        rounds = None
        memo = Memo()
        pools = pool_names(self.settings.node, self.settings.driver)
        while not stop.is_set():
            self.wake.clear()
            try:
                if isinstance(current := self.duty.current, Standby):
                    self._sightings = None
                    self.census.stand_by()
                else:
                    rounds = rounds or HealthMonitor(current, self.events, self.wake.set)
                    self._sightings = rounds.make()
                seen = self._sightings or ()
                health = (memo.of(it.view.gpu.uuid, device_health, it.view, it.conditions, pools) for it in seen)
                self.board.post([device for each in health for device in each])
                if isinstance(current, ClaimPreparer):
                    self.census.take(current, seen)
            except Exception:
                if not stop.is_set():
                    log.exception("cannot look at the GPUs")
            self._looked.set()
            on_census()
            # NVML reports no change of layout, so the GPUs are also polled.
            self.wake.wait(self.settings.poll_seconds)

    @cached_property
    def _node(self) -> NodeObject:
        return NodeObject(self.settings, self.api, self.pools)

    def _offers_stand(self) -> bool:
        standings = self.census.standings or {}
        sightings = self._sightings or ()
        is_early = any(each.view.state.fabric_trouble for each in sightings)
        well = (standings.get(each.view.gpu.uuid) for each in sightings if not each.conditions)
        return not is_early and any(standing and standing.offers for standing in well)

    def _announce_leave(self) -> None:
        leave = self.duty.leave
        waits_for = self.duty.waits_for
        message = leave and waits_for and f"the node offers nothing, and waits for {some(waits_for)}: {leave.reason}"
        if leave and message and message != self._leaving:
            self.events.report("GPUDriverLeaving", message, warning=False, action=leave.kind)
        self._leaving = message or None

    def _withdraw(self, standby: Standby) -> None:
        """Also what a departed plugin left, which kubelet does not clear while this one is registered."""
        may_be_anothers = standby.name_taken or standby.leave or self.pools.labels() is None
        self.publisher.withdraw(pool_name(self.settings.node, self.settings.driver) if may_be_anothers else None)
        self._note_withdrawal(bool(self.duty.leave))

    def _note_withdrawal(self, is_for_leave: bool) -> None:
        self.departure.withdrawn_at = (self.departure.withdrawn_at or time.monotonic()) if is_for_leave else None

    def _announce(self, standby: Standby) -> None:
        last, when = self._announced
        if standby != last or time.monotonic() > when + _REMINDER_SECONDS:
            action = standby.leave.kind if standby.leave else "Yield" if standby.for_other_driver else "Wait"
            self.events.report("GPUDriverStandingBy", str(standby), warning=not standby.leave, action=action)
            self._announced = (standby, time.monotonic())

    def _publish(self, claims: ClaimPreparer, offering: SliceBuilder, sightings: Sequence[HealthResult]) -> None:
        # The label comes before the first offers, or a retirement could bring the other driver back too soon.
        is_early = in_use_change(self.pools.labels() or {}, is_ours=True) and not self.publisher.mirror.objects
        if self.pools.synced and self.publisher.mirror.synced.is_set() and not is_early:
            understood = [each for each in sightings if each.is_understood]
            closed = leave.reason if (leave := self.duty.leave) else None
            self.publisher.publish(partial(offering.slices, understood, claims.switches, closed), self.pools.node())
            self._note_withdrawal(bool(closed))
            self.handover.published()
            if self.census.standings != offering.standings:
                self.census.standings = offering.standings
                self.wake.set()
