"""What is prepared on one GPU, and what is free. Prepare's checks, GPUDevice status and slice order all go by this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.api.device import HEALTHY, DeviceStatus, Tenancy
from dra_driver.model.api.shares import ShareSlot, Supply
from dra_driver.model.hardware.gpu import Slot
from dra_driver.model.state.record import Booking, DeviceRef, GpuRecord


class Consumed(NamedTuple):
    memory_mib: int = 0
    compute: float = 0
    """In percent."""
    shares: int = 0
    """Of the device's `maxTenants`. A slot takes none."""


class DeviceAllocation(NamedTuple):
    """One device of one claim."""

    claim_uid: str
    device: str
    ref: DeviceRef
    is_share: bool
    consumed: Consumed = Consumed()

    @classmethod
    def of(cls, claim_uid: str, device: str, ref: DeviceRef, booking: Booking | None) -> "DeviceAllocation":
        if not booking or booking.exclusive:
            return cls(claim_uid, device, ref, False)
        return cls(claim_uid, device, ref, True, Consumed(booking.memory_mib, booking.compute, booking.tenants))


@dataclass(frozen=True)
class GpuAllocations:
    allocations: Sequence[DeviceAllocation]

    @classmethod
    def of_record(cls, record: GpuRecord) -> "GpuAllocations":
        """A released claim counts until it has been undone, since its processes may still run."""
        return cls([DeviceAllocation.of(uid, use.device, use.ref, use.booking) for uid, use in record.uses()])

    @classmethod
    def of_tenants(cls, uuid: str, tenants: Iterable[Tenancy]) -> "GpuAllocations":
        """Those in a GPUDevice's status. Partitions have amounts too, and all compute is in percent of the GPU."""
        allocations = []
        for each in tenants:
            ref = DeviceRef(gpu=uuid, slot=Slot(0, each.start or 0, each.slices or 0) if each.profile else None)
            shares = 0 if ShareSlot.named(each.device) else each.shares or 1
            consumed = Consumed(each.memory_mib, each.compute_percent, shares)
            allocations.append(DeviceAllocation(each.claim_uid, each.device, ref, each.mode == "Share", consumed))
        return cls(allocations)

    def blocking(self, wanted: DeviceAllocation) -> DeviceAllocation | None:
        """The first that excludes `wanted` at any size. Shares of one device do not, unless they are one slot."""
        is_slot = ShareSlot.named(wanted.device)
        for each in self.allocations:
            if each.is_share and wanted.is_share and each.ref == wanted.ref:
                if is_slot and each.device == wanted.device:
                    return each
            elif each.ref.conflicts_with(wanted.ref):
                return each
        return None

    def on(self, ref: DeviceRef) -> "GpuAllocations":
        return GpuAllocations([each for each in self.allocations if each.ref == ref])

    @property
    def consumed(self) -> Consumed:
        return Consumed(*map(sum, zip(*(each.consumed for each in self.allocations), strict=True)))

    def consumed_usable_mib(self, supply: Supply) -> int:
        """A share that names no memory counts against `memory` alone, as it does for the scheduler."""
        return sum(each.consumed.memory_mib for each in self.allocations if not supply.is_all(each.consumed.memory_mib))

    def available(self, gpu: DeviceStatus) -> Consumed:
        """What these leave of the GPU's bookable amounts."""
        if gpu.state != HEALTHY or any(not each.is_share and not each.ref.slot for each in self.allocations):
            return Consumed()
        consumed = self.consumed
        return Consumed(
            memory_mib=max(0, (gpu.virtual.memory_mib or 0) - consumed.memory_mib),
            compute=max(0, round((gpu.virtual.compute_percent or 100) - consumed.compute, 2)),
            shares=max(0, gpu.max_tenants - consumed.shares),
        )


def free_for_shares(gpu: DeviceStatus) -> float:
    """The part of its memory or of its compute, whichever is less. 0 if prepare would refuse one more share."""
    allocations = GpuAllocations.of_tenants(gpu.uuid, gpu.tenants)
    available = allocations.available(gpu)
    is_full = len(gpu.tenants) >= gpu.slots if gpu.slots else not available.shares
    if is_full or allocations.blocking(DeviceAllocation("", gpu.name, DeviceRef(gpu=gpu.uuid), is_share=True)):
        return 0
    memory = available.memory_mib / gpu.virtual.memory_mib if gpu.virtual.memory_mib else 1
    return min(memory, available.compute / (gpu.virtual.compute_percent or 100))
