"""Turning a node's prepares, unprepares and health checks into billing reports. Times are of the monotonic clock."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dra_driver.model.api.billing.report import Account, BilledTime, BillingReport
from dra_driver.model.api.history import DAY
from dra_driver.planning.metrics.cost import Charge

_MOST_ITEMS = 100
_CLOCK_STEP_SECONDS = 1


class BilledClaim(NamedTuple):
    namespace: str
    name: str
    charges: Mapping[tuple[str, str], Charge]
    """By pool and device."""
    accounts: Sequence[Account] = ()
    """One for each of its pods, which pay equal parts. Empty if none is known."""


@dataclass
class _Running:
    claim: BilledClaim
    counted_at: float


def _totals(charge: Charge, later: Charge | None, seconds: float) -> BilledTime:
    """A price holds until the next is known. A reading of use is of the time before it."""
    booked = charge.gpus * seconds
    measured = later if later and later.gpus and later.idle_gpus is not None else charge
    idle = measured.idle_gpus
    return BilledTime(
        booked=booked,
        dollars=(charge.dollars or 0) * seconds / 3600,
        used=0 if idle is None else booked * (1 - idle / measured.gpus),
        unmeasured=booked if idle is None else 0,
        unpriced=booked if charge.dollars is None else 0,
    )


@dataclass
class Meter:
    """It counts from its first `observe`, and not while it is stopped. Its caller takes the finished `reports`."""

    node: str
    report_seconds: float
    last_number: int = 0
    missed_at: float | None = None
    """When a claim was first prepared that it could not count. That may have ended unseen, and so begins a gap."""
    reports: list[BillingReport] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.is_counting = False
        self._had_claims = False
        """At the end of the last report."""
        self._now = 0.0
        self._epoch = 0.0
        """The wall time at which the monotonic clock was 0."""
        self._start = 0.0
        """The wall time at which the next report starts."""
        self._running: dict[str, _Running] = {}
        self._changed_at: dict[str, float] = {}
        self._items: dict[Account, BilledTime] = defaultdict(BilledTime)

    def prepare(self, now: float, uid: str, claim: BilledClaim) -> None:
        if self.is_counting:
            self._advance(now)
            self._changed_at[uid] = self._now
            self._running.setdefault(uid, _Running(claim, self._now))
        elif self.missed_at is None:
            self.missed_at = now

    def unprepare(self, now: float, uid: str) -> None:
        if self.is_counting:
            self._advance(now)
            self._changed_at[uid] = self._now
            if uid in self._running:
                self._count(self._running.pop(uid))

    def observe(self, now: float, wall_time: float, read_at: float, claims: Mapping[str, BilledClaim]) -> None:
        """`claims` are all of the node's, by UID. What was prepared or unprepared after `read_at` is known better."""
        is_first = not self.is_counting
        if is_first:
            self._begin(now, wall_time)
        self._advance(now)
        self._changed_at = {uid: at for uid, at in self._changed_at.items() if at >= read_at}
        for uid in (self._running.keys() | claims.keys()) - self._changed_at.keys():
            old = self._running.pop(uid, None)
            new = claims.get(uid)
            if old:
                self._count(old, new)
            if new:
                # A pod can be gone before its claim is.
                accounts = new.accounts or (old.claim.accounts if old else ())
                self._running[uid] = _Running(new._replace(accounts=accounts), self._now)
        has_stepped = abs(wall_time - now - self._epoch) > _CLOCK_STEP_SECONDS
        is_due = self._epoch + self._now >= self._start + self.report_seconds
        # The first claim is reported at once, so that a crash leaves a gap. The last is, since the node may now go.
        if is_first or is_due or has_stepped or bool(self._running) != self._had_claims:
            self._report(self._epoch + self._now)
        if has_stepped:
            self._epoch = wall_time - now
            self._start = wall_time

    def stop(self, now: float) -> None:
        if self.is_counting:
            self._advance(now)
            self._count_all()
            self._report(self._epoch + self._now)
        self.is_counting = False
        self._running = {}

    def _begin(self, now: float, wall_time: float) -> None:
        self.is_counting = True
        self._now = now
        self._epoch = wall_time - now
        self._start = wall_time
        self._had_claims = True  # for all that the controller knows, so even an idle node reports once
        if self.missed_at is not None:
            self._add(self._epoch + self.missed_at, self._epoch + self.missed_at, (), has_claims=True)
        self.missed_at = None

    def _advance(self, now: float) -> None:
        """A report ends at midnight."""
        while self._epoch + now >= self._midnight():
            self._now = self._midnight() - self._epoch
            self._count_all()
            self._report(self._midnight())
        self._now = max(self._now, now)

    def _midnight(self) -> float:
        return (self._start // DAY + 1) * DAY

    def _count_all(self) -> None:
        for running in self._running.values():
            self._count(running)

    def _count(self, running: _Running, later: BilledClaim | None = None) -> None:
        claim = running.claim
        accounts = claim.accounts or (later and later.accounts)
        accounts = accounts or [Account(claim.namespace, "ResourceClaim", claim.name)]
        seconds = (self._now - running.counted_at) / len(accounts)
        running.counted_at = self._now
        for (pool, device), charge in claim.charges.items():
            if charge.gpus and seconds > 0:
                totals = _totals(charge, later.charges.get((pool, device)) if later else None, seconds)
                for account in (each._replace(pool=pool) for each in accounts):
                    self._items[account] = self._items[account].plus(totals)

    def _report(self, end: float) -> None:
        """In parts that the controller accepts. A node that stays without claims reports nothing."""
        has_claims = bool(self._running)
        items = [(account, _rounded(totals)) for account, totals in self._items.items()]
        while len(items) > _MOST_ITEMS:
            self._add(self._start, self._start, items[:_MOST_ITEMS], has_claims=True)
            del items[:_MOST_ITEMS]
        if items or has_claims or self._had_claims:
            self._add(self._start, end, items, has_claims=has_claims)
        self._had_claims = has_claims
        self._items.clear()
        self._start = end

    def _add(self, start: float, end: float, items: Sequence[tuple[Account, BilledTime]], *, has_claims: bool) -> None:
        report = BillingReport(
            node=self.node,
            number=max(int(start * 1000), self.last_number + 1),
            previous=self.last_number,
            start=start,
            end=end,
            has_claims=has_claims,
            items=tuple(items),
        )
        self.reports.append(report)
        self.last_number = report.number


def _rounded(totals: BilledTime) -> BilledTime:
    return BilledTime(*(round(max(0, each), 9) for each in totals))
