"""Looking after each GPU: finishing what could not be undone at once, and judging its health."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import structlog

from dra_driver.gpu.nvml import sampling
from dra_driver.gpu.nvml.links import Links
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.usage import Sample
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import Gpu, GpuState
from dra_driver.model.state.health import CLEAR_ANNOTATION, HealthCondition
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.devices.faults import FaultLog
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.recovery.health import HealthObservation, conditions_of
from dra_driver.planning.recovery.xid_events import XidEvent, xid_events
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.concurrency.thread_pool import ThreadPool
from dra_driver.system.notices import Notices

log = structlog.get_logger()

_PATIENCE_SECONDS = 1
_LONGEST_CLEANUP_PAUSE_SECONDS = 120
_REPEAT_SECONDS = 600  # a tenant can cause XIDs at any rate


@dataclass(frozen=True)
class HealthResult:
    view: GpuView
    """With the last state that was seen, if the GPU does not answer now."""
    conditions: tuple[HealthCondition, ...]
    is_understood: bool
    """Its record can be read and its state has been seen. Otherwise `view` is a blank, and it offers nothing."""
    sample: Sample = field(default_factory=Sample)


class _Minder:
    """Of one GPU."""

    def __init__(self, claims: ClaimPreparer, gpu: Gpu, events: NodeEvents, wake: Callable[[], object]) -> None:
        self._claims = claims
        self._gpu = gpu
        self._events = events
        self._faults = FaultLog(claims.settings, claims.gpus, gpu, wake)
        self._cleanup = Backoff(claims.settings.poll_seconds, _LONGEST_CLEANUP_PAUSE_SECONDS)
        self._notices = Notices()
        self._has_answered = True
        self._is_converged = False
        self._state: GpuState | None = None
        self._record_trouble: str | None = None
        self._told: dict[XidEvent, float] = {}
        self.sighting: HealthResult | None = None

    def look(self) -> None:
        claims = self._claims
        gpu = self._gpu
        if not self._has_answered:
            with suppress(DriverError):
                claims.gpus.discover(gpu.index)
        self._listen()
        events = self._faults.take_events()
        clearance = claims.pools.annotation(CLEAR_ANNOTATION)
        error = None
        with claims.records.lock_gpus([gpu.uuid]):
            record = self._tend()
            try:
                self._state = claims.gpus.observe(gpu.uuid)
                action = claims.gpus.ask(gpu.uuid, partial(claims.gpus.nvml.recovery_action, gpu.uuid))
                checkup = HealthObservation(time.monotonic(), clearance, self._state, action)
            except DriverError as failure:
                checkup = HealthObservation(time.monotonic(), clearance)
                error = failure
        self._has_answered = error is None
        view = GpuView(self._state or GpuState(gpu), record or claims.records.empty)
        if error and self._state and self.sighting:
            view = view.without_instances_in(self.sighting.view.record.owned_slots - view.record.owned_slots)
            self._state = view.state
        conditions = conditions_of(view.gpu, self._faults.review(events, checkup), checkup, error)
        if self.sighting and set(self.sighting.conditions) - set(conditions):
            self._is_converged = False  # a reset takes partitions and settings with it
        self._report(self.sighting.conditions if self.sighting else (), conditions)
        self._report_harmless_xids(view)
        trouble = view.state.fabric_trouble
        if trouble and trouble != (self.sighting and self.sighting.view.state.fabric_trouble):
            self._events.report("GPUFabricNotReady", f"{gpu} offers nothing: {trouble}")
        self.sighting = HealthResult(
            view, conditions, bool(self._state and record), Sample() if error else self._sample(view)
        )

    def _sample(self, view: GpuView) -> Sample:
        gpus = self._claims.gpus
        has_tenants = bool(view.record.claims)
        with suppress(DriverError):  # the next look finds out why
            return gpus.ask(view.gpu.uuid, partial(sampling.sample, gpus.nvml, view.state, processes=has_tenants))
        return Sample()

    def _listen(self) -> None:
        try:
            self._faults.listen()
            self._notices.say("cannot hear of XID and ECC errors", ())
        except DriverError as error:
            self._notices.say("cannot hear of XID and ECC errors", (str(error),))

    def _tend(self) -> GpuRecord | None:
        """Converges at the start, after a recovery, and with growing pauses while something is left to undo."""
        if not (record := self._load()):
            return None
        with suppress(OSError):
            self._claims.records.tidy(self._gpu.uuid, record)
        if self._gpu.uuid in (unchecked := self._claims.converger.unchecked):
            unchecked.remove(self._gpu.uuid)
            self._is_converged = False
        if self._is_converged and not record.has_cleanup_due:
            self._cleanup.reset()
            return record
        if self._cleanup.remaining or not self._has_answered:
            return record
        self._cleanup.failed()
        try:
            self._is_converged = not self._claims.converger.converge([self._gpu.uuid])
        except (DriverError, OSError) as error:
            log.warning("cannot converge", gpu=self._gpu.name, reason=str(error))
        return self._load()

    def _load(self) -> GpuRecord | None:
        record = None
        trouble = None
        try:
            record = self._claims.repair.record_of(self._gpu)
        except (DriverError, OSError) as error:
            trouble = f"{self._gpu} offers nothing: {error}"
        if trouble and trouble != self._record_trouble:
            self._events.report("GPURecordUnreadable", trouble)
        self._record_trouble = trouble
        return record

    def _report(self, before: Iterable[HealthCondition], now: tuple[HealthCondition, ...]) -> None:
        known = {(each.kind, each.value, each.slot) for each in before}
        for condition in now:
            if (condition.kind, condition.value, condition.slot) not in known:
                self._events.report("GPUUnhealthy", condition.message)
        if known and not now:
            self._events.report("GPURecovered", f"{self._gpu} is healthy again", warning=False)

    def _report_harmless_xids(self, view: GpuView) -> None:
        now = time.monotonic()
        self._told = {event: when for event, when in self._told.items() if now < when + _REPEAT_SECONDS}
        for event in (each for xid in self._faults.take_harmless_events() for each in xid_events(xid, view)):
            if event in self._told:
                continue
            self._told[event] = now
            if event.claim:
                self._events.report_to_pods("GPUApplicationError", event.message, event.claim, event.pod_uids)
            else:
                self._events.report("GPUMemoryError", event.message)


class HealthMonitor:
    """All GPUs at once. One that is slow is not waited for, unless it has never been seen."""

    def __init__(self, claims: ClaimPreparer, events: NodeEvents, wake: Callable[[], object]) -> None:
        self._claims = claims
        self._events = events
        self._wake = wake
        self._threads = ThreadPool(claims.gpus.nvml.count + 1)
        self._minders: dict[str, _Minder] = {}
        self._jobs: dict[str | int, Future[None]] = {}
        self._left_out: set[int] = set()
        self._links = Links(claims.gpus.nvml)

    def make(self) -> list[HealthResult]:
        gpus = self._claims.gpus
        wait([self._begin(index, partial(self._discover, index)) for index in gpus.unknown_indices], _PATIENCE_SECONDS)
        for gpu in gpus.known:
            if gpu.uuid not in self._minders:
                self._minders[gpu.uuid] = _Minder(self._claims, gpu, self._events, self._wake)
        jobs = {minder: self._begin(uuid, minder.look) for uuid, minder in self._minders.items()}
        wait(job for minder, job in jobs.items() if not minder.sighting)
        wait(jobs.values(), _PATIENCE_SECONDS)
        return self._with_links([minder.sighting for minder in jobs if minder.sighting])

    def _with_links(self, sightings: list[HealthResult]) -> list[HealthResult]:
        if pairs := self._links.unknown(it.view.state for it in sightings if it.is_understood and not it.conditions):
            with suppress(DriverError):  # asked again in the next round
                self._claims.gpus.about_several(partial(self._links.learn, pairs))
        states = self._links.grouped([each.view.state for each in sightings])
        return [replace(it, view=replace(it.view, state=state)) for it, state in zip(sightings, states, strict=True)]

    def _begin(self, name: str | int, work: Callable[[], None]) -> Future[None]:
        def carefully() -> None:
            try:
                work()
            except Exception:
                log.exception("cannot look after a GPU", gpu=name)

        if name not in self._jobs or self._jobs[name].done():
            self._jobs[name] = self._threads.submit(carefully)
        return self._jobs[name]

    def _discover(self, index: int) -> None:
        try:
            gpu = self._claims.gpus.discover(index)
        except DriverError as error:
            if index not in self._left_out:
                self._events.report("GPUUnhealthy", f"GPU {index} is left out: {error}")
                self._left_out.add(index)
        else:
            if index in self._left_out:
                self._events.report("GPURecovered", f"{gpu} is healthy again", warning=False)
                self._left_out.remove(index)
