"""A node's GPUDevices, and the writes that keep them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dra_driver.model.api.device import (
    DETACHED,
    HEALTHY,
    MODE_NOUNS,
    PASSING_REASONS,
    REBOOT,
    REPLACE,
    STANDING_BY,
    UNHEALTHY,
    Amounts,
    DeviceStatus,
    GpuFault,
    Host,
    ResetStatus,
    Withheld,
    usual_offers,
)
from dra_driver.model.api.maintenance.device_spec import NO_SPEC, DeviceSpec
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

_UNSEEN = "it has not answered since the plugin started; check it with nvidia-smi"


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
    reset: ResetStatus | None = None,
) -> DeviceStatus:
    """`tflops` is its pool's figure, if that has one."""
    gpu = view.gpu
    tflops = tflops or tflops_of(view.gpu.product_name)
    memory = gpu.memory_bytes and gpu.memory_bytes // MIB
    supply = supply_of(gpu, modes.policy.spec.share)
    capacity = amounts(memory, 100, tflops)
    usual = usual_offers(modes.offers, modes.withheld)
    # Tenants outlast the offer, as on a GPU whose limiter fails its check.
    is_shared = "Share" in usual or any(use.is_share for _, use in view.record.uses(released=False))
    is_oversold = is_shared and not view.state.mig_enabled
    usable = amounts(gpu.usable_mib, 100, tflops)
    most_partitions = max((len(profile.slots) for profile in gpu.profiles), default=1)
    faults = tuple(GpuFault(message=one_line(it.message), remedy=it.remedy) for it in conditions if not it.slot)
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
        faults=faults or None,
        reset=reset,
        offers=modes.offers,
        withheld=modes.withheld,
        max_tenants=supply.tenants if is_shared else most_partitions if "MIG" in usual else 1,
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
    return with_tenants(status, recorded_tenancies(view, pods, conditions), mig_enabled=view.state.mig_enabled)


def out_of_service(status: DeviceStatus, state: str, message: str, remedy: str | None = None) -> DeviceStatus:
    """What was last known of a GPU that the plugin cannot see now."""
    message = one_line(message)
    lasting = {mode: it for mode, it in status.withheld.items() if it.reason not in {*PASSING_REASONS, STANDING_BY}}
    withheld = dict.fromkeys(MODE_NOUNS, Withheld(reason=state, message=message))
    changes = {
        "state": state,
        "message": message,
        "faults": (GpuFault(message=message, remedy=remedy),) if state == UNHEALTHY else None,
        "offers": (),
        "withheld": withheld if state == STANDING_BY else withheld | lasting,
        "available": Amounts(memory_mib=0, compute_percent=0, tflops=0),
        "tenants": (),
        "tenant_count": 0,
        "booked": Amounts(),
    }
    return status.model_copy(update=changes)


class UnseenGpus(NamedTuple):
    """What the plugin knows of the GPUs that it has no reading of."""

    boot_id: str
    indices: Collection[int]
    """Of those that NVML counts."""
    silent: Collection[int]
    """Of those among them that have long failed to answer."""
    detached: Collection[str]
    """By UUID, as the next is."""
    resets: Mapping[str, ResetStatus | None]


def with_unseen(
    seen: Sequence[DeviceStatus], published: Sequence[DeviceStatus], specs: Mapping[str, DeviceSpec], unseen: UnseenGpus
) -> list[DeviceStatus]:
    """A GPU that is cordoned keeps its GPUDevice even if NVML no longer counts it. `specs` are by UUID."""
    uuids = {each.uuid for each in seen}
    names = {each.name for each in seen}
    vacant = [each.name for each in published if each.uuid in uuids and each.name not in names]
    found = list(seen)
    for gpu in (each for each in published if each.uuid not in uuids):
        is_cordoned = bool(specs.get(gpu.uuid, NO_SPEC).cordons)
        if gpu.name not in names and (is_cordoned or gpu.index in unseen.indices):
            found.append(_unseen_status(gpu, unseen))
        elif is_cordoned and vacant:
            # The GPUs after it have moved up, and one of them has its name.
            found.append(_unseen_status(gpu.model_copy(update={"name": vacant.pop()}), unseen))
    return found


def _unseen_status(gpu: DeviceStatus, unseen: UnseenGpus) -> DeviceStatus:
    gpu = gpu.model_copy(update={"reset": unseen.resets.get(gpu.uuid)})
    is_of_this_boot = gpu.host.boot_id in (None, unseen.boot_id)
    if gpu.uuid in unseen.detached:
        # It has answered in this boot, though perhaps too briefly for its status to say so.
        gpu = gpu.model_copy(update={"host": gpu.host.model_copy(update={"boot_id": unseen.boot_id})})
        return out_of_service(gpu, DETACHED, "the plugin has let go of it, so that it can be reset")
    if gpu.index in unseen.indices and gpu.index not in unseen.silent:
        # It may yet answer. What was known of it in this boot still holds.
        if gpu.state == DETACHED and is_of_this_boot:
            return gpu
        known = gpu.faults[0] if gpu.faults and is_of_this_boot else GpuFault(message=_UNSEEN)
        return out_of_service(gpu, UNHEALTHY, known.message, known.remedy)
    if is_of_this_boot:
        return out_of_service(gpu, UNHEALTHY, _UNSEEN, REBOOT)
    return out_of_service(
        gpu, UNHEALTHY, "it has not answered since the node booted; check it with nvidia-smi", REPLACE
    )


def device_object_name(node: str, gpu: str) -> str:
    return fitted(node, f"-{gpu}")


def spec_holders(names: Mapping[str, str], present: Sequence[Object]) -> dict[str, Object]:
    """By UUID, the GPUDevice that has each GPU's spec. `names` has the names of the GPUs that are there, by UUID.

    A reboot can give GPUs other names, so a spec follows its GPU. A new GPU gets that of the one that it replaces.
    """
    holders = {each["status"]["uuid"]: each for each in present}
    holders |= {it["status"]["uuid"]: it for it in present if names.get(it["status"]["uuid"]) == it["status"]["name"]}
    replaced = {each["status"]["name"]: each for each in present if each["status"]["uuid"] not in names}
    return {uuid: replaced[name] for uuid, name in names.items() if name in replaced} | holders


def plan_device_writes(statuses: Sequence[DeviceStatus], present: Sequence[Object], node: Object) -> Writes:
    """Nothing if they agree. `node` is the Node's metadata."""
    holders = spec_holders({each.uuid: each.name for each in statuses}, present)
    wanted = []
    for status in statuses:
        metadata = {"name": device_object_name(node["name"], status.name)} | owned_by(node)
        device = {"apiVersion": API_VERSION, "kind": "GPUDevice", "metadata": metadata, "status": status.as_json()}
        spec = holders.get(status.uuid, {}).get("spec")
        wanted.append(device | ({"spec": spec} if spec else {}))
    writes = writes_for(wanted, present)
    # An object is written over only once the spec that it has for another stands there, unless two wait for each other.
    moving = (
        holders[it.uuid] for it in statuses if it.uuid in holders and holders[it.uuid]["status"]["name"] != it.name
    )
    needed = {each["metadata"]["name"] for each in moving if each.get("spec")}
    first = replace(
        writes,
        update=tuple(each for each in writes.update if each["metadata"]["name"] not in needed),
        delete=tuple(name for name in writes.delete if name not in needed),
    )
    return first if len(first) else writes
