"""What a node's tenants have had in about a minute. Nodes store these, so a field may only be added, with a default."""

import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from operator import add
from typing import Annotated, NamedTuple, Self

from pydantic import Field

from dra_driver.model.api.device import Published

MOST_LABEL_BYTES = 1024

_Name = Annotated[str, Field(max_length=253)]
_Label = tuple[Annotated[str, Field(max_length=317)], Annotated[str, Field(max_length=63)]]
_Amount = Annotated[float, Field(ge=0)]
_Time = Annotated[float, Field(ge=0, le=1e11)]


class Account(NamedTuple):
    """Whom GPU time is billed to. A workload or a namespace is empty where several were merged to save space."""

    namespace: _Name
    kind: _Name = ""
    name: _Name = ""
    pool: _Name = ""
    labels: Annotated[tuple[_Label, ...], Field(max_length=MOST_LABEL_BYTES)] = ()
    has_all_labels: bool = True


class BilledTime(NamedTuple):
    """In GPU-seconds, but for `dollars`."""

    booked: _Amount = 0
    dollars: _Amount = 0
    used: _Amount = 0
    unmeasured: _Amount = 0
    """The part of `booked` for which the use is unknown."""
    unpriced: _Amount = 0
    """The part of `booked` that had no price."""

    def plus(self, other: "BilledTime") -> "BilledTime":
        return BilledTime(*map(add, self, other))


def total_of(totals: Iterable[BilledTime]) -> BilledTime:
    return BilledTime(*map(sum, zip(*totals, strict=True)))


class Month(NamedTuple):
    """In UTC, as all of billing is."""

    year: int
    month: int

    @classmethod
    def of(cls, time: float) -> Self:
        moment = datetime.fromtimestamp(time, UTC)
        return cls(moment.year, moment.month)

    @property
    def start(self) -> float:
        return datetime(self.year, self.month, 1, tzinfo=UTC).timestamp()

    @property
    def end(self) -> float:
        return self.plus(1).start

    def plus(self, months: int) -> "Month":
        year, month = divmod(12 * self.year + self.month - 1 + months, 12)
        return Month(year, month + 1)

    def __str__(self) -> str:
        return f"{self.year}-{self.month:02}"


class BillingReport(Published):
    """It lies within one day. Times are in seconds since 1970."""

    node: _Name
    number: int = Field(gt=0, lt=1 << 53)
    """Its start in milliseconds, or more if that is needed to be above the previous report's."""
    previous: int = Field(default=0, ge=0, lt=1 << 53)
    """That report's number, if the node knows of one."""
    start: _Time
    end: _Time
    has_claims: bool = False
    """At its end. Then there is a gap unless the next report starts there."""
    items: tuple[tuple[Account, BilledTime], ...] = ()

    @property
    def month(self) -> Month:
        return Month.of(self.start)

    def packed(self) -> bytes:
        return zlib.compress(self.model_dump_json(by_alias=True, exclude_defaults=True).encode())

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        """Raises ValueError and zlib.error."""
        return cls.model_validate_json(zlib.decompress(data))
