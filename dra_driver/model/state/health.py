"""What can be wrong with a GPU.

Users' nodes store `Faults`, so every change of its shape needs a new `format` and a migration.
"""

from dataclasses import dataclass
from typing import Literal

from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.hardware.gpu import Slot
from dra_driver.model.state.record import Stored

CLEAR_ANNOTATION = f"{API_GROUP}/clear-faults"
"""On a Node. Each new value dismisses the faults that came before it."""


class GpuAwayError(DriverError):
    """Nothing can be done with the GPU until it is back."""


class GpuLostError(GpuAwayError):
    pass


@dataclass(frozen=True)
class GpuEvent:
    xid: int | None
    """None for a double-bit ECC error."""
    instance_id: int | None = None
    pod_uids: frozenset[str] = frozenset()
    """Of the pods whose processes it hit, where that is known."""


class Fault(Stored):
    """An event that is held against a GPU, or with `slot` against one of its instances."""

    xid: int | None = None
    slot: Slot | None = None
    seen: float
    """When it last happened, in seconds of this boot."""
    needed_recovery: bool = False
    """NVML has since asked for a reset or the like."""
    clearance: str | None = ""
    """What the Node's annotation was then. None until the Node is known."""


class Faults(Stored):
    """Events come only once, so a restart must not forget them."""

    format: Literal[1] = 1
    boot_id: str
    faults: tuple[Fault, ...]


@dataclass(frozen=True)
class HealthCondition:
    """A reason to keep new claims off a GPU, or with `slot` off one of its instances."""

    kind: Literal["xid", "ecc", "recovery-action", "gpu-lost", "unresponsive"]
    message: str
    value: str = ""
    slot: Slot | None = None
    remedy: str | None = None
    """What would cure the whole GPU: Reset or Reboot."""

    def affects(self, slot: Slot | None) -> bool:
        """Whether it holds for the partition in `slot`, or with None for the GPU and its shares."""
        return self.slot in (None, slot)


@dataclass(frozen=True)
class DeviceHealth:
    pool: str
    device: str
    trouble: str | None = None
