"""Billing reports, and the months and bills that they add up to."""

from dra_driver.model.api.billing.report import Account, BilledTime, BillingReport, Month
from dra_driver.planning.billing.months import Sighting, new_month, with_reports, with_sighting
from dra_driver.views.billing.bill import PeriodBill
from dra_driver.views.billing.grouping import Grouping

HOUR = 3600
DAY = 24 * HOUR
NOVEMBER = Month(2026, 11)
START = NOVEMBER.start
TEAM = Account("team", "Job", "train", "pool")


def report(start, end, items=None, node="n", previous=0, has_claims=False):
    """Times are in seconds since the start of November. By default, TEAM has one GPU at a dollar an hour."""
    items = {TEAM: BilledTime(end - start, (end - start) / HOUR)} if items is None else items
    return BillingReport(
        node=node,
        number=int((START + start) * 1000),
        previous=previous,
        start=START + start,
        end=START + end,
        has_claims=has_claims,
        items=tuple(items.items()),
    )


def november(*reports):
    """By a controller that was up all month."""
    empty = new_month(NOVEMBER, None, START)
    return seen(with_reports(empty, reports, None), NOVEMBER.end - START)


def seen(billed, until, nodes=("n",), silent=None):
    """Every ten minutes, until that many seconds since the start of November."""
    silent = {node: START + since for node, since in (silent or {}).items()}
    for now in range(int(billed.collected_at), int(START + until) + 1, 600):
        billed = with_sighting(billed, Sighting(now, set(nodes), silent), None)
    return billed


def bill(billed, by="namespace", days=(0, 30), namespace=None, now=40 * DAY):
    period = START + days[0] * DAY, START + days[1] * DAY
    return PeriodBill.of({NOVEMBER: billed}, period, Grouping.parse(by), namespace, START + now)
