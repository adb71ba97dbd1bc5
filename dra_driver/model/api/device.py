"""GPUDevice: what a node says of one GPU. Nothing in it follows the GPU's load, so an idle node writes nothing."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from dra_driver.model.api.share_config import DEFAULT_QOS, QosName
from dra_driver.model.common.names import API_GROUP

HEALTHY = "Healthy"
UNHEALTHY = "Unhealthy"
STANDING_BY = "StandingBy"
DETACHED = "Detached"
"""The plugin has let go of the GPU, so that it can be reset."""
CORDONED = "Cordoned"
"""Why modes are withheld. It is a state only in views, since a node's state tells of health alone."""
UNKNOWN = "Unknown"
"""Only in views, for a GPU whose plugin has stopped."""
PASSED = "Passed"
FAILED = "Failed"
NOT_RUN = "NotRun"
RUNNING = "Running"
REFUSED = "Refused"
# What would cure a fault.
RESET = "Reset"
REBOOT = "Reboot"
REPLACE = "Replace"
MODE_NOUNS = {"Whole": "whole GPUs", "Share": "shares", "MIG": "partitions"}
PASSING_REASONS = frozenset({UNHEALTHY, CORDONED, DETACHED, "Updating", "Fabric", "Disk"})
"""A mode that is withheld for one of these is offered again with no change to the pool or the cluster."""
# A hold keeps new claims off a GPU while pods are moved from it. It expires, so none is ever left behind.
HOLD_ANNOTATION = f"{API_GROUP}/held-until"
"""On a GPUDevice."""
HELD = "it is held while kubectl gpu defrag moves pods from it"
CANNOT_WRITE = "the node takes no new claims, since the plugin cannot write its state"
LONGEST_HOLD = timedelta(hours=1)


def _spelling(name: str) -> str:
    camel = to_camel(name)
    for plain, proper in {"Mib": "MiB", "Uuid": "UUID", "Uid": "UID", "Ip": "IP", "Cdi": "CDI", "Id": "ID"}.items():
        camel = camel.replace(plain, proper)
    return camel


class Published(BaseModel):
    """Written by one part of the driver and read by another, which may be of another release."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=_spelling,
        validate_by_name=True,
        allow_inf_nan=False,
        defer_build=True,
        cache_strings=False,  # or the names and UIDs of pods would outlive them
    )

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class Amounts(Published):
    """None: unknown."""

    memory_mib: int | None = None
    compute_percent: float | None = None
    """Of one GPU."""
    tflops: float | None = None


class MigProfile(Published):
    id: int
    name: str
    memory_mib: int
    compute_percent: float
    slices: int
    """Of memory."""


class ClaimLimits(Published):
    """Some of the limits of a claim's shares of one GPU."""

    memory_limit_mib: int | None = Field(default=None, ge=1)
    compute_limit_percent: float | None = Field(default=None, gt=0, le=100)
    qos: QosName | None = None


class Tenancy(Published):
    """One claim's hold on one device."""

    namespace: str
    claim: str
    claim_uid: str
    pods: tuple[str, ...] = ()
    device: str
    mode: str
    """Whole, Share or MIG. A share of a partition is a Share with a profile."""
    memory_mib: int
    compute_percent: float
    """Of the GPU, as booked."""
    shares: int | None = None
    """How many of the device's `maxTenants` it takes, if more than one."""
    memory_limit_mib: int | None = None
    compute_limit_percent: float | None = None
    qos: str = DEFAULT_QOS
    resized_from: ClaimLimits | None = None
    """Those that it was prepared with, while it has others."""
    strategy: str | None = None
    profile: str | None = None
    start: int | None = None
    slices: int | None = None
    gpu_instance_id: int | None = None
    prepared: bool = True
    """False only in views, for a claim that the scheduler has allocated and the node has not set up."""
    fault: str | None = None
    """What is wrong with its device. It is not billed meanwhile."""

    @property
    def key(self) -> str:
        return f"{self.claim_uid}/{self.device}"


