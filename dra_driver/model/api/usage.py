"""What GPUs are doing right now. It is served, and only its history is stored. None always means unknown."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import AwareDatetime, Field

from dra_driver.model.api.billing.report import BillingReport
from dra_driver.model.api.device import Published
from dra_driver.model.api.history import BookedSize, Subject
from dra_driver.model.common.names import API_GROUP

USAGE_PATH = "/usage"
REPORT_BYTES = "bytes"
"""In that path's query: about how much of a plugin's billing reports to send."""
STATE_PATH = "/state"
"""Of a plugin: its records and CDI specs, for a support bundle."""
CONTROLLER_ANNOTATION = f"{API_GROUP}/controller"
"""On the GPUDevice CRD: a path of the API server that leads to the controller, or in a sandbox a loopback URL."""
USAGE_READER_ANNOTATION = f"{API_GROUP}/usage-reader"
"""Beside it: the namespace and name of the service account whose tokens the controller takes."""
TOKEN_AUDIENCE = API_GROUP
"""A token for this audience is of no use at the API server."""
TOKEN_HEADER = "X-Gpu-Dra-Driver-Authorization"
"""In place of Authorization, which the API server's proxy removes."""


@dataclass(frozen=True)
class Process:
    pod_uid: str | None
    instance_id: int | None
    memory_bytes: int | None
    compute_percent: float | None
    pid: int = 0


@dataclass(frozen=True)
class Sample:
    """NVML's figures for one GPU."""

    memory_bytes: int | None = None
    compute_percent: float | None = None
    partitions: Mapping[str, int] = field(default_factory=dict)
    """Bytes in use, by the MIG device's UUID."""
    processes: tuple[Process, ...] | None = None


@dataclass(frozen=True)
class GpuActivity:
    """When a GPU last ran work, in seconds of the monotonic clock."""

    read_at: float
    unknown_at: float | None
    """When NVML last failed to say whose work it ran. Under MIG it never says."""
    by_pod: Mapping[str | None, float] = field(default_factory=dict)
    """By UID, with None for processes of no known pod. Work that is minutes old is left out."""
    by_instance: Mapping[int, float] = field(default_factory=dict)
    """By id, of the GPU instances for which NVML says."""
    listed_at: Mapping[int | None, float] = field(default_factory=dict)
    """By id, when an instance was last seen with a process between polls. None stands for any."""


class Reading(Published):
    memory_mib: int | None = Field(default=None, ge=0, le=1 << 30)
    compute_percent: float | None = Field(default=None, ge=0, le=100)
    """Of the GPU."""


class Overrun(Published):
    """A share has been well over its memory limit for some time, by NVML's figures."""

    memory_mib: int = Field(ge=0, le=1 << 30)
    """Beyond the limit."""
    namespace: str
    pod: str
    """Of those that have the claim, the one that holds most."""
    pod_uid: str


AWAKE = "Awake"
SUSPENDED = "Suspended"
WAITING = "Waiting"
"""For GPU memory, to resume or to grow."""
LOST = "Lost"
"""CUDA could not suspend or resume one of its processes, whose calls now fail."""


class Suspension(Published):
    """Of a share in a pool that suspends."""

    state: str = Field(default=AWAKE, max_length=32)
    freed_mib: int = Field(default=0, ge=0, le=1 << 30)
    """What it has in host memory."""
    count: int = Field(default=0, ge=0)
    """How often one of its processes has been suspended."""
    resume_seconds: float | None = Field(default=None, ge=0)
    """The last time, without the wait for room."""
    waiting_seconds: int = Field(default=0, ge=0)
    obstacle: str | None = None
    """Why it cannot be suspended."""
    exemption: str | None = None
    """Why it is suspended only by hand."""


class TenantUsage(Reading):
    idle_since: AwareDatetime | None = None
    idle_seconds: int | None = Field(default=None, ge=0)
    """As of the last reading, and by a clock that is never set."""
    suspension: Suspension | None = None
    excess_mib: int | None = Field(default=None, ge=0, le=1 << 30)
    """What NVML shows beyond the share's ledger."""
    overrun: Overrun | None = None
    pods: dict[str, Reading] = Field(default_factory=dict)
    """By name, where several have the claim."""

    def of_pod(self, name: str) -> Reading:
        return self.pods.get(name, Reading()) if self.pods else self


class Observation(Reading):
    """One tenancy, for the history of those whose it is."""

    subjects: tuple[Subject, ...]
    booking: BookedSize


class GpuUsage(Reading):
    tenants: dict[str, TenantUsage] = Field(default_factory=dict)
    """By the tenancy's key."""
    observations: tuple[Observation, ...] = ()
    """For the controller, which does not pass them on."""

    @property
    def overruns(self) -> set[Overrun]:
        return {each.overrun for each in self.tenants.values() if each.overrun}


class Usage(Published):
    gpus: dict[str, GpuUsage] = Field(default_factory=dict)
    """By UUID."""
    reports: tuple[BillingReport, ...] = ()
    """Of a plugin, for a caller whose query has the number of the last that it has of each month."""
    is_billing: bool = False
    """The plugin counts its claims' time, and can store that."""


class Sum(NamedTuple):
    """Of amounts of which some may be unknown."""

    known: float | None
    is_partial: bool


def sum_known(amounts: Iterable[float | None]) -> Sum:
    """0 for no amounts, and unknown if none of them is known."""
    listed = list(amounts)
    known = [amount for amount in listed if amount is not None]
    return Sum(sum(known) if known or not listed else None, bool(known) and len(known) < len(listed))
