"""What a tenancy costs an hour, in dollars."""

from collections.abc import Iterable
from dataclasses import dataclass

from dra_driver.model.device import DeviceStatus, Tenancy
from dra_driver.model.pricing import Price, price_for
from dra_driver.model.usage import Reading


@dataclass(frozen=True)
class Charge:
    """Where a GPU's TFLOPS are unknown, only its memory has a price."""

    rate: float
    whole_gpu: float
    idle_memory: float | None
    """For what is booked and not used. None if the use is unknown."""
    idle_compute: float | None


def unused(booked: float, used: float | None) -> float | None:
    """None if that is unknown."""
    return 0 if not booked else None if used is None else max(0, booked - used)


def charge_for(gpu: DeviceStatus, tenant: Tenancy, pricing: Iterable[Price] | None, used: Reading) -> Charge:
    price = price_for(pricing, tenant.qos)
    per_mib, per_percent = price.requests.per_gib_hour / 1024, price.requests.per_tflops_hour / 100
    per_percent *= gpu.capacity.tflops or 0

    def billed(booked: float, limit: float | None) -> float:
        """A share that books none of something has no limit of its own choosing."""
        return booked + price.limits_over_requests * max(0, (limit or 0) - booked) if booked else 0

    memory = unused(tenant.memory_mib, used.memory_mib)
    compute = unused(tenant.compute_percent, used.compute_percent)
    return Charge(
        rate=per_mib * billed(tenant.memory_mib, tenant.memory_limit_mib)
        + per_percent * billed(tenant.compute_percent, tenant.compute_limit_percent),
        whole_gpu=per_mib * (gpu.capacity.memory_mib or 0) + per_percent * 100,
        idle_memory=memory and memory * per_mib,
        idle_compute=compute and compute * per_percent,
    )
