"""A pool's prices and budget, with TensorFusion's field names."""

import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

from dra_driver.model.api.share_config import Qos
from dra_driver.model.common.decoding import Strict
from dra_driver.model.common.errors import quote

OVER_BUDGET = "OverBudget"
"""A condition of a pool that has a budget."""

_AMOUNT = r"\$?[0-9]{1,12}(\.[0-9]{1,12})?"


def _amount(value: object) -> float:
    if isinstance(value, float):
        raise ValueError(
            f'the API server refuses a fraction here unless it is in quotes; write "{Decimal(repr(value)):f}"'
        )
    if isinstance(value, bool) or not re.fullmatch(_AMOUNT, str(value)):
        raise ValueError(f'{quote(value)} is not an amount; write it like "0.015" or "$1000"')
    return float(str(value).removeprefix("$"))


Amount = Annotated[float, BeforeValidator(_amount)]


class Rates(Strict):
    """None: that has no price."""

    per_tflops_hour: Amount | None = Field(default=None, alias="perFP16TFlopsPerHour")
    per_gib_hour: Amount | None = Field(default=None, alias="perGBOfVRAMPerHour")


class Price(Strict):
    qos: Qos | None = None
    """None: each level that has no entry of its own."""
    requests: Rates = Field(default_factory=Rates)
    limits_over_requests: Amount = 1
    """The part of the rates that is charged for what a share may use beyond its booking."""


class Budget(Strict):
    budget_per_day: Amount | None = None
    budget_per_month: Amount | None = None
    budget_per_quarter: Amount | None = None
    hold_pods_below_priority: int | None = Field(default=None, ge=-(1 << 31), lt=1 << 31)
    """While the pool is over budget, new pods of a lower priority get none of its GPUs."""

    @property
    def by_period(self) -> dict[str, float]:
        amounts = {"day": self.budget_per_day, "month": self.budget_per_month, "quarter": self.budget_per_quarter}
        return {period: amount for period, amount in amounts.items() if amount is not None}


_NO_PRICE = Price()


def price_for(pricing: Iterable[Price] | None, qos: str) -> Price:
    """A rate that the level's own entry lacks is that of the entry for all levels."""
    by_qos: dict[str | None, Price] = {price.qos: price for price in pricing or ()}
    general = by_qos.get(None, _NO_PRICE)
    if not (own := by_qos.get(qos)):
        return general
    rates = general.requests.model_copy(update={name: rate for name, rate in own.requests if rate is not None})
    return own.model_copy(update={"requests": rates})
