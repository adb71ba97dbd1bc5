"""What a GPUPool lets the controller do to its GPUs and their pods. All times are in seconds."""

import re
from math import ceil
from typing import Annotated, Literal, Self, get_args

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from dra_driver.model.api import parse
from dra_driver.model.common.decoding import UNQUOTED, Strict, one_of
from dra_driver.model.common.errors import quote

UpdateType = Literal["WhenIdle", "Cordon", "Drain"]

MOST_REPAIRS = 20
_MOST_UNAVAILABLE = 100_000


def _count_or_percent(value: object) -> int | str:
    is_count = type(value) is int and 1 <= value <= _MOST_UNAVAILABLE
    is_percent = isinstance(value, str) and re.fullmatch(r"([1-9][0-9]?|100)%", value)
    if isinstance(value, int | str) and (is_count or is_percent):
        return value
    raise ValueError(f"{quote(value)} is neither a number of GPUs from 1 up, nor a percentage such as 10%")


_Seconds = Annotated[int, BeforeValidator(parse.duration)]
_Unavailable = Annotated[int | str, BeforeValidator(_count_or_percent)]
_Percent = Annotated[int, Field(strict=True, ge=0, le=100), UNQUOTED]


def most_unavailable(limit: int | str, total: int) -> int:
    """A percentage is rounded up, so that a small pool can make progress."""
    return limit if isinstance(limit, int) else ceil(total * int(limit.removesuffix("%")) / 100)


class UpdateStrategy(Strict):
    type: Annotated[UpdateType, one_of(get_args(UpdateType))] = "WhenIdle"
    max_unavailable: _Unavailable = 1
    force: StrictBool = False
    dry_run: StrictBool = False


class RemediationSpec(Strict):
    enabled: StrictBool = False
    reset: StrictBool = False
    max_unavailable: _Unavailable = "10%"
    max_repairs: Annotated[int, Field(strict=True, ge=1, le=MOST_REPAIRS), UNQUOTED] = 3
    """Of one GPU, in a day."""
    dry_run: StrictBool = False


class RebalancingThreshold(Strict):
    busy_percent: _Percent = 90
    idle_percent: _Percent = 20

    @model_validator(mode="after")
    def _idle_is_lower(self) -> Self:
        if self.idle_percent >= self.busy_percent:
            raise ValueError("idlePercent must be less than busyPercent")
        return self


class RebalancingSpec(Strict):
    enabled: StrictBool = False
    interval: _Seconds = 300
    """For how long one GPU must have been busy, and another idle."""
    cool_down: _Seconds = 1800
    threshold: RebalancingThreshold = Field(default_factory=RebalancingThreshold)
    dry_run: StrictBool = False


class MaintenanceWindow(Strict):
    """The schedule and the zone are not judged here, or the nodes would ignore a pool for a slip in one of them."""

    schedule: Annotated[str, Field(max_length=256)]
    duration: _Seconds
    time_zone: Annotated[str, Field(max_length=64)] = "UTC"
