"""What each workload has used of one GPU, day by day. The controller stores it, so a change needs a new FORMAT."""

import gzip
import zlib
from collections.abc import Iterable
from itertools import accumulate
from math import ceil
from typing import Annotated, NamedTuple

from pydantic import Field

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


class Day(Published):
    """Seconds are by the clock, however many replicas ran. The buckets have the seconds of each replica."""

    memory_seconds: int = 0
    peak_mib: int = 0
    compute_seconds: int = 0
    percent: tuple[int, ...] = Field(default=(), max_length=len(EDGES))
    tflops: tuple[int, ...] = Field(default=(), max_length=len(EDGES))


class WorkloadHistory(Published):
    subject: Subject
    seen: int
    """When last, in seconds since 1970."""
    booking: BookedSize
    """Then."""
    days: dict[int, Day] = Field(default_factory=dict)
    """By days since 1970."""

    def within(self, seconds: int, now: float) -> dict[int, Day]:
        """Today, and as many whole days before it as cover that time."""
        return {number: day for number, day in self.days.items() if number >= now // DAY - ceil(seconds / DAY)}


def packed(records: Iterable[WorkloadHistory]) -> bytes:
    """A line for each, so that other threads get their turns."""
    lines = [each.model_dump_json(by_alias=True, exclude_defaults=True).encode() for each in records]
    return gzip.compress(b"\n".join(lines), compresslevel=6, mtime=0)


def unpacked(data: bytes) -> list[WorkloadHistory]:
    """Raises DriverError."""
    try:
        return [WorkloadHistory.model_validate_json(line) for line in gzip.decompress(data).splitlines()]
    except (OSError, EOFError, zlib.error, ValueError) as error:
        raise DriverError(f"the history of use cannot be read: {str(error).splitlines()[0]}") from None
