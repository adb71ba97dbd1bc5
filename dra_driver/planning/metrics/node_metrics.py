"""A node's metrics, from what is known of its GPUs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dra_driver.model.api.device import HEALTHY, DeviceStatus, Tenancy
from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.share_config import QOS_LEVELS
from dra_driver.model.api.usage import GpuUsage, Reading
from dra_driver.model.common.quantity import MIB
from dra_driver.planning.metrics.cost import Charge, charge_for, hourly_price

Point = tuple[str, Mapping[str, str], float | None]
"""A metric's name, its labels, and its value. One whose value is unknown is left out."""

NODE_METRICS = {
    "nvidia_dra_prepared_devices": "Devices of prepared claims.",
    "gpu_dra_standing_by": "1 while the plugin offers and prepares nothing, unless its node is retired.",
    "gpu_dra_gpu_info": "Always 1. The labels describe the GPU.",
    "gpu_dra_gpu_healthy": "0 while the GPU, or one of its partitions, has a fault.",
    "gpu_dra_gpu_tenants": "Claims' holds on the GPU.",
    "gpu_dra_gpu_tflops": "Dense FP16 TFLOPS of the GPU's model.",
    "gpu_dra_gpu_memory_bytes": "Memory that the GPU has.",
    "gpu_dra_gpu_memory_usable_bytes": "That memory, less what NVIDIA's driver reserves.",
    "gpu_dra_gpu_memory_booked_bytes": "Memory that its prepared claims booked.",
    "gpu_dra_gpu_memory_used_bytes": "Memory in use.",
    "gpu_dra_gpu_compute_booked_ratio": "Part of the GPU that its prepared claims booked.",
    "gpu_dra_gpu_compute_used_ratio": "Part of the time in which the GPU ran a kernel. Absent under MIG.",
    "gpu_dra_claim_memory_booked_bytes": "Memory that the claim booked on the device.",
    "gpu_dra_claim_memory_limit_bytes": "Memory that the limiter holds the claim to.",
    "gpu_dra_claim_memory_used_bytes": "Memory that the claim uses on the device.",
    "gpu_dra_claim_memory_excess_bytes": "Memory that NVML shows for the share beyond the limiter's ledger.",
    "gpu_dra_claim_memory_overrun_bytes": "Memory that NVML has shown beyond the share's limit for some time.",
    "gpu_dra_claim_compute_booked_ratio": "Part of the GPU that the claim booked.",
    "gpu_dra_claim_compute_used_ratio": "Part of the GPU that it uses. Absent under MIG, and for shares under MPS.",
    "gpu_dra_claim_idle_since_timestamp_seconds": "When the claim last used the device. Absent if that is unknown.",
    "gpu_dra_claim_suspended_bytes": "GPU memory that the share has given up, and has in host memory.",
    "gpu_dra_claim_suspensions_total": "How often a process of the share has been suspended.",
    "gpu_dra_claim_resume_seconds": "How long the share's last resume took, without the wait for room.",
    "gpu_dra_claim_memory_wait_seconds": "For how long the share has now been waiting for GPU memory.",
    "gpu_dra_claim_gpus": "Part of the GPU that the claim keeps from others: its GPU-hours an hour.",
    "gpu_dra_claim_hourly_cost_dollars": "What the claim costs on the device. Absent without a price.",
    "gpu_dra_pod_info": "Always 1. The pod has the claim's device.",
    "gpu_dra_pod_device": "Always 1. The pod has the GPU or GPU instance that DCGM knows by UUID and GPU_I_ID.",
    "gpu_dra_pod_memory_used_bytes": "Memory that the pod uses on the device.",
    "gpu_dra_pod_compute_used_ratio": "Part of the GPU that the pod uses.",
    "gpu_dra_pool_gpu_seconds_total": "GPU time that the pool's claims on this node have kept from others.",
    "gpu_dra_namespace_gpu_seconds_total": "GPU time that the namespace's claims on this node have kept from others.",
    "gpu_dra_pool_cost_dollars_total": "What the pool's claims on this node have cost, while all have a price.",
    "gpu_dra_namespace_cost_dollars_total": "What the namespace's claims on this node have cost, if all have a price.",
}

