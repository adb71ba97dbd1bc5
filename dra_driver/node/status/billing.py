"""Counting each claim's time on this node, and keeping the reports for the controller."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dra_driver.model.api.billing.report import BillingReport
from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.usage import Reading
from dra_driver.model.common.errors import DriverError
from dra_driver.node.config.settings import Settings
from dra_driver.node.store.billing_reports import ReportStore
from dra_driver.planning.billing.meter import Meter
from dra_driver.planning.billing.node_claims import ClaimAccounts, billed_claims
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.idle.pods import NodePod
from dra_driver.planning.metrics.cost import charge_for
from dra_driver.planning.metrics.node_metrics import GpuReadings
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.system.clock import Clock
from dra_driver.system.concurrency.locks import Locks
from dra_driver.system.logs import Notices

_POLLS_A_REPORT = 6
_MOST_NOTED = 1000
_MOST_UNSTORED = 240
_PARTING_SECONDS = 1


class BillingReporter:
    """Callers only note the time. The counting and the disk are left to its own thread."""

    def __init__(
        self,
        settings: Settings,
        pods: Callable[[], Sequence[NodePod]],
        spec_of: Callable[[str | None], PoolSpec],
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._pods = pods
        self._spec_of = spec_of
        self._clock = clock
        self._notices = Notices()
        self._store = ReportStore(settings.state_directory, settings.node)
        self._noted = deque[Callable[[Meter], None]]()
        self._due = threading.Event()
        self._meter: Meter | None = None
        self._missed_at: float | None = None
        self._is_stored = True
        self._is_finishing = False
        self._has_finished = threading.Event()

    @property
    def is_billing(self) -> bool:
        meter = self._meter
        return bool(meter and meter.is_counting and self._is_stored)

    def reports_after(self, cursors: Mapping[str, int], most_bytes: int) -> list[BillingReport]:
        """Raises DriverError."""
        return self._store.after(cursors, most_bytes)

    def prepared(self, uid: str, views: Sequence[GpuView]) -> None:
        """It is counted after the next health check, so that it costs the prepare no time."""
        if not self._meter and self._missed_at is None:
            self._missed_at = self._clock.monotonic()
        self._note(partial(self._prepare, self._clock.monotonic(), uid, views, self._pods()))

    def unprepared(self, uid: str) -> None:
        self._note(partial(Meter.unprepare, now=self._clock.monotonic(), uid=uid))

    def observed(self, read_at: float, gpus: Sequence[GpuReadings]) -> None:
        """`read_at` is when the health check began."""
        tenancies = ((gpu.status, it, gpu.charges[it.key]) for gpu in gpus for it in gpu.status.tenants)
        claims = billed_claims(tenancies, _accounts_of(self._pods()))
        now = self._clock.monotonic()
        self._note(partial(Meter.observe, now=now, wall_time=self._clock.time(), read_at=read_at, claims=claims))
        self._due.set()

    def stand_by(self) -> None:
        self._note(partial(Meter.stop, now=self._clock.monotonic()))
        self._due.set()

    def finish(self) -> None:
        """Stores the last report, and lets the next plugin count."""
        self._is_finishing = True
        if self._meter:
            self._due.set()
            self._has_finished.wait(_PARTING_SECONDS)

    def run(self, _stop: threading.Event) -> None:
        """Of two plugins that overlap in an upgrade, only one counts."""
        with Locks(self._settings.state_directory / "locks").hold(["billing"]):
            self.begin()
            try:
                while not self._is_finishing:
                    self._due.wait()
                    self._due.clear()
                    self.count()
                self.stand_by()
                self.count()
            finally:
                self._meter = None
        self._has_finished.set()

    def begin(self) -> None:
        meter = Meter(self._settings.node, _POLLS_A_REPORT * self._settings.poll_seconds)
        with suppress(DriverError):
            meter.last_number = self._store.last_number()
        self._noted.clear()
        self._meter = meter
        meter.missed_at = self._missed_at
        self._missed_at = None

    def count(self) -> None:
        """All that has been noted. Reports that the disk does not take wait for the next try."""
        meter = self._meter
        while meter and self._noted:
            self._noted.popleft()(meter)
        if meter and meter.reports:
            with self._notices.catching("cannot store a billing report"):
                self._store.add(meter.reports)
                meter.reports.clear()
            self._is_stored = not meter.reports
            del meter.reports[:-_MOST_UNSTORED]

    def _note(self, change: Callable[[Meter], None]) -> None:
        if self._meter:
            self._noted.append(change)
            if len(self._noted) > _MOST_NOTED:
                self._due.set()

    def _prepare(self, now: float, uid: str, views: Sequence[GpuView], pods: Sequence[NodePod], meter: Meter) -> None:
        """A claim may end before any health check has seen it."""
        facts = NodeFacts(self._settings.node, self._settings.driver)
        tenancies = []
        for view in views:
            spec = self._spec_of(view.policy.pool)
            record = view.record.model_copy(update={"claims": {uid: view.record.claims[uid]}})
            gpu = device_status(replace(view, record=record), (), OfferedModes(view.policy), facts, {}, spec.tflops)
            tenancies += [(gpu, it, charge_for(gpu, it, spec.pricing, Reading())) for it in gpu.tenants]
        for claim in billed_claims(tenancies, _accounts_of(pods)).values():
            meter.prepare(now, uid, claim)


def _accounts_of(pods: Iterable[NodePod]) -> ClaimAccounts:
    accounts = defaultdict(list)
    for pod in pods:
        for claim in pod.subjects:
            if pod.account:
                accounts[pod.namespace, claim].append(pod.account)
    return accounts
