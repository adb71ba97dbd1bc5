"""Checking each GPU's health, and finishing what could not be undone on it at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dra_driver.gpu.nvml import sampling
from dra_driver.gpu.nvml.activity import ActivityReader
from dra_driver.gpu.nvml.links import Links
from dra_driver.kube.events import NodeEvents
from dra_driver.model.api.usage import GpuActivity, Sample
from dra_driver.model.common.errors import DriverError
from dra_driver.model.hardware.gpu import Gpu, GpuState
from dra_driver.model.state.health import CLEAR_ANNOTATION, HealthCondition
from dra_driver.model.state.record import GpuRecord
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.devices.faults import QUIET_POLLS, FaultLog
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.prepare.converge import Converger
from dra_driver.node.prepare.rebuilder import RecordRebuilder
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.recovery.health import HealthObservation, XidEvent, conditions_of, faults_by_claim, xid_events
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.backoff import Backoff
from dra_driver.system.concurrency.thread_pool import ThreadPool
from dra_driver.system.logs import Notices, log

_PATIENCE_SECONDS = 1
_LONGEST_CLEANUP_PAUSE_SECONDS = 120
_REPEAT_SECONDS = 600  # a tenant can cause XIDs at any rate


@dataclass(frozen=True)
class HealthResult:
    view: GpuView
    """With the last state that was seen, if the GPU does not answer now."""
    conditions: tuple[HealthCondition, ...]
    is_known: bool
    """Its record can be read and its state has been seen. Otherwise `view` is a blank, and it offers nothing."""
    sample: Sample = field(default_factory=Sample)
    activity: GpuActivity | None = None
    """None while it has no claim, or does not answer."""


@dataclass
class HealthMonitor:
    """Checks all GPUs at once. One that is slow is not waited for, unless it has never been seen."""

    settings: Settings
    cache: NodeCache
    gpus: Gpus
    records: RecordStore
    rebuilder: RecordRebuilder
    converger: Converger
    events: NodeEvents
    on_event: Callable[[], object]
    clock: Clock

    def __post_init__(self) -> None:
        self._threads = ThreadPool(self.gpus.nvml.count + 1)
        self._monitors: dict[str, _GpuMonitor] = {}
        self._jobs: dict[str | int, Future[None]] = {}
        self._left_out: dict[int, float] = {}
        """By index, since when each GPU has failed to answer that has never done so."""
        self._links = Links(self.gpus.nvml)

    def check(self) -> list[HealthResult]:
        gpus = self.gpus
        wait([self._begin(index, partial(self._discover, index)) for index in gpus.sought_indices], _PATIENCE_SECONDS)
        for gpu in gpus.known:
            if gpu.uuid not in self._monitors:
                self._monitors[gpu.uuid] = _GpuMonitor(self, gpu)
        jobs = {monitor: self._begin(uuid, monitor.check) for uuid, monitor in self._monitors.items()}
        wait(job for monitor, job in jobs.items() if not monitor.result)
        wait(jobs.values(), _PATIENCE_SECONDS)
        return self._with_links([monitor.result for monitor in jobs if monitor.result])

    def long_silent(self) -> set[int]:
        """The indices of those that are left out, and are unlikely to answer any more. Any thread may ask."""
        since = self.clock.monotonic() - QUIET_POLLS * self.settings.poll_seconds
        return {index for index, began in self._left_out.copy().items() if began < since}

    def _with_links(self, results: list[HealthResult]) -> list[HealthResult]:
        if pairs := self._links.unknown(it.view.state for it in results if it.is_known and not it.conditions):
            with suppress(DriverError):  # asked again at the next check
                self.gpus.about_several(partial(self._links.learn, pairs))
        states = self._links.grouped([each.view.state for each in results])
        return [replace(it, view=replace(it.view, state=state)) for it, state in zip(results, states, strict=True)]

    def _begin(self, name: str | int, work: Callable[[], None]) -> Future[None]:
        def logging_failure() -> None:
            try:
                work()
            except Exception:
                log.exception("cannot check a GPU", gpu=name)

        if name not in self._jobs or self._jobs[name].done():
            self._jobs[name] = self._threads.submit(logging_failure)
        return self._jobs[name]

    def _discover(self, index: int) -> None:
        try:
            gpu = self.gpus.discover(index)
        except DriverError as error:
            if index not in self._left_out:
                self.events.report("GPUUnhealthy", f"GPU {index} is left out: {error}")
                self._left_out[index] = self.clock.monotonic()
        else:
            if index in self._left_out:
                self.events.report("GPURecovered", f"{gpu} is healthy again", warning=False)
                del self._left_out[index]


class _GpuMonitor:
    def __init__(self, node: HealthMonitor, gpu: Gpu) -> None:
        self._node = node
        self._gpu = gpu
        self._events = node.events
        self._faults = FaultLog(node.settings, node.gpus, gpu, node.on_event)
        self._cleanup = Backoff(node.settings.poll_seconds, _LONGEST_CLEANUP_PAUSE_SECONDS, node.clock)
        self._notices = Notices()
        self._activity = ActivityReader(node.gpus.nvml)
        self._has_answered = True
        self._answered_at = node.clock.monotonic()
        self._told_claims: set[str] = set()
        self._is_converged = False
        self._state: GpuState | None = None
        self._record_trouble: str | None = None
        self._reported_xids: dict[XidEvent, float] = {}
        self.result: HealthResult | None = None

    def check(self) -> None:
        node = self._node
        gpu = self._gpu
        last = self.result
        if not self._has_answered:
            with suppress(DriverError):
                node.gpus.discover(gpu.index)
        with self._notices.catching("cannot hear of XID and ECC errors"):
            self._faults.listen()
        events = self._faults.take_events()
        clearance = node.cache.annotation(CLEAR_ANNOTATION)
        error = None
        with node.records.lock_gpus([gpu.uuid]):
            record = self._converge_if_due()
            try:
                self._state = node.gpus.observe(gpu.uuid)
                action = node.gpus.ask(gpu.uuid, partial(node.gpus.nvml.recovery_action, gpu.uuid))
                observation = HealthObservation(node.clock.monotonic(), clearance, self._state, action)
                self._answered_at = observation.now
            except DriverError as failure:
                now = node.clock.monotonic()
                is_long_away = now > self._answered_at + QUIET_POLLS * node.settings.poll_seconds
                observation = HealthObservation(now, clearance, is_long_away=is_long_away)
                error = failure
        self._has_answered = error is None
        view = GpuView(self._state or GpuState(gpu), record or node.records.empty)
        if error and self._state and last:
            view = view.without_instances_in(last.view.record.owned_slots - view.record.owned_slots)
            self._state = view.state
        conditions = conditions_of(view.gpu, self._faults.review(events, observation), observation, error)
        node.gpus.conditions[gpu.uuid] = conditions
        if last and set(last.conditions) - set(conditions):
            self._is_converged = False  # a reset takes partitions and settings with it
        self._report(last.conditions if last else (), conditions)
        self._tell_tenants(view, conditions)
        self._report_harmless_xids(view)
        trouble = view.state.fabric_trouble
        if trouble and trouble != (last and last.view.state.fabric_trouble):
            self._events.report("GPUFabricNotReady", f"{gpu} offers nothing: {trouble}")
        readings: tuple[Sample, GpuActivity | None] = Sample(), None
        with suppress(DriverError):  # the next check finds out why
            readings = readings if error else node.gpus.ask(gpu.uuid, partial(self._read_use, view))
        self.result = HealthResult(view, conditions, bool(self._state and record), *readings)

    def _read_use(self, view: GpuView) -> tuple[Sample, GpuActivity | None]:
        node = self._node
        has_tenants = bool(view.record.claims)
        sample = sampling.sample(node.gpus.nvml, view.state, processes=has_tenants)
        if not has_tenants:
            return sample, None
        of_instances = node.cache.has_idle_rules(view.gpu)
        return sample, self._activity.read(view.state, node.clock.monotonic(), of_instances=of_instances)

    def _converge_if_due(self) -> GpuRecord | None:
        """Converges at the start, after a recovery, and with growing pauses while something is left to undo."""
        if not (record := self._load()):
            return None
        with suppress(OSError):
            self._node.records.tidy(self._gpu.uuid, record)
        if self._gpu.uuid in self._node.converger.unchecked:
            self._node.converger.unchecked.remove(self._gpu.uuid)
            self._is_converged = False
        if self._is_converged and not record.has_cleanup_due:
            self._cleanup.reset()
            return record
        if self._cleanup.remaining or not self._has_answered:
            return record
        self._cleanup.failed()
        try:
            self._is_converged = not self._node.converger.converge([self._gpu.uuid], with_limits=True)
        except (DriverError, OSError) as error:
            log.warning("cannot converge", gpu=self._gpu.name, reason=str(error))
        return self._load()

    def _load(self) -> GpuRecord | None:
        record = None
        trouble = None
        try:
            record = self._node.rebuilder.record_of(self._gpu)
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

    def _tell_tenants(self, view: GpuView, conditions: tuple[HealthCondition, ...]) -> None:
        """Once for each time that a claim's device falls ill."""
        faults = faults_by_claim(view, conditions)
        known = {uid: view.record.claims[uid] for uid in faults if not view.record.claims[uid].is_provisional}
        for uid, claim in known.items():
            if uid not in self._told_claims:
                message = f"this pod's GPU is unhealthy, and is not billed meanwhile: {faults[uid]}"
                self._events.report_to_pods("GPUUnhealthy", message, (claim.namespace, claim.name), frozenset())
        self._told_claims = set(known)

    def _report_harmless_xids(self, view: GpuView) -> None:
        now = self._node.clock.monotonic()
        self._reported_xids = {it: when for it, when in self._reported_xids.items() if now < when + _REPEAT_SECONDS}
        for event in (each for xid in self._faults.take_harmless_events() for each in xid_events(xid, view)):
            if event in self._reported_xids:
                continue
            self._reported_xids[event] = now
            if event.claim:
                self._events.report_to_pods("GPUApplicationError", event.message, event.claim, event.pod_uids)
            else:
                self._events.report("GPUMemoryError", event.message)
