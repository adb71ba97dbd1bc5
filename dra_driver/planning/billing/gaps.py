"""The times of a period for which the stored months may lack figures."""

from collections.abc import Iterator, Mapping

from dra_driver.model.api.billing.month import (
    CONTROLLER_DOWN,
    LONGEST_DELAY_SECONDS,
    NOT_RECORDED,
    NOT_REPORTED,
    BillingMonth,
    Gap,
)
from dra_driver.model.api.billing.report import Month
from dra_driver.planning.billing.months import OUTAGE_SECONDS


def gaps_within(months: Mapping[Month, BillingMonth | None], start: float, end: float, now: float) -> list[Gap]:
    """Cut to the period, and in order. One that goes on into the next month is one gap."""
    found = (gap for month, billed in months.items() for gap in _gaps_of(month, billed, now))
    cut = (gap._replace(start=max(gap.start, start), end=min(gap.end, end, now)) for gap in found)
    joined: list[Gap] = []
    for gap in sorted((it for it in cut if it.start < it.end), key=lambda it: (it.node, it.cause, it.start)):
        last = joined[-1] if joined else None
        if last and (last.node, last.cause) == (gap.node, gap.cause) and gap.start <= last.end:
            joined[-1] = last._replace(end=max(last.end, gap.end))
        else:
            joined.append(gap)
    return sorted(joined)


def _gaps_of(month: Month, billed: BillingMonth | None, now: float) -> Iterator[Gap]:
    if not billed:
        if now > month.start + LONGEST_DELAY_SECONDS:
            yield Gap(month.start, month.end, NOT_RECORDED)
        return
    yield Gap(month.start, billed.since, NOT_RECORDED)
    yield from billed.gaps
    is_down = now > billed.collected_at + OUTAGE_SECONDS
    if is_down:
        yield Gap(billed.collected_at, month.end, CONTROLLER_DOWN)
    for node, cursor in billed.cursors.items():
        if cursor.has_claims and (cursor.gone_at or now > cursor.until + LONGEST_DELAY_SECONDS):
            yield Gap(cursor.until, cursor.gone_at or month.end, NOT_REPORTED, node)
