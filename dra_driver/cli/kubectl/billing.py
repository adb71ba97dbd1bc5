"""Reading the stored months for `kubectl gpu cost --from`. It needs no controller."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from dra_driver.cli.kubectl import screen
from dra_driver.cli.kubectl.cluster import Cluster, needing_the_viewer_role, together
from dra_driver.cli.kubectl.options import CostFormat
from dra_driver.kube.api import namespaced
from dra_driver.model.api.billing.month import BILLING_ANNOTATION, KEPT_MONTHS, BillingMonth, config_map_name, stored_in
from dra_driver.model.api.billing.report import Month
from dra_driver.model.api.history import DAY
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.views.billing.bill import PeriodBill
from dra_driver.views.billing.grouping import Grouping


def parse_date(option: str, text: str) -> float:
    """A month stands for its first day. Raises DriverError."""
    if found := re.fullmatch(r"(2[0-9]{3})-([0-9]{1,2})(?:-([0-9]{1,2})(?:T00:00(?::00)?Z)?)?", text.strip()):
        with suppress(ValueError):
            return datetime(int(found[1]), int(found[2]), int(found[3] or 1), tzinfo=UTC).timestamp()
        raise DriverError(f"{option}: there is no such day as {quote(text)}")
    raise DriverError(f"{option}: {quote(text)} is not a date; bills go by whole days of UTC, written like 2026-11-01")


def period_of(since: str | None, until: str | None, now: float) -> tuple[float, float]:
    """By default, this month so far. Raises DriverError."""
    if since is None and until is not None:
        raise DriverError("--to needs --from")
    start = Month.of(now).start if since is None else parse_date("--from", since)
    end = (now // DAY + 1) * DAY if until is None else parse_date("--to", until)
    if start > now:
        raise DriverError(f"--from is in the future; in UTC, today is {datetime.fromtimestamp(now, UTC):%Y-%m-%d}")
    if end <= start:
        raise DriverError("--to must be after --from, since its own day is left out")
    return start, end


def read_months(cluster: Cluster, start: float, end: float, now: float) -> dict[Month, BillingMonth | None]:
    """Each month of the period up to `now`, with None where nothing is stored. Raises DriverError."""
    namespace, _, prefix = cluster.chart_annotations().get(BILLING_ANNOTATION, "").partition("/")
    if not prefix:
        raise DriverError("this release of the chart keeps no bills; upgrade it")
    months = [Month.of(start)]
    while months[-1].end < min(end, now):
        months.append(months[-1].plus(1))

    def read(month: Month) -> BillingMonth | None:
        found = cluster.api.find(namespaced("/api/v1", namespace, "configmaps", config_map_name(prefix, month)))
        billed = stored_in(found) if found else None
        return billed if billed and billed.month == month else None

    kept = [each for each in months if each >= Month.of(now).plus(-KEPT_MONTHS)]
    with needing_the_viewer_role():
        return dict.fromkeys(months) | dict(zip(kept, together(*(partial(read, it) for it in kept)), strict=True))


def show_bill(
    cluster: Cluster, output: CostFormat, since: str | None, until: str | None, by: str, namespace: str | None
) -> None:
    grouping = Grouping.parse(by)
    now = cluster.api.server_time().timestamp()
    period = period_of(since, until, now)
    bill = PeriodBill.of(read_months(cluster, *period, now), period, grouping, namespace, now)
    if output == "csv":
        print(bill.as_csv(), end="")
        for remark in bill.remarks():
            cluster.warn(remark)
    else:
        screen.show(output, lambda: screen.Report(bill.as_json, lambda _: bill.lines(wide=output == "wide")))