_KEPT_SECONDS = 3600


@dataclass(frozen=True)
class GpuReadings:
    """Of one GPU."""

    status: DeviceStatus
    usage: GpuUsage
    charges: Mapping[str, Charge]
    """By the key of each tenancy."""
    has_price: bool = False
    """For some QoS."""


def readings_of(status: DeviceStatus, usage: GpuUsage, pool: PoolSpec) -> GpuReadings:
    charges = {it.key: charge_for(status, it, pool.pricing, usage.tenants[it.key]) for it in status.tenants}
    has_price = any(hourly_price(status, pool.pricing, qos) is not None for qos in QOS_LEVELS)
    return GpuReadings(status, usage, charges, has_price)


@dataclass(frozen=True)
class _Counter:
    last_wanted: float
    gpu_seconds: float = 0
    dollars: float = 0
    charges: Sequence[Charge] = ()
    is_priced: bool = False
    """Whether `dollars` leaves out nothing that runs now."""

    def after(self, seconds: float) -> "_Counter":
        gpu_seconds = self.gpu_seconds + seconds * sum(each.gpus for each in self.charges)
        dollars = self.dollars + seconds / 3600 * sum(each.dollars for each in self.charges if each.dollars)
        return replace(self, gpu_seconds=gpu_seconds, dollars=dollars, charges=())


@dataclass(frozen=True)
class CostCounters:
    """By pool and namespace, with None for all of a pool's."""

    at: float = 0
    counters: Mapping[tuple[str, str | None], _Counter] = field(default_factory=dict)

    def until(self, now: float, gpus: Sequence[GpuReadings]) -> "CostCounters":
        """The old rates held until `now`. A pool's counter is there from 0, or Prometheus would miss its first rise."""
        charges: dict[tuple[str, str | None], list[Charge]] = defaultdict(list)
        for readings in gpus:
            pool = readings.status.pool or ""
            charges[pool, None] += readings.charges.values()
            for tenant in readings.status.tenants:
                charges[pool, tenant.namespace].append(readings.charges[tenant.key])
        priced = {readings.status.pool or "" for readings in gpus if readings.has_price}
        counters = {
            key: counter.after(now - self.at)
            for key, counter in self.counters.items()
            if key in charges or counter.last_wanted > now - _KEPT_SECONDS
        }
        for key, own in charges.items():
            is_priced = key[0] in priced and all(each.dollars is not None for each in own)
            counters[key] = replace(counters.get(key, _Counter(now)), last_wanted=now, charges=own, is_priced=is_priced)
        return CostCounters(now, counters)


def node_points(node: str, driver: str, gpus: Sequence[GpuReadings], costs: CostCounters) -> Iterator[Point]:
    kinds = Counter("mig" if tenant.profile else "gpu" for each in gpus for tenant in each.status.tenants)
    for kind in ("gpu", "mig"):
        yield "nvidia_dra_prepared_devices", {"node": node, "driver": driver, "device_type": kind}, kinds[kind]
    for (pool, namespace), counter in costs.counters.items():
        scope = "pool" if namespace is None else "namespace"
        labels = {"node": node, "pool": pool} | ({} if namespace is None else {"namespace": namespace})
        yield f"gpu_dra_{scope}_gpu_seconds_total", labels, counter.gpu_seconds
        yield f"gpu_dra_{scope}_cost_dollars_total", labels, counter.dollars if counter.is_priced else None
    for readings in gpus:
        gpu = readings.status
        labels = {"node": node, "gpu": gpu.name, "pool": gpu.pool or ""}
        yield from _of_gpu(readings, labels | {"uuid": gpu.uuid})
        for tenant in gpu.tenants:
            yield from _of_tenant(readings, tenant, labels)
        # Once for each pod, however many claims it has there, or a join would count the device twice.
        holders = {(it.namespace, pod, it.gpu_instance_id) for it in gpu.tenants for pod in it.pods}
        for namespace, pod, instance in holders:
            place = {"UUID": gpu.uuid, "GPU_I_ID": "" if instance is None else str(instance)}
            yield "gpu_dra_pod_device", labels | place | {"namespace": namespace, "pod": pod}, 1