class Withheld(Published):
    """Why a mode is not on offer."""

    reason: str
    """Pool, Hardware, GateOff, SchedulerBug, Limiter, StandingBy, or one of PASSING_REASONS."""
    message: str


class LimiterCheck(Published):
    """What came of running a CUDA program on a GPU of this model, without the limiter and with it."""

    result: str
    """Passed, Failed if only the run with the limiter failed, or NotRun."""
    message: str | None = None
    """Why it did not pass."""
    context_mib: int | None = None
    """What the program's context took."""
    profile: str | None = None
    """That of the MIG partition, if it ran on one."""


class GpuFault(Published):
    """One of the whole GPU, and not of a partition."""

    message: str
    remedy: str | None = None
    """Reset, Reboot or Replace. None while it may pass by itself."""


class ResetStatus(Published):
    """What came of the reset and the self-test that a cordon asked for."""

    requested: AwareDatetime
    """That cordon's `since`."""
    result: str
    """Running, Passed, Refused if the GPU could not be reset, or Failed if a later step did."""
    message: str = ""


class Host(Published):
    boot_id: str | None = None
    driver_version: str = ""
    driver_root: str = ""
    containerd_enables_cdi: bool | None = None
    """None unless its configuration says."""
    usage_address: str | None = None


class DeviceStatus(Published):
    node_name: str
    internal_ip: str | None = None
    driver: str
    name: str
    uuid: str
    index: int
    vendor: str = "NVIDIA"
    model: str
    cuda_cores: int | None = None
    numa_node: int | None = None
    pcie_root: str | None = None
    nvlink_group: int | None = None
    pool: str | None = None
    state: str = HEALTHY
    message: str | None = None
    faults: tuple[GpuFault, ...] | None = None
    reset: ResetStatus | None = None
    mode: str = "Idle"
    """Idle, Whole, Share or MIG."""
    offers: tuple[str, ...] = ()
    withheld: dict[str, Withheld] = Field(default_factory=dict)
    max_tenants: int = 1
    slots: int | None = None
    """Where its shares are slots. This and the other sizes go by `usual_offers`."""
    offered_profiles: tuple[str, ...] | None = None
    exclusive: bool | None = None
    """False where a claim for the whole GPU keeps no other off it."""
    capacity: Amounts = Amounts()
    reserved_memory_mib: int | None = None
    """What NVIDIA's driver keeps of the capacity."""
    limiter_check: LimiterCheck | None = None
    """None where shares have no limiter."""
    suspend_check: LimiterCheck | None = None
    """What came of suspending and resuming such a program. None unless the GPU's pool suspends."""
    context_mib: int | None = None
    """What a share of the GPU is charged for each CUDA context, where its memory is limited."""
    virtual: Amounts = Amounts()
    """What may be booked: the capacity less the reserve, and more where a pool oversells."""
    booked: Amounts = Amounts()
    available: Amounts = Amounts()
    mig_profiles: tuple[MigProfile, ...] = ()
    tenant_count: int = 0
    tenants: tuple[Tenancy, ...] = ()
    host: Host = Host()

    @property
    def usable_mib(self) -> int | None:
        return self.capacity.memory_mib and self.capacity.memory_mib - (self.reserved_memory_mib or 0)

    @property
    def usual_offers(self) -> tuple[str, ...]:
        return usual_offers(self.offers, self.withheld)


def usual_offers(offers: tuple[str, ...], withheld: Mapping[str, Withheld]) -> tuple[str, ...]:
    """Of a GPU that offers nothing for now, the modes that it will offer once it is back in service."""
    return offers or tuple(mode for mode in MODE_NOUNS if mode in withheld and withheld[mode].reason in PASSING_REASONS)


def is_held(device: dict[str, Any], now: datetime) -> bool:
    with suppress(ValueError, TypeError):
        until = datetime.fromisoformat(device["metadata"].get("annotations", {}).get(HOLD_ANNOTATION, ""))
        return now < until <= now + LONGEST_HOLD
    return False
