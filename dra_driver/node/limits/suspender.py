"""Having idle shares suspended, and making room for those that wait. Processes resume by themselves."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.nvml import sampling
from dra_driver.model.api.maintenance.idle import DEFAULT_TURN_SECONDS
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.tenant import ProcessState, ShareReport
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.limits.host_memory import ContainerMemory
from dra_driver.node.limits.suspend_checker import SuspendChecker
from dra_driver.node.limits.suspension_events import SuspensionEvents
from dra_driver.node.prepare.converge import Converger
from dra_driver.node.store.records import RecordStore
from dra_driver.planning.idle import obstacles
from dra_driver.planning.idle.gpus import SuspendingGpu, with_requests
from dra_driver.planning.idle.idleness import NANOSECONDS
from dra_driver.planning.idle.pods import NodePod
from dra_driver.planning.idle.shares import RecordedShare, recorded_shares
from dra_driver.planning.idle.turns import GpuMemory, HostMemory, SharedMemory, TurnPlan, leaving_bytes, plan_turns
from dra_driver.planning.prepare.steps import plan_limits
from dra_driver.system.cgroup import node_memory
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.waiting import pass_on
from dra_driver.system.logs import Notices

_SHORTEST_PAUSE_SECONDS = 0.02  # a tenant can call at any rate
_WAITING_SECONDS = 0.25
_WATCHING_SECONDS = 2
_HELD_NS = 3 * NANOSECONDS  # so that nobody is held for long once the plugin has gone
_CHANGING = (ProcessState.SUSPENDING, ProcessState.SUSPENDED, ProcessState.RESUMING)


class WhyAwake(NamedTuple):
    obstacle: str | None = None
    exemption: str | None = None


def _states(reports: Sequence[ShareReport]) -> list[tuple[ProcessState, int]]:
    return [(each.state, each.waiting_since) for report in reports for each in report.processes]


@dataclass
class Suspender:
    """One thread runs it, and any may call `offer` and `notify`, and read `why_awake`."""

    cache: NodeCache
    gpus: Gpus
    records: RecordStore
    converger: Converger
    files: LimiterFiles
    checker: SuspendChecker
    events: SuspensionEvents
    on_change: Callable[[], object]
    """Called when there is news for users."""
    clock: Clock

    def __post_init__(self) -> None:
        self._due = threading.Event()
        self.why_awake: dict[str, Mapping[str, WhyAwake]] = {}
        """By GPU and share."""
        self._offered: tuple[Sequence[SuspendingGpu], Sequence[NodePod]] = (), ()
        self._containers = ContainerMemory(self.gpus.nvml.root.host)
        self._notices = Notices()
        self._leaving: dict[str, int] = {}
        """The bytes that are on their way to the host, by GPU."""
        self._held: dict[str, set[str]] = {}
        self._news: dict[str, object] = {}

    def offer(self, gpus: Sequence[SuspendingGpu], pods: Sequence[NodePod]) -> None:
        if gpus or self._offered[0]:
            self._offered = gpus, pods
            self._due.set()

    def notify(self) -> None:
        """A process may have news. That matters only where a pool suspends."""
        if self._offered[0]:
            self._due.set()

    def run(self, stop: threading.Event) -> None:
        pass_on(stop, self._due)
        while not self.clock.wait(stop, _SHORTEST_PAUSE_SECONDS):
            self._due.clear()
            gpus, pods = self._offered
            self._leaving = {each.view.gpu.uuid: self._leaving.get(each.view.gpu.uuid, 0) for each in gpus}
            self.checker.consider(gpus)
            pauses = [self._try_to_reconcile(each, pods) for each in gpus if each.is_healthy]
            self.clock.wait(self._due, min(filter(None, pauses), default=None))

    def _try_to_reconcile(self, gpu: SuspendingGpu, pods: Sequence[NodePod]) -> float | None:
        """Gives the longest pause until the next pass."""
        with self._notices.catching("cannot suspend or resume shares", gpu=gpu.view.gpu.name):
            try:
                return self._reconcile(gpu, pods)
            except OSError as error:
                raise DriverError(str(error)) from None
        return _WATCHING_SECONDS

    def _reconcile(self, gpu: SuspendingGpu, pods: Sequence[NodePod]) -> float | None:
        uuid = gpu.view.gpu.uuid
        with self.records.lock_gpus([uuid]):
            record = self.records.load(uuid)
        shares = recorded_shares(gpu, record, pods)
        present = {each.name: self.files.tenant(each.name) for each in shares}
        obstacle = obstacles.why_not_on(gpu.view.gpu, record, self.checker.check_of(gpu.view.gpu))
        if not all(each.heeds_lock for each in present.values() if each):
            obstacle = obstacle or obstacles.BESIDE_OLDER_LIMITER
        reports = self._reports(shares)
        may_suspend = bool(shares) and gpu.spec.suspends and not obstacle
        # Neighbours go on heeding the lock until the last process is back.
        has_margin = may_suspend or any(each.has(*_CHANGING) for each in reports)
        margin = obstacles.margin_mib(gpu.view.gpu) if has_margin else None
        if margin != record.margin_mib or any(plan_limits(replace(gpu.view, record=record), present)):
            self.converger.change_shares(uuid, lambda it: it.model_copy(update={"margin_mib": margin}))
            return _SHORTEST_PAUSE_SECONDS
        if not margin:
            self._publish(uuid, shares, reports, dict.fromkeys(present, obstacle))
            return None
        free = self.gpus.ask(uuid, partial(sampling.free_memory, self.gpus.nvml, uuid))
        if free is None:
            raise DriverError("NVML does not say how much memory is free")
        # The memory of a process that has come or gone meanwhile would be counted twice, or not at all.
        if _states(reports) != _states(self._reports(shares)):
            return _SHORTEST_PAUSE_SECONDS
        obstacle = obstacle or (None if gpu.spec.suspends else obstacles.TURNED_OFF)
        memory = [self._memory_of(share, report, obstacle) for share, report in zip(shares, reports, strict=True)]
        turn = (gpu.spec.turn_length or DEFAULT_TURN_SECONDS) * NANOSECONDS
        plan = self._plan(uuid, GpuMemory(memory, free, margin * MIB, turn, gpu.is_oversold))
        if not gpu.spec.suspends:
            asleep = (each for each in memory if each.report.has(ProcessState.SUSPENDED))
            plan.requests = {each.name: "Resume" for each in asleep if not each.report.waiting_since}
        self._apply(uuid, plan, shares, reports)
        self._publish(uuid, shares, reports, plan.obstacles)
        is_busy = plan.requests or self._leaving[uuid] or any(each.waiting_since for each in reports)
        return _WAITING_SECONDS if is_busy else _WATCHING_SECONDS

    def _reports(self, shares: Sequence[RecordedShare]) -> list[ShareReport]:
        return [ledger.report(self.files.ledger(each.name), self.clock.monotonic_ns()) for each in shares]

    def _memory_of(self, share: RecordedShare, report: ShareReport, obstacle: str | None) -> SharedMemory:
        memory = share.with_report(report, obstacle)
        try:
            is_needed = report.processes and not memory.obstacle
            return replace(memory, container_spare=self._containers.spare(share.containers)) if is_needed else memory
        except LookupError:
            return replace(memory, obstacle=obstacles.UNKNOWN_MEMORY_LIMIT)

    def _plan(self, uuid: str, gpu: GpuMemory) -> TurnPlan:
        now = self.clock.monotonic_ns()
        self._leaving[uuid] = leaving_bytes(gpu.shares, now)
        available, total = node_memory(self.gpus.nvml.root.kernel_file("/proc/meminfo"))
        host = HostMemory(available - sum(self._leaving.values()), total, self.cache.has_memory_pressure())
        plan = plan_turns(gpu, host, now)
        self._leaving[uuid] += sum(it.size for it in gpu.shares if plan.requests.get(it.name, "Resume") != "Resume")
        return plan

    def _apply(
        self, uuid: str, plan: TurnPlan, shares: Sequence[RecordedShare], reports: Sequence[ShareReport]
    ) -> None:
        """Those that are to be suspended are held first, or they would take their memory straight back."""
        now = self.clock.monotonic_ns()
        for share, report in zip(shares, reports, strict=True):
            if report.waiting_since or share.name in plan.held or share.name in self._held.get(uuid, ()):
                until = now + _HELD_NS if share.name in plan.held else 0
                refused_at = now if share.name in plan.refused else 0
                self.files.tell_turn(share.name, others_first_until=until, refused_at=refused_at, seen_at=now)
        self._held[uuid] = plan.held
        annotations = {each.name: each.annotation for each in shares if each.annotation}
        if plan.requests or annotations:
            self.converger.change_shares(uuid, lambda record: with_requests(record, plan.requests, annotations, now))

    def _publish(
        self,
        uuid: str,
        shares: Sequence[RecordedShare],
        reports: Sequence[ShareReport],
        found: Mapping[str, str | None],
    ) -> None:
        self.why_awake[uuid] = {each.name: WhyAwake(found.get(each.name), each.exemption) for each in shares}
        self.events.tell(uuid, list(zip(shares, reports, strict=True)))
        states = [(each.suspended, bool(each.waiting_since), each.suspensions) for each in reports]
        news = self.why_awake[uuid], states
        if news != self._news.get(uuid):
            self._news[uuid] = news
            self.on_change()
