"""What each workload has used of one GPU, day by day. The controller stores it, so a change needs a new FORMAT."""

import gzip
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate
from math import ceil
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, TypeAdapter, with_config

from dra_driver.model.api.device import Amounts, Published
from dra_driver.model.common.errors import DriverError

HISTORY_PATH = "/history"
FORMAT = "history.v1.jsonl.gz"
DAY = 86400
KEPT_DAYS = 7
PROFILE_KIND = "WorkloadProfile"
EDGES = tuple(accumulate(range(140), lambda edge, _: max(edge + 1, edge * 21 // 20), initial=0))
"""The top of each bucket: whole numbers, at most 1 or 5% apart."""

_Name = Annotated[str, Field(max_length=253)]
_Buckets = Annotated[tuple[int, ...], Field(max_length=len(EDGES))]


class Subject(NamedTuple):
    """A workload's claim, by its name in the pod; or a profile, with none."""

    namespace: _Name
    kind: _Name
    name: _Name
    claim: _Name = ""


class BookedSize(Published):
    """Of one GPU. A limit is None where there is none."""

    requests: Amounts = Amounts()
    limits: Amounts = Amounts()
    gpu: Amounts = Amounts()
    """In a record, the largest so far."""


@lru_cache(maxsize=256)
def shared(booking: BookedSize) -> BookedSize:
    """One copy for all the records of that size."""
    return booking


# These two have slots, since the controller holds thousands of them and a pydantic model is ten times as large.
@with_config(Published.model_config)
@dataclass(frozen=True, slots=True, kw_only=True)
class Day:
    """Seconds are by the clock, however many replicas ran. The buckets have the seconds of each replica."""

    memory_seconds: int = 0
    peak_mib: int = 0
    compute_seconds: int = 0
    percent: _Buckets = ()
    tflops: _Buckets = ()


@with_config(Published.model_config)
@dataclass(frozen=True, slots=True, kw_only=True)
class WorkloadHistory:
    subject: Subject
    seen: int
    """When last, in seconds since 1970."""
    booking: Annotated[BookedSize, AfterValidator(shared)]
    """Then."""
    days: dict[int, Day] = field(default_factory=dict)
    """By days since 1970."""

    def within(self, seconds: int, now: float) -> dict[int, Day]:
        """Today, and as many whole days before it as cover that time."""
        return {number: day for number, day in self.days.items() if number >= now // DAY - ceil(seconds / DAY)}


_RECORD = TypeAdapter(WorkloadHistory)


def packed(records: Iterable[WorkloadHistory]) -> bytes:
    """A line for each, so that other threads get their turns."""
    lines = [_RECORD.dump_json(each, by_alias=True, exclude_defaults=True) for each in records]
    return gzip.compress(b"\n".join(lines), compresslevel=6, mtime=0)


def unpacked(data: bytes) -> list[WorkloadHistory]:
    """Raises DriverError."""
    try:
        return [_RECORD.validate_json(line) for line in gzip.decompress(data).splitlines()]
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise DriverError(f"the history of use cannot be read: {str(error).splitlines()[0]}") from None
