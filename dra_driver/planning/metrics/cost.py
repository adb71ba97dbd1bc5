"""What tenants have of a GPU, in GPU-hours an hour, and its cost where there is a price. See docs/tasks/cost.md."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from dra_driver.model.api.device import DeviceStatus, Tenancy
from dra_driver.model.api.pricing import Price, price_for
from dra_driver.model.api.share_config import DEFAULT_QOS
from dra_driver.model.api.shares import ShareSlot
from dra_driver.model.api.usage import Reading


@dataclass(frozen=True)
class Charge:
    """Of one tenancy, for an hour. None: unknown."""

    gpus: float
    dollars: float | None
    idle_gpus: float | None
    idle_dollars: float | None
    idle_memory_mib: float | None
    idle_compute_percent: float | None


@dataclass(frozen=True)
class Saving:
    """Of one tenancy, for an hour, against a whole GPU for each holder. None: unknown."""

    gpus: float
    dollars: float | None
    whole_gpu_dollars: float | None


def _unused(booked: float, used: float | None) -> float | None:
    """None if that is unknown."""
    return 0 if not booked else None if used is None else max(0, booked - used)


def hourly_price(gpu: DeviceStatus, pricing: Iterable[Price] | None, qos: str = DEFAULT_QOS) -> float | None:
    """Of all of the GPU. None if it has no rate, or one for an amount that is unknown."""
    rates = price_for(pricing, qos).requests
    gib = gpu.capacity.memory_mib and gpu.capacity.memory_mib / 1024
    terms = [(rates.per_tflops_hour, gpu.capacity.tflops), (rates.per_gib_hour, gib)]
    if all(rate is None for rate, _ in terms) or any(rate and amount is None for rate, amount in terms):
        return None
    return sum(rate * amount for rate, amount in terms if rate and amount)


def _part(gpu: DeviceStatus, tenant: Tenancy, memory_mib: float, percent: float) -> float:
    """Of the GPU, that a tenancy with these amounts keeps from others."""
    device = 1.0
    device_mib = gpu.virtual.memory_mib
    device_percent = gpu.virtual.compute_percent or 100
    # A compute instance's profile is that of its GPU instance, after a prefix such as `1c.`.
    for profile in (each for each in gpu.mig_profiles if each.name == (tenant.profile or "").rpartition("c.")[2]):
        device = max(profile.slices / max(each.slices for each in gpu.mig_profiles), profile.compute_percent / 100)
        device_mib = profile.memory_mib
        device_percent = profile.compute_percent
    takes_a_place = tenant.mode == "Share" and not ShareSlot.named(tenant.device)
    places = (tenant.shares or 1) / gpu.max_tenants if takes_a_place else 0
    return device * min(1, max(memory_mib / device_mib if device_mib else 0, percent / device_percent, places))


def booked_part(gpu: DeviceStatus, tenant: Tenancy) -> float:
    if slot := ShareSlot.named(tenant.device):
        return 1 / slot.of
    return 1 if tenant.mode == "Whole" else _part(gpu, tenant, tenant.memory_mib, tenant.compute_percent)


def _idle_part(gpu: DeviceStatus, tenant: Tenancy, memory: float | None, compute: float | None) -> float | None:
    """What it would give back by booking that much less."""
    if memory is None or compute is None:
        return None
    needed = _part(gpu, tenant, tenant.memory_mib - memory, tenant.compute_percent - compute)
    return max(0, booked_part(gpu, tenant) - needed)


def charge_for(gpu: DeviceStatus, tenant: Tenancy, pricing: Sequence[Price] | None, used: Reading) -> Charge:
    """Nothing while its device is unhealthy."""
    price = hourly_price(gpu, pricing, tenant.qos)
    if tenant.fault:
        free = None if price is None else 0
        return Charge(0, free, 0, free, 0, 0)
    ratio = price_for(pricing, tenant.qos).limits_over_requests

    def billed(booked: float, limit: float | None) -> float:
        """A share that books none of something has no limit of its own choosing."""
        return booked + ratio * max(0, (limit or 0) - booked) if booked else 0

    memory = billed(tenant.memory_mib, tenant.memory_limit_mib)
    compute = billed(tenant.compute_percent, tenant.compute_limit_percent)
    part = booked_part(gpu, tenant)
    idle_mib = _unused(tenant.memory_mib, used.memory_mib)
    idle_percent = _unused(tenant.compute_percent, used.compute_percent)
    idle = _idle_part(gpu, tenant, idle_mib, idle_percent)
    if price is None:
        return Charge(part, None, idle, None, idle_mib, idle_percent)
    dollars = price * max(part, _part(gpu, tenant, memory, compute))
    return Charge(part, dollars, idle, idle and idle * price, idle_mib, idle_percent)


def _holders(tenants: Iterable[Tenancy]) -> list[list[Tenancy]]:
    """Tenancies that have a claim or a pod in common, and so would need only one GPU."""
    holders: list[tuple[set[tuple[str, ...]], list[Tenancy]]] = []
    for tenant in tenants:
        names: set[tuple[str, ...]] = {(tenant.claim_uid,), *((tenant.namespace, pod) for pod in tenant.pods)}
        joined = [each for each in holders if each[0] & names]
        holders = [each for each in holders if not each[0] & names]
        holders.append((names.union(*(it for it, _ in joined)), [tenant, *(it for _, own in joined for it in own)]))
    return [own for _, own in holders]


def savings_on(gpu: DeviceStatus, pricing: Sequence[Price] | None) -> dict[str, Saving]:
    """By the key of each tenancy. What nobody has booked saves nothing, so its holders bear that between them."""
    charges = {tenant.key: charge_for(gpu, tenant, pricing, Reading()) for tenant in gpu.tenants}
    booked = min(1, sum(charge.gpus for charge in charges.values()))
    price = hourly_price(gpu, pricing)
    savings = {}
    for own in _holders(gpu.tenants):
        held = sum(charges[tenant.key].gpus for tenant in own)
        for tenant in own:
            charge = charges[tenant.key]
            whole = charge.gpus / held if held else 0
            gpus = max(0, whole - charge.gpus / booked) if held else 0
            dollars = None
            if price is not None and charge.dollars is not None:
                dollars = min(gpus * price, whole * price - charge.dollars)
            savings[tenant.key] = Saving(gpus, dollars, price and whole * price)
    return savings
