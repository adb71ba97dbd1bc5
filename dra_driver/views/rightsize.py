"""`kubectl gpu rightsize`: what each workload books, has used, and should ask for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.model.api.device import Amounts
from dra_driver.model.api.history import WorkloadHistory
from dra_driver.model.api.rightsizing import Recipe
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.planning.metrics.rightsizing import advice_for, for_limits, use_of
from dra_driver.views import text


@dataclass(frozen=True)
class Advice:
    record: WorkloadHistory
    seconds: int
    used: Amounts
    requests: Amounts
    limits: Amounts
    pods: int | None = None
    """Those of its pods that have not ended. None if they cannot be listed."""

    @classmethod
    def of(cls, record: WorkloadHistory, recipe: Recipe, now: float, pods: int | None = None) -> "Advice":
        seconds = sum(max(it.memory_seconds, it.compute_seconds) for it in record.within(recipe.period, now).values())
        requests = advice_for(record, recipe, now)
        limits = advice_for(record, for_limits(recipe), now)
        return cls(record, seconds, use_of(record, recipe, now), requests, limits, pods)

    @property
    def is_gone(self) -> bool:
        """Any other workload may have pods again."""
        return self.pods == 0 and self.record.subject.kind == "Pod"

    def as_json(self) -> dict[str, Any]:
        booking = self.record.booking
        return self.record.subject._asdict() | {
            "historySeconds": self.seconds,
            "pods": self.pods,
            "gone": self.is_gone,
            "current": {"requests": booking.requests.as_json(), "limits": booking.limits.as_json()},
            "used": self.used.as_json(),
            "recommended": {"requests": self.requests.as_json(), "limits": self.limits.as_json()},
        }

    def row(self, *, wide: bool) -> list[str]:
        """Advice is spelled exactly, to be copied."""
        subject = self.record.subject
        booked = self.record.booking.requests
        mib = self.requests.memory_mib
        memory = [text.memory(self.used.memory_mib), format_bytes(mib * MIB)] if mib else ["", ""]
        percents = self.used.compute_percent, self.requests.compute_percent, self.limits.compute_percent
        compute = ["" if each is None else text.percent(each) for each in percents]
        tflops = ["" if it.tflops is None else text.number(it.tflops) for it in (booked, self.requests, self.limits)]
        cells = [f"{subject.kind}/{subject.name}", subject.claim, text.duration(self.seconds)]
        cells += [text.memory(booked.memory_mib), *memory, text.percent(booked.compute_percent), *compute]
        pods = "gone" if self.is_gone else text.UNKNOWN if self.pods is None else str(self.pods)
        return [*cells, *tflops * wide, pods]


def lines(advice: Sequence[Advice], recipe: Recipe, *, namespaces: bool, wide: bool) -> Iterator[str]:
    percentile = f"P{float(recipe.percentile):g}"
    headers = ["WORKLOAD", "CLAIM", "HISTORY", "MEMORY", "PEAK", "ADVICE", "COMPUTE", percentile, "REQUEST", "LIMIT"]
    headers += [*["TFLOPS", "REQUEST", "LIMIT"] * wide, "PODS"]
    rows = ([each.record.subject.namespace] * namespaces + each.row(wide=wide) for each in advice)
    yield from text.table(["NAMESPACE"] * namespaces + headers, rows)
    if any(None in (each.requests.memory_mib, each.requests.compute_percent) for each in advice):
        yield ""
        yield from text.wrapped(
            f"No advice is given on less than {text.duration(recipe.least_history)} of use. "
            "Compute cannot be observed under MPS or on a MIG partition."
        )
