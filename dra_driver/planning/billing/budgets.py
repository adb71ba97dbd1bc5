"""What each pool has spent of its budgets, by the calendar in UTC."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from dra_driver.model.api.billing.month import BillingMonth
from dra_driver.model.api.billing.report import Month
from dra_driver.model.api.history import DAY
from dra_driver.model.api.pricing import OVER_BUDGET, Budget
from dra_driver.model.common.objects import Object, has_condition

Spending = Mapping[tuple[str, float], float]
"""Dollars, by pool and by the start of the day."""


class Period(NamedTuple):
    name: str
    start: float
    end: float


def spending_in(billed: BillingMonth) -> Spending:
    spending = defaultdict[tuple[str, float], float](float)
    start = billed.month.start
    for account, days in billed.accounts.items():
        for day, totals in days.items():
            spending[account.pool, start + (day - 1) * DAY] += totals.dollars
    return spending


def periods_at(now: float) -> list[Period]:
    """The longest first."""
    month = Month.of(now)
    first = month.plus(-((month.month - 1) % 3))
    day = now // DAY * DAY
    return [
        Period("quarter", first.start, first.plus(3).start),
        Period("month", month.start, month.end),
        Period("day", day, day + DAY),
    ]


def spent_by(pool: str, spending: Iterable[Spending], now: float) -> dict[str, float]:
    """By period."""
    own = [(day, dollars) for each in spending for (name, day), dollars in each.items() if name == pool]
    return {it.name: sum(dollars for day, dollars in own if it.start <= day < it.end) for it in periods_at(now)}


def why_over_budget(budget: Budget, spent: Mapping[str, float], now: float, said: str = "") -> str | None:
    """`said` is what a replica has said of this very budget. It holds for its period, since that one may know more."""
    for period in (each for each in periods_at(now) if each.name in budget.by_period):
        dollars = budget.by_period[period.name]
        until = datetime.fromtimestamp(period.end, UTC)
        message = f"has spent its ${dollars:,.2f} for the {period.name}, until {until:%Y-%m-%d %H:%M} UTC"
        if message == said or spent.get(period.name, 0) > dollars:
            return message
    return None


def holds_of(pools: Iterable[Object]) -> dict[str, int]:
    """By each pool that is over its budget, the priority below which it holds back pods."""
    over = (each for each in pools if has_condition(each, OVER_BUDGET))
    priorities = {it["metadata"]["name"]: it["spec"].get("budget", {}).get("holdPodsBelowPriority") for it in over}
    return {name: priority for name, priority in priorities.items() if priority is not None}
