"""How idleness and suspension are shown."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from dra_driver.model.api.usage import AWAKE, LOST, SUSPENDED, WAITING, Suspension, TenantUsage
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.views import text

_GRAVEST_FIRST = (LOST, WAITING, SUSPENDED, AWAKE)


@dataclass(frozen=True)
class Idleness:
    """Of some tenants together, which are idle only while all of them are."""

    seconds: int | None
    since: datetime | None
    suspensions: tuple[Suspension, ...]

    @classmethod
    def of(cls, tenants: Iterable[TenantUsage]) -> "Idleness":
        listed = list(tenants)
        known = [each for each in listed if each.idle_seconds is not None]
        last = min(known, key=lambda each: each.idle_seconds or 0, default=None)
        suspensions = tuple(each.suspension for each in listed if each.suspension)
        if not last or (last.idle_seconds and len(known) < len(listed)):
            return cls(None, None, suspensions)
        return cls(last.idle_seconds, last.idle_since if last.idle_seconds else None, suspensions)

    @property
    def state(self) -> str | None:
        """None unless a pool suspends."""
        return next((state for state in _GRAVEST_FIRST if any(it.state == state for it in self.suspensions)), None)

    @property
    def freed_mib(self) -> int:
        return sum(each.freed_mib for each in self.suspensions)

    @property
    def resume_seconds(self) -> float | None:
        return max(filter(None, (each.resume_seconds for each in self.suspensions)), default=None)

    def cell(self) -> str:
        idle = text.UNKNOWN if self.seconds is None else text.duration(self.seconds) if self.seconds else ""
        return ",".join(filter(None, (idle, "" if self.state == AWAKE else self.state)))

    def as_json(self) -> Object:
        suspension = self.state and {
            "state": self.state,
            "freedMiB": self.freed_mib,
            "resumeSeconds": self.resume_seconds,
            "waitingSeconds": max(each.waiting_seconds for each in self.suspensions),
        }
        return {
            "idleSince": self.since and timestamp(self.since),
            "idleSeconds": self.seconds,
            "suspension": suspension,
        }

    def notes(self) -> Iterator[str]:
        said = []
        if count := sum(bool(each.freed_mib) for each in self.suspensions):
            said.append(f"Suspended: {text.counted(count, 'share')}, which frees {text.memory(self.freed_mib)}.")
        if self.resume_seconds:
            said.append(f"The slowest last resume took {self.resume_seconds:g}s.")
        yield from text.wrapped(" ".join(said))