def _bytes(mib: int | None) -> int | None:
    return mib and mib * MIB


def _ratio(percent: float | None) -> float | None:
    return percent and round(percent / 100, 5)


def _used(prefix: str, labels: Mapping[str, str], reading: Reading) -> Iterator[Point]:
    yield f"{prefix}_memory_used_bytes", labels, _bytes(reading.memory_mib)
    yield f"{prefix}_compute_used_ratio", labels, _ratio(reading.compute_percent)


def _of_gpu(readings: GpuReadings, labels: dict[str, str]) -> Iterator[Point]:
    gpu = readings.status
    description = {"model": gpu.model, "mode": gpu.mode, "driver_version": gpu.host.driver_version}
    yield "gpu_dra_gpu_info", labels | description, 1
    yield "gpu_dra_gpu_healthy", labels, int(gpu.state == HEALTHY)
    yield "gpu_dra_gpu_tenants", labels, gpu.tenant_count
    yield "gpu_dra_gpu_tflops", labels, gpu.capacity.tflops
    yield "gpu_dra_gpu_memory_bytes", labels, _bytes(gpu.capacity.memory_mib)
    yield "gpu_dra_gpu_memory_usable_bytes", labels, _bytes(gpu.usable_mib)
    yield "gpu_dra_gpu_memory_booked_bytes", labels, _bytes(gpu.booked.memory_mib)
    yield "gpu_dra_gpu_compute_booked_ratio", labels, _ratio(gpu.booked.compute_percent)
    yield from _used("gpu_dra_gpu", labels, readings.usage)


def _of_tenant(readings: GpuReadings, tenant: Tenancy, place: dict[str, str]) -> Iterator[Point]:
    used = readings.usage.tenants[tenant.key]
    # A claim that was deleted by force and made again can be on one GPU twice.
    labels = place | {"namespace": tenant.namespace, "claim": tenant.claim, "claim_uid": tenant.claim_uid}
    labels |= {"device": tenant.device, "mode": tenant.mode}
    yield "gpu_dra_claim_memory_booked_bytes", labels, _bytes(tenant.memory_mib)
    yield "gpu_dra_claim_memory_limit_bytes", labels, _bytes(tenant.memory_limit_mib)
    yield "gpu_dra_claim_compute_booked_ratio", labels, _ratio(tenant.compute_percent)
    yield "gpu_dra_claim_gpus", labels | {"qos": tenant.qos}, readings.charges[tenant.key].gpus
    yield "gpu_dra_claim_hourly_cost_dollars", labels | {"qos": tenant.qos}, readings.charges[tenant.key].dollars
    yield from _used("gpu_dra_claim", labels, used)
    yield "gpu_dra_claim_memory_excess_bytes", labels, _bytes(used.excess_mib)
    if used.overrun or used.excess_mib is not None:
        yield "gpu_dra_claim_memory_overrun_bytes", labels, _bytes(used.overrun.memory_mib if used.overrun else 0)
    since = used.idle_since.timestamp() if used.idle_since else None
    yield "gpu_dra_claim_idle_since_timestamp_seconds", labels, since
    if suspension := used.suspension:
        yield "gpu_dra_claim_suspended_bytes", labels, _bytes(suspension.freed_mib)
        yield "gpu_dra_claim_suspensions_total", labels, suspension.count
        yield "gpu_dra_claim_resume_seconds", labels, suspension.resume_seconds
        yield "gpu_dra_claim_memory_wait_seconds", labels, suspension.waiting_seconds
    for pod in tenant.pods:
        yield "gpu_dra_pod_info", labels | {"pod": pod}, 1
        yield from _used("gpu_dra_pod", labels | {"pod": pod}, used.of_pod(pod))
