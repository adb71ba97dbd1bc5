"""What an allocation books, by the same figures that `kubectl gpu top` shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from dra_driver.model.api.device import Amounts, DeviceStatus, MigProfile
from dra_driver.model.api.shares import ShareSlot
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import ResourceClaim, Result
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.planning.status.tenancies import allocated_tenancy

MEMORY = "memory"
COMPUTE = "compute"
GPUS = "gpus"
PERCENT = 700
"""Compute is counted in parts this fine, so that seven partitions add up to exactly one GPU."""


class BookedDevice(NamedTuple):
    pool: str
    """Its GPUPool. Empty for none."""
    memory: int
    """In MiB."""
    compute: int
    gpus: int = 1


@dataclass(frozen=True, eq=False)
class GpuSize:
    """All GPUs that are alike have one between them."""

    gpu: DeviceStatus

    @property
    def pool(self) -> str:
        return self.gpu.pool or ""


Sizes = Mapping[tuple[str, str], GpuSize]
"""By the pool of a node's slices, and the GPU's name."""


def sizes_of(gpu: DeviceStatus) -> dict[tuple[str, str], GpuSize]:
    size = _size(gpu.pool, gpu.capacity, gpu.reserved_memory_mib, gpu.virtual, gpu.mig_profiles)
    return {(pool, gpu.name): size for pool in pool_names(gpu.node_name, gpu.driver)}


@lru_cache(maxsize=1024)
def _size(
    pool: str | None, capacity: Amounts, reserved_mib: int | None, virtual: Amounts, profiles: tuple[MigProfile, ...]
) -> GpuSize:
    nameless = DeviceStatus(node_name="", driver="", name="", uuid="", index=0, model="", pool=pool)
    figures = {"capacity": capacity, "reserved_memory_mib": reserved_mib, "virtual": virtual, "mig_profiles": profiles}
    return GpuSize(nameless.model_copy(update=figures))


def is_known(result: Result, sizes: Sizes) -> bool:
    """A node's GPUDevices come a moment after its slices. NVIDIA's plugin, whose pools have no slash, makes none."""
    return (result.pool, gpu_name_of(result.device)) in sizes or "/" not in result.pool


def bookings_of(results: Iterable[Result], sizes: Sizes) -> list[BookedDevice]:
    """The slots that one request has on one GPU count as one GPU."""
    bookings = []
    seen = set()
    for result in results:
        gpu = result.pool, gpu_name_of(result.device)
        booking = booking_of(sizes.get(gpu), result.device, result.consumed_capacity or {})
        is_further_slot = (result.request, gpu) in seen and ShareSlot.named(result.device)
        bookings.append(booking._replace(gpus=0) if is_further_slot else booking)
        seen.add((result.request, gpu))
    return bookings


def booking_of(size: GpuSize | None, device: str, consumed: Mapping[str, int]) -> BookedDevice:
    return _booking(size, device, tuple(consumed.items()))


@lru_cache(maxsize=4096)
def _booking(size: GpuSize | None, device: str, consumed: tuple[tuple[str, int], ...]) -> BookedDevice:
    if not size:
        amounts = dict(consumed)
        return BookedDevice(
            "", amounts.get("memory", 0) // MIB, amounts.get("compute", 0 if consumed else 100) * PERCENT
        )
    result = replace(Result("", "", "", device), consumed_capacity=dict(consumed))
    tenancy = allocated_tenancy(size.gpu, ResourceClaim("", "", ""), [result])
    return BookedDevice(size.pool, tenancy.memory_mib, round(tenancy.compute_percent * PERCENT))
