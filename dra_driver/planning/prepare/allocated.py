"""What the scheduler's choice of a device means on its GPU."""

from dataclasses import dataclass
from functools import cached_property

from dra_driver.model.api.shares import USABLE_MEMORY, ShareSlot, Supply, supply_of
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import Partition
from dra_driver.model.kube.claim import Result
from dra_driver.model.state.record import Booking, DeviceRef
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.precedence import ChosenShareConfig

CHOOSE_AGAIN = "delete the pod and its claim, so that the scheduler chooses again"


@dataclass(frozen=True)
class AllocatedDevice:
    result: Result
    view: GpuView
    share_config: ChosenShareConfig | None = None

    @cached_property
    def share_slot(self) -> ShareSlot | None:
        return ShareSlot.named(self.result.device)

    @cached_property
    def partition(self) -> Partition | None:
        """Raises DriverError if the GPU has no such device."""
        view = self.view
        name = self.result.device
        if name == view.gpu.name or self.share_slot:
            return None
        for partition in (*view.foreign_partitions, *(Partition(view.gpu, slot) for slot in view.gpu.slots)):
            if partition.name == name:
                return partition
        raise DriverError(f"{view.gpu} has no device {quote(name)} any more; {CHOOSE_AGAIN}")

    @cached_property
    def ref(self) -> DeviceRef:
        if not (partition := self.partition):
            return DeviceRef(gpu=self.view.gpu.uuid)
        compute_id = partition.compute.id if partition.compute and partition.is_split else None
        return DeviceRef(gpu=self.view.gpu.uuid, slot=partition.slot, compute_id=compute_id)

    @property
    def on_demand(self) -> bool:
        return self.partition is not None and self.partition.compute is None

    @property
    def key(self) -> str:
        """What per-device limits go by: the UUID, or the name of a partition that has none yet."""
        if self.partition is None:
            return self.view.gpu.uuid
        return self.partition.compute.uuid if self.partition.compute else self.partition.name

    @property
    def supply(self) -> Supply:
        return supply_of(self.partition or self.view.gpu, self.view.policy.spec.share)

    @cached_property
    def booking(self) -> Booking | None:
        """None for a device that only one claim can have."""
        supply = self.supply
        consumed = self.result.consumed_capacity
        if slot := self.share_slot:
            return Booking(memory_mib=slot.memory_mib(supply), compute=slot.compute(supply), tenants=0)
        if not consumed:
            return None
        memory = -(-consumed.get("memory", 0) // MIB)
        compute = consumed.get("compute", 0)
        exclusive = supply.can_be_exclusive and memory >= supply.physical_mib and not compute
        return Booking(memory_mib=memory, compute=compute, tenants=consumed.get("shares", 0), exclusive=exclusive)

    @property
    def share(self) -> Booking | None:
        """Its booking, if that leaves room for neighbours."""
        return self.booking if self.booking and not self.booking.exclusive else None

    @property
    def was_offered_usable_memory(self) -> bool:
        """The scheduler lists each capacity that the device had when it chose it, requested or not."""
        return USABLE_MEMORY in (self.result.consumed_capacity or ())
