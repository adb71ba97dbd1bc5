"""A node's GPUDevices, and the writes that keep them."""

from collections.abc import Sequence
from dataclasses import dataclass

from dra_driver.model.api.device import HEALTHY, STANDING_BY, UNHEALTHY, Amounts, DeviceStatus, Host, Withheld
from dra_driver.model.api.shares import supply_of
from dra_driver.model.common.errors import one_line
from dra_driver.model.common.names import API_VERSION
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import tflops_of
from dra_driver.model.state.health import HealthCondition
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.slices.publishing import Writes, owned_by, writes_for
from dra_driver.planning.slices.resource_slices import fitted
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.tenancies import PodNames, amounts, mig_profiles, recorded_tenancies, with_tenants


@dataclass(frozen=True)
class NodeFacts:
    """What a node's GPUs have in common."""

    node: str
    driver: str
    internal_ip: str | None = None
    host: Host | None = None


def device_status(
    view: GpuView,
    conditions: Sequence[HealthCondition],
    modes: OfferedModes,
    facts: NodeFacts,
    pods: PodNames,
    tflops: int | None,
) -> DeviceStatus:
    """`tflops` is its pool's figure, if that has one."""
    gpu = view.gpu
    tflops = tflops or tflops_of(view.gpu.product_name)
    memory = gpu.memory_bytes and gpu.memory_bytes // MIB
    supply = supply_of(gpu, modes.policy.spec.share)
    capacity = amounts(memory, 100, tflops)
    # Tenants outlast the offer, as on a GPU that falls ill.
    is_shared = "Share" in modes.offers or any(use.is_share for _, use in view.record.uses(released=False))
    is_oversold = is_shared and not view.state.mig_enabled
    usable = amounts(gpu.usable_mib, 100, tflops)
    most_partitions = max((len(profile.slots) for profile in gpu.profiles), default=1)
    status = DeviceStatus(
        node_name=facts.node,
        internal_ip=facts.internal_ip,
        driver=facts.driver,
        name=gpu.name,
        uuid=gpu.uuid,
        index=gpu.index,
        model=gpu.product_name,
        cuda_cores=gpu.cuda_cores,
        numa_node=gpu.numa_node,
        pcie_root=gpu.pcie_root,
        nvlink_group=gpu.nvlink_group,
        pool=modes.policy.pool,
        state=UNHEALTHY if conditions else HEALTHY,
        message=one_line("; ".join(condition.message for condition in conditions)) or None,
        offers=modes.offers,
        withheld=modes.withheld,
        max_tenants=supply.tenants if is_shared else most_partitions if "MIG" in modes.offers else 1,
        slots=modes.slots or None,
        offered_profiles=modes.profiles or None,
        exclusive=False if is_oversold and not (modes.slots or supply.can_be_exclusive) else None,
        capacity=capacity,
        reserved_memory_mib=memory and memory - supply.usable_mib,
        limiter_check=modes.limiter_check,
        context_mib=modes.context_mib,
        virtual=amounts(memory and supply.virtual_mib, supply.compute, tflops) if is_oversold else usable,
        mig_profiles=mig_profiles(gpu),
        host=(facts.host or Host()).model_copy(update={"driver_version": gpu.driver_version}),
    )
    return with_tenants(status, recorded_tenancies(view, pods), mig_enabled=view.state.mig_enabled)


def out_of_service(status: DeviceStatus, message: str, *, standing_by: bool) -> DeviceStatus:
    """What was last known of a GPU that the plugin cannot see now."""
    state = STANDING_BY if standing_by else UNHEALTHY
    message = one_line(message)
    changes = {
        "state": state,
        "message": message,
        "offers": (),
        "withheld": dict.fromkeys(("Whole", "Share", "MIG"), Withheld(reason=state, message=message)),
        "available": Amounts(memory_mib=0, compute_percent=0, tflops=0),
        "tenants": (),
        "tenant_count": 0,
        "booked": Amounts(),
    }
    return status.model_copy(update=changes)


def plan_device_writes(statuses: Sequence[DeviceStatus], present: Sequence[Object], node: Object) -> Writes:
    """Nothing if they agree. `node` is the Node's metadata."""
    wanted = []
    for status in statuses:
        metadata = {"name": fitted(node["name"], f"-{status.name}")} | owned_by(node)
        device = {"apiVersion": API_VERSION, "kind": "GPUDevice", "metadata": metadata, "status": status.as_json()}
        wanted.append(device)
    return writes_for(wanted, present)
