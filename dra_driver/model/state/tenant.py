"""A claim's shares of one device, as the limiter's files show them."""

from dataclasses import dataclass, field
from enum import IntEnum

from dra_driver.model.state.record import ShareBounds, SuspendRequest


@dataclass(frozen=True)
class Tenant:
    name: str
    """The claim's UID and the device's name."""
    device: str
    """The UUID of the GPU or the MIG device."""
    bounds: ShareBounds
    margin_mib: int | None = None
    request: SuspendRequest | None = None
    heeds_lock: bool = field(default=True, compare=False)
    """Its files were made by a release whose limiter takes no memory while a neighbour is being resumed."""


@dataclass(frozen=True)
class Activity:
    """What a tenant's processes say of their last moments. Any of it may be a lie."""

    busy: bytes = b""
    """For each tick, oldest first, how many of them had work on the GPU. Empty if none had."""
    turns: tuple[int, ...] = ()
    """For the same ticks, how long those keep the GPU when their turns come, together."""
    held: bool = False
    """A launch had to wait for its allowance."""


@dataclass(frozen=True)
class Allowance:
    part: float
    """Of the GPU's time."""
    speed: float
    """Of a process's time with work queued, the part in which that work runs."""


@dataclass(frozen=True)
class Measurement:
    """What NVML says that a share's processes hold."""

    bytes: int = 0
    """Of those that have no other share of the device."""
    joint_bytes: int = 0
    """Of those that have it among several, which NVML's figure cannot be divided between."""
    joint_shares: int = 0
    """How many that is."""


class ProcessState(IntEnum):
    """`enum share_state` of share.h."""

    SILENT = 0
    """It has an older limiter, or is stopped."""
    RUNNING = 1
    SUSPENDING = 2
    SUSPENDED = 3
    RESUMING = 4
    FAILED = 5


@dataclass(frozen=True)
class ProcessReport:
    """`struct share_report` of share.h. Sizes are in bytes, and times in nanoseconds of the monotonic clock."""

    memory: int
    """By the ledger, also while it is suspended."""
    state: ProcessState = ProcessState.SILENT
    obstacle: int = 0
    suspended: int = 0
    growth: int = 0
    wanted: int = 0
    waiting_since: int = 0
    served_at: int = 0
    heeded: int = 0


@dataclass(frozen=True)
class ShareReport:
    """What a tenant's processes say of themselves. Any of it may be a lie."""

    processes: tuple[ProcessReport, ...] = ()
    """Those that hold memory, or wait for it."""
    called_at: int = 0
    suspensions: int = 0
    resume_took: int = 0

    def has(self, *states: ProcessState) -> bool:
        return any(each.state in states for each in self.processes)

    @property
    def resident(self) -> int:
        """The bytes that it has on the GPU, by the ledger."""
        return sum(each.memory for each in self.processes if each.state is not ProcessState.SUSPENDED)

    @property
    def suspended(self) -> int:
        return sum(each.suspended for each in self.processes)

    @property
    def wanted(self) -> int:
        """Room is made for one process at a time, since each counts the margin and its whole share's excess."""
        return max((each.wanted for each in self.processes), default=0)

    @property
    def waiting_since(self) -> int:
        """0 unless it waits."""
        return min((each.waiting_since for each in self.processes if each.waiting_since), default=0)
