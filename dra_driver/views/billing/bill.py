"""What was booked, used and owed in a past period."""

import csv
import io
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from dra_driver.model.api.billing import month as causes
from dra_driver.model.api.billing.month import LONGEST_DELAY_SECONDS, BillingMonth, Gap
from dra_driver.model.api.billing.report import BilledTime, Month, total_of
from dra_driver.model.api.history import DAY
from dra_driver.model.api.usage import Sum
from dra_driver.model.common.errors import printable
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.planning.billing.gaps import gaps_within
from dra_driver.views import text
from dra_driver.views.billing.grouping import MERGED, UNKNOWN_LABEL, Grouping

_MOST_GAPS_SHOWN = 10
_FORMULA_STARTS = tuple(
    "=+-@\N{FULLWIDTH EQUALS SIGN}\N{FULLWIDTH PLUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}\N{FULLWIDTH COMMERCIAL AT}"
)
_CAUSES = {
    causes.NOT_RECORDED: "nothing is recorded of this time",
    causes.PLUGIN_DOWN: "the plugin did not count",
    causes.REPORTS_LOST: "the plugin's reports were lost",
    causes.NOT_REPORTED: "the plugin has not reported",
    causes.CONTROLLER_DOWN: "the controller was down, so nodes that left meanwhile are missing",
}
_NOTES = {
    MERGED: f"{MERGED} stands for the smallest of a month that had too many to keep apart.",
    UNKNOWN_LABEL: f"{UNKNOWN_LABEL} stands for pods of which not all labels were kept.",
}


def _sum(amount: float, totals: BilledTime, lacking: float) -> Sum:
    """`lacking` is the booked time that the amount leaves out."""
    is_unknown = lacking and lacking >= totals.booked * (1 - 1e-9)
    return Sum(None, False) if is_unknown else Sum(amount, bool(lacking))


def _used(totals: BilledTime) -> Sum:
    return _sum(totals.used / 3600, totals, totals.unmeasured)


def _dollars(totals: BilledTime) -> Sum:
    return _sum(totals.dollars, totals, totals.unpriced)


def _figures(totals: BilledTime) -> dict[str, float | None]:
    figures = {
        "bookedGPUHours": totals.booked / 3600,
        "usedGPUHours": _used(totals).known,
        "dollars": _dollars(totals).known,
        "unmeasuredGPUHours": totals.unmeasured / 3600,
        "unpricedGPUHours": totals.unpriced / 3600,
    }
    return {name: amount and round(amount, 6) for name, amount in figures.items()}


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def _as_text(cell: str) -> str:
    """A spreadsheet would run it as a formula otherwise, in quotes or not."""
    shown = printable(cell)
    return f"'{shown}" if shown.lstrip().startswith(_FORMULA_STARTS) else shown


@dataclass(frozen=True)
class PeriodBill:
    start: float
    end: float
    grouping: Grouping
    rows: Mapping[tuple[str, ...], BilledTime]
    gaps: Sequence[Gap]
    is_final: bool

    @classmethod
    def of(
        cls,
        months: Mapping[Month, BillingMonth | None],
        period: tuple[float, float],
        grouping: Grouping,
        namespace: str | None,
        now: float,
    ) -> "PeriodBill":
        """`period` is from one midnight to another, and `months` has each month of it up to `now`."""
        start, end = period
        rows = defaultdict[tuple[str, ...], BilledTime](BilledTime)
        for billed in filter(None, months.values()):
            first = (start - billed.month.start) // DAY + 1
            last = (end - billed.month.start) // DAY
            for account, days in billed.accounts.items():
                own = [totals for day, totals in days.items() if first <= day <= last]
                # A namespace that was merged with others may be the one that is asked for.
                if own and (not namespace or account.namespace in (namespace, "")):
                    key = grouping.key_of(account) if account.namespace or not namespace else grouping.merged
                    rows[key] = rows[key].plus(total_of(own))
        gaps = gaps_within(months, start, end, now)
        return cls(start, end, grouping, dict(sorted(rows.items())), gaps, now > end + LONGEST_DELAY_SECONDS)

    @property
    def dates(self) -> dict[str, str]:
        return {"from": _moment(self.start).date().isoformat(), "to": _moment(self.end).date().isoformat()}

    def as_json(self) -> Object:
        def gap(it: Gap) -> Object:
            times = {"from": timestamp(_moment(it.start)), "to": timestamp(_moment(it.end))}
            return times | {"seconds": round(it.end - it.start, 3), "cause": it.cause, "node": it.node or None}

        columns = self.grouping.columns
        return {
            **self.dates,
            "by": str(self.grouping),
            "final": self.is_final,
            "items": [dict(zip(columns, key, strict=True)) | _figures(it) for key, it in self.rows.items()],
            "totals": _figures(total_of(self.rows.values())),
            "gaps": list(map(gap, self.gaps)),
        }

    def as_csv(self) -> str:
        """With no row of totals, so that a column can be summed. Each row says how many gaps the period has."""
        output = io.StringIO()
        writer = csv.writer(output, lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerow([*self.dates, *self.grouping.columns, *_figures(BilledTime()), "gaps"])
        for key, totals in self.rows.items():
            amounts = ("" if it is None else f"{it:.6f}" for it in _figures(totals).values())
            writer.writerow([*self.dates.values(), *map(_as_text, key), *amounts, len(self.gaps)])
        return output.getvalue()

    def lines(self, *, wide: bool) -> Iterator[str]:
        total = total_of(self.rows.values())
        has_dollars = _dollars(total).known is not None

        def row(names: Sequence[str], it: BilledTime) -> list[str]:
            lacking = [text.gpus(it.unmeasured / 3600), text.gpus(it.unpriced / 3600)]
            dollars = [text.dollars(_dollars(it))]
            return [*names, text.gpus(it.booked / 3600), text.gpus(_used(it)), *dollars * has_dollars, *lacking * wide]

        if self.rows:
            names = self.grouping.headers
            headers = [*names, "GPU-HOURS", "USED", *["COST"] * has_dollars, *["UNMEASURED", "UNPRICED"] * wide]
            rows = [row(key, totals) for key, totals in self.rows.items()]
            yield from text.table(headers, [*rows, row(["TOTAL", *[""] * (len(names) - 1)], total)])
        else:
            yield "No use of GPUs is recorded from {from} to {to}.".format(**self.dates)
        if _used(total).is_partial or _dollars(total).is_partial:
            yield text.PARTIAL
        yield from self.remarks(most_gaps=len(self.gaps) if wide else _MOST_GAPS_SHOWN)

    def remarks(self, most_gaps: int = _MOST_GAPS_SHOWN) -> Iterator[str]:
        yield from (note for name, note in _NOTES.items() if any(name in key for key in self.rows))
        if not self.is_final:
            yield "The period has not ended, or only just. Its last minutes are not counted yet."
        if self.gaps:
            yield f"{text.counted(len(self.gaps), 'gap')}, for which nothing is estimated (UTC):"
        longest = sorted(self.gaps, key=lambda gap: gap.start - gap.end)[:most_gaps]
        for gap in sorted(longest):
            place = f"{gap.node}: " if gap.node else ""
            time = f"{_moment(gap.start):%Y-%m-%d %H:%M} for {text.duration(max(1, gap.end - gap.start))}"
            yield printable(f"  {time}: {place}{_CAUSES.get(gap.cause, gap.cause)}")
        if len(self.gaps) > most_gaps:
            yield f"  and {len(self.gaps) - most_gaps} shorter, which -o wide and -o json list"
