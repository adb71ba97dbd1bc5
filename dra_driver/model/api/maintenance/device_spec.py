"""A GPUDevice's spec: what administrators and the controller want of one GPU. Its node only reads it."""

from datetime import datetime

from pydantic import AwareDatetime, Field

from dra_driver.model.api.device import (
    CORDONED,
    DETACHED,
    HEALTHY,
    MODE_NOUNS,
    Amounts,
    ClaimLimits,
    DeviceStatus,
    Published,
    Withheld,
)
from dra_driver.model.common.errors import one_line
from dra_driver.model.common.objects import Object

# Who has a cordon. Each has its own, so that none lifts another's.
ADMINISTRATOR = "Administrator"
REMEDIATION = "Remediation"
FAILING = "Failing"
"""Remediation has given up, and only an administrator lifts this one."""
UPDATE = "Update"

# What the history tells of.
REPAIRED = "Repaired"
GAVE_UP = "GaveUp"
UNCORDONED = "Uncordoned"
REBALANCED = "Rebalanced"

LONGEST_REASON = 512
_LONGEST_HISTORY = 50


class Cordon(Published):
    reason: str = ""
    since: AwareDatetime | None = None
    message: str | None = None
    """What the controller waits for."""
    detach: bool | None = None
    """The plugin is to let go of the GPU once it is empty."""
    reset: bool | None = None
    """The plugin is to reset it then, and to run the self-test."""
    reboot: bool | None = None
    """The plugin is to ask for a reboot of its node."""
    boot_id: str | None = None
    """That of the node when the GPU failed. Nothing asks for a reboot in a later boot."""
    claims: tuple[str, ...] | None = None
    """It holds only for the claims with these UIDs, whose partitions are faulty. The GPU stays on offer."""


class Reservation(Published):
    """The GPU is kept for one pod."""

    pod: str
    """Its UID."""
    owner: str | None = None
    """The UID of that pod's controller, if the GPU is kept for the pod's replacement."""
    created_after: str | None = None
    """When that controller's newest pod was made. The replacement is the first after it."""
    reason: str = ""
    since: AwareDatetime
    until: AwareDatetime


class HistoryEntry(Published):
    time: AwareDatetime
    action: str
    message: str = ""
    owner: str | None = None
    """The UID of the controller whose pod was moved to this GPU."""
    source: str | None = None
    """The UUID of the GPU that it was moved from."""


class DeviceSpec(Published):
    cordons: dict[str, Cordon] = Field(default_factory=dict)
    reservation: Reservation | None = None
    history: tuple[HistoryEntry, ...] = ()
    limits: dict[str, ClaimLimits] = Field(default_factory=dict)
    """By claim UID, in place of those that the claim was prepared with."""

    @property
    def why_cordoned(self) -> str | None:
        """None while the GPU may take new claims."""
        whole = {by: each for by, each in sorted(self.cordons.items()) if each.claims is None}
        reasons = (f"{by}: {each.reason}" if each.reason else by for by, each in whole.items())
        return one_line(f"it is cordoned ({'; '.join(reasons)})") if whole else None

    def history_with(self, time: datetime, action: str, message: str, **more: str) -> list[Object]:
        """For a merge patch, which replaces a list whole."""
        entry = HistoryEntry(time=time.replace(microsecond=0), action=action, message=message, **more)
        return [each.as_json() for each in (*self.history, entry)[-_LONGEST_HISTORY:]]


NO_SPEC = DeviceSpec()


def spec_of(device: Object) -> DeviceSpec:
    """One that cannot be read counts as a cordon, since it may hold one."""
    if not device.get("spec"):
        return NO_SPEC
    try:
        return DeviceSpec.model_validate(device["spec"])
    except ValueError:
        return DeviceSpec(cordons={ADMINISTRATOR: Cordon(reason="its GPUDevice has a spec that cannot be read")})


def as_cordoned(gpu: DeviceStatus, spec: DeviceSpec) -> DeviceStatus:
    """As views show it. A fault is the state of a GPU that has one, whatever its cordons."""
    if not (why := spec.why_cordoned):
        return gpu
    waits = (each.message for _, each in sorted(spec.cordons.items()))
    passing = {mode for mode, each in gpu.withheld.items() if each.reason in (CORDONED, DETACHED)}
    withheld = dict.fromkeys(
        (MODE_NOUNS.keys() - gpu.withheld.keys()) | passing, Withheld(reason=CORDONED, message=why)
    )
    changes = {
        "state": CORDONED if gpu.state in (HEALTHY, DETACHED) else gpu.state,
        "message": one_line("; ".join(filter(None, (why, *waits, gpu.message)))),
        "offers": (),
        "withheld": gpu.withheld | withheld,
        "available": Amounts(memory_mib=0, compute_percent=0, tflops=0),
    }
    return gpu.model_copy(update=changes)
