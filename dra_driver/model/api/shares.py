"""The two ways of sharing a device: in amounts that the scheduler adds up, or in equal slots."""

import re
from dataclasses import dataclass

from dra_driver.model.api.pool import MOST_TENANTS, ShareSpec
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import Gpu, Partition

USABLE_MEMORY = "usableMemory"
"""The capacity that stops shares short of the reserve. `memory` includes the reserve, since selectors read it."""
MEMORY_CAPACITIES = ("memory", USABLE_MEMORY)
CAPACITIES = (*MEMORY_CAPACITIES, "compute", "shares")
DEFAULT_SLOTS = 4
DEFAULT_TENANTS = 48  # as many clients as an MPS daemon takes


@dataclass(frozen=True)
class Supply:
    """What the tenants of one device may book between them."""

    physical_mib: int
    """0 if the GPU cannot tell."""
    memory_mib: int
    """That, with oversubscription."""
    usable_mib: int
    """The physical memory less the reserve, and so the most that one claim gets."""
    virtual_mib: int
    """That, with oversubscription."""
    compute: int
    tenants: int
    memory_is_optional: bool

    @property
    def can_be_exclusive(self) -> bool:
        """Whether booking all of the device's memory leaves no room for a neighbour."""
        return self.memory_mib == self.physical_mib and not self.memory_is_optional

    def is_all(self, memory_mib: int) -> bool:
        """Whether that is the booking of a request that names no memory, which includes the reserve."""
        return memory_mib >= self.physical_mib


def supply_of(device: Gpu | Partition, share: ShareSpec) -> Supply:
    """A partition's memory is never oversold, so that a plain claim for one stays exclusive."""
    if isinstance(device, Partition):
        physical = device.resources.memory_mib
        usable = physical
        percent = 100
    else:
        physical = (device.memory_bytes or 0) // MIB
        usable = device.usable_mib or 0
        percent = share.oversubscription.memory
    if isinstance(share.consumable_shares, int):
        tenants = share.consumable_shares
    else:
        tenants = share.max_tenants or (MOST_TENANTS if share.consumable_shares else DEFAULT_TENANTS)
    return Supply(
        physical_mib=physical,
        memory_mib=physical * percent // 100,
        usable_mib=usable,
        virtual_mib=usable * percent // 100,
        compute=share.oversubscription.compute,
        tenants=tenants,
        memory_is_optional=share.books_no_memory_by_default,
    )


@dataclass(frozen=True)
class ShareSlot:
    """One of the equal parts of a GPU. Its name has their number, so that two ways of cutting never share a name."""

    number: int
    of: int

    @classmethod
    def named(cls, device: str) -> "ShareSlot | None":
        match = re.fullmatch(r"gpu-[0-9]+-slot-([0-9]{1,2})-of-([1-9][0-9]?)", device)
        return cls(int(match[1]), int(match[2])) if match else None

    def name(self, gpu: Gpu) -> str:
        return f"{gpu.name}-slot-{self.number}-of-{self.of}"

    def memory_mib(self, supply: Supply) -> int:
        return min(supply.virtual_mib // self.of, supply.usable_mib)

    def published_mib(self, supply: Supply) -> int:
        """With its part of the reserve, as selectors on `memory` see it."""
        return min(supply.memory_mib // self.of, supply.physical_mib)

    def compute(self, supply: Supply) -> int:
        return min(supply.compute // self.of, 100)
