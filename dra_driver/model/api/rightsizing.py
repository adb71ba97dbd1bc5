"""The settings for recommending requests and limits from usage history. A profile's fields are TensorFusion's."""

from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from dra_driver.model.api import parse
from dra_driver.model.api.history import DAY, KEPT_DAYS
from dra_driver.model.common.decoding import Strict
from dra_driver.model.common.errors import quote


@dataclass(frozen=True)
class Recipe:
    percentile: Fraction = Fraction(95)
    """Of compute. Memory cannot be throttled, so its peak always counts."""
    buffer: Fraction = Fraction(15, 100)
    period: int = KEPT_DAYS * DAY
    least_history: int = DAY
    while_busy: bool = False
    """Idle time is left out of the percentile."""


LIMIT_PERCENTILE = Fraction(99)


def parse_period(value: object) -> int:
    """In seconds. Raises ValueError."""
    seconds = parse.duration(value)
    if not 0 < seconds <= KEPT_DAYS * DAY:
        raise ValueError(f"must be from 1s to {KEPT_DAYS}d, for which history is kept, not {quote(value)}")
    return seconds


Period = Annotated[int, BeforeValidator(parse_period)]
_Ratio = Annotated[Fraction, BeforeValidator(partial(parse.number, least=0, most=2, what='a ratio, such as "0.15"'))]
_Percentile = Annotated[
    Fraction, BeforeValidator(partial(parse.number, least=50, most=100, what="a percentile, such as 95"))
]


class _AutoSet(Strict):
    enable: bool = Field(default=False, strict=True)
    target_resource: Literal["all", "vram", "tflops", "compute"] = "all"
    evaluation_period: Period = Recipe.period

    def sets(self, amount: str) -> bool:
        return self.enable and (self.target_resource == "all" or (self.target_resource == "vram") == (amount == "vram"))


class AutoSetRequests(_AutoSet):
    percentile_for_auto_requests: _Percentile = Recipe.percentile
    extra_buffer_ratio: _Ratio = Recipe.buffer


class AutoSetLimits(_AutoSet):
    extra_buffer_ratio: _Ratio = Recipe.buffer
    extra_t_flops_buffer_ratio: _Ratio | None = None
