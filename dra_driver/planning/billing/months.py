"""Adding nodes' reports to a stored month."""

from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from dra_driver.model.api.billing.month import (
    CONTROLLER_DOWN,
    PLUGIN_DOWN,
    REPORTS_LOST,
    BillingMonth,
    Gap,
    NodeCursor,
)
from dra_driver.model.api.billing.report import BilledTime, BillingReport, Month
from dra_driver.model.api.history import DAY

_HEARTBEAT_SECONDS = 600
OUTAGE_SECONDS = 1800
_SHORTEST_GAP_SECONDS = 0.01
_LARGEST_SUM = 1e30


class Sighting(NamedTuple):
    """What the controller sees of the nodes."""

    now: float
    nodes: Set[str]
    """Those that have GPUDevices."""
    silent: Mapping[str, float]
    """Since when each has had claims, and a plugin that does not answer or does not count."""


def new_month(month: Month, earlier: BillingMonth | None, now: float) -> BillingMonth:
    """`earlier` is the month before, if that is stored."""
    since = month.start if earlier else min(now, month.end)
    return BillingMonth(month=month, since=since, collected_at=since)


def with_reports(billed: BillingMonth, reports: Iterable[BillingReport], earlier: BillingMonth | None) -> BillingMonth:
    """Each node's must be in order. One that has been added before is left out."""
    month = billed.month
    cursors = dict(billed.cursors)
    accounts = dict(billed.accounts)
    gaps = list(billed.gaps)
    since = billed.since
    for report in reports:
        cursor = cursors.get(report.node) or _first_cursor(month, report.node, earlier)
        if report.number <= cursor.number:
            continue
        gaps += _gap_before(report, cursor, month)
        cursors[report.node] = NodeCursor(report.number, report.end, report.has_claims)
        since = min(since, report.start)
        day = int(report.start - month.start) // DAY + 1
        for account, totals in report.items:
            days = accounts.get(account, {})
            accounts[account] = days | {day: _rounded(days.get(day, BilledTime()).plus(totals))}
    return replace(billed, since=since, cursors=cursors, gaps=tuple(gaps), accounts=accounts)


def with_sighting(billed: BillingMonth, seen: Sighting, earlier: BillingMonth | None) -> BillingMonth:
    month = billed.month
    now = min(seen.now, month.end)
    cursors = _cursors_after(billed, seen, earlier) if seen.now < month.end else billed.cursors
    gaps = billed.gaps
    if now > billed.collected_at + OUTAGE_SECONDS:
        gaps += (Gap(billed.collected_at, now, CONTROLLER_DOWN),)
    is_due = now >= min(billed.collected_at + _HEARTBEAT_SECONDS, month.end)
    return replace(billed, cursors=cursors, gaps=gaps, collected_at=now if is_due else billed.collected_at)


def _cursors_after(billed: BillingMonth, seen: Sighting, earlier: BillingMonth | None) -> dict[str, NodeCursor]:
    """A node that is silent, or had claims when last month ended, shows as a gap until its reports come."""
    month = billed.month
    cursors = dict(billed.cursors)
    for node in earlier.cursors if earlier else ():
        first = _first_cursor(month, node, earlier)
        if first.has_claims:
            cursors.setdefault(node, first)
        elif node in cursors and cursors[node][:2] == first[:2]:  # last month's reports have come since
            del cursors[node]
    for node, since in seen.silent.items():
        cursor = cursors.get(node, NodeCursor())
        if not cursor.has_claims and since > cursor.until:
            cursors[node] = NodeCursor(cursor.number, max(since, month.start), has_claims=True)
    return {
        node: it._replace(gone_at=0 if node in seen.nodes else it.gone_at or seen.now) for node, it in cursors.items()
    }


def _first_cursor(month: Month, node: str, earlier: BillingMonth | None) -> NodeCursor:
    last = earlier.cursors.get(node) if earlier else None
    return NodeCursor(0, month.start, has_claims=bool(last and last.has_claims and not last.gone_at))


def _gap_before(report: BillingReport, cursor: NodeCursor, month: Month) -> Iterator[Gap]:
    are_lost = report.previous > cursor.number and report.previous >= month.start * 1000
    if are_lost:
        start = cursor.until if cursor.until < report.start else month.start
        yield Gap(start, report.start, REPORTS_LOST, report.node)
    elif cursor.has_claims and report.start > cursor.until + _SHORTEST_GAP_SECONDS:
        yield Gap(cursor.until, report.start, PLUGIN_DOWN, report.node)


def _rounded(totals: BilledTime) -> BilledTime:
    """Digits that nobody reads would take most of the space. No node's nonsense makes a sum infinite."""
    finite = BilledTime(*(min(each, _LARGEST_SUM) for each in totals))
    return BilledTime(*(round(each, 3) for each in finite))._replace(dollars=round(finite.dollars, 8))
