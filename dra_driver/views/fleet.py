"""The cluster's GPUs, with who holds them and what they use."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from dra_driver.model.api.device import HEALTHY, UNKNOWN, DeviceStatus, Tenancy
from dra_driver.model.api.usage import GpuUsage, TenantUsage, Usage
from dra_driver.model.common.errors import some
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import ResourceClaim, Result
from dra_driver.planning.scheduling.nodes import is_ready
from dra_driver.planning.scheduling.taints import TaintedGpu
from dra_driver.planning.slices.resource_slices import pool_names
from dra_driver.planning.status.tenancies import allocated_tenancy, amounts, with_tenants

TAINTED = "Tainted"
"""The state of a GPU that has no fault, but a device that a DeviceTaintRule taints."""

_UNKNOWN_GPU = GpuUsage()
_UNKNOWN_TENANT = TenantUsage()


@dataclass(frozen=True)
class FleetGpu:
    status: DeviceStatus
    usage: GpuUsage

    def usage_of(self, tenant: Tenancy) -> TenantUsage:
        return self.usage.tenants.get(tenant.key, _UNKNOWN_TENANT)


def fleet_of(
    devices: Iterable[DeviceStatus], claims: Iterable[ResourceClaim], usage: Usage | None = None
) -> list[FleetGpu]:
    """A node reports the claims that it has prepared. Those that are only allocated hold their devices too."""
    statuses = sorted(devices, key=lambda each: (each.node_name, each.index))
    prepared = {(each.uuid, tenant.key) for each in statuses for tenant in each.tenants}
    by_place = {
        (each.driver, pool, each.name): each for each in statuses for pool in pool_names(each.node_name, each.driver)
    }
    more = defaultdict(list)
    for claim in claims:
        for (driver, pool, device), results in _by_device(claim):
            gpu = by_place.get((driver, pool, gpu_name_of(device)))
            if gpu and (gpu.uuid, f"{claim.uid}/{device}") not in prepared:
                more[gpu.uuid].append(allocated_tenancy(gpu, claim, results))
    readings = usage.gpus if usage else {}
    return [
        FleetGpu(
            with_tenants(each, [*each.tenants, *more[each.uuid]], mig_enabled=False) if each.uuid in more else each,
            readings.get(each.uuid, _UNKNOWN_GPU),
        )
        for each in statuses
    ]


def _by_device(claim: ResourceClaim) -> Iterable[tuple[tuple[str, str, str], list[Result]]]:
    found = defaultdict(list)
    for result in claim.results:
        if not result.admin_access:
            found[result.driver, result.pool, result.device].append(result)
    return found.items()


def as_of_now(gpu: DeviceStatus, serving: Set[str] | None) -> DeviceStatus:
    """When a plugin stops, kubelet deletes its slices, but its GPUDevices stay as they were."""
    if gpu.state != HEALTHY or serving is None or gpu.node_name in serving:
        return gpu
    message = "its node has no ResourceSlice, so its plugin has stopped; kubectl gpu doctor says why"
    return gpu.model_copy(update={"state": UNKNOWN, "message": message, "offers": ()})


def as_tainted(gpu: DeviceStatus, tainted: Mapping[tuple[str, str], TaintedGpu]) -> DeviceStatus:
    """A node knows nothing of rules. As with a fault, a taint on one partition counts against all of its GPU."""
    if not (found := tainted.get((gpu.node_name, gpu.name))):
        return gpu
    message = f"tainted by {rules_named(found.rules)}"
    if found.untainted:
        message += f", but pods can still get {some(found.untainted, 2)}"
    changes = {
        "state": TAINTED if gpu.state == HEALTHY else gpu.state,
        "message": "; ".join(filter(None, (gpu.message, message))),
        "offers": gpu.offers if found.untainted else (),
        "available": amounts(0, 0, gpu.capacity.tflops),
    }
    return gpu.model_copy(update=changes)


def rules_named(names: Sequence[str]) -> str:
    return f"DeviceTaintRule{'s' * (len(names) > 1)} {some(names, 2)}"


def holder_of(tenant: Tenancy) -> str:
    """Its first pod, or its claim if it has none."""
    others = f" +{len(tenant.pods) - 1}" if len(tenant.pods) > 1 else ""
    return f"{tenant.pods[0]}{others}" if tenant.pods else f"claim/{tenant.claim}"


def node_state(node: Object) -> str:
    """As kubectl shows it."""
    is_cordoned = bool(node.get("spec", {}).get("unschedulable"))
    return ("Ready" if is_ready(node) else "NotReady") + ",SchedulingDisabled" * is_cordoned
