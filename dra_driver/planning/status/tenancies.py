"""Who holds a GPU: by its record on the node, and by the claims that the scheduler has allocated."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from dra_driver.model.api.device import Amounts, ClaimLimits, DeviceStatus, MigProfile, Tenancy
from dra_driver.model.api.shares import ShareSlot
from dra_driver.model.common.errors import one_line
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import Gpu, slot_in_name
from dra_driver.model.kube.claim import ResourceClaim, Result
from dra_driver.model.state.health import HealthCondition
from dra_driver.model.state.record import PreparedClaim, PreparedDevice, ShareBounds
from dra_driver.planning.gpu.allocations import GpuAllocations
from dra_driver.planning.gpu.view import GpuView

PodNames = Mapping[tuple[str, str], Sequence[str]]
"""By the namespace and name of a claim that they use."""


@lru_cache(32)
def mig_profiles(gpu: Gpu) -> tuple[MigProfile, ...]:
    """Compute goes by slices, so that a GPU which is fully partitioned is fully booked."""
    most = max((profile.compute_slices for profile in gpu.profiles), default=1)
    return tuple(
        MigProfile(
            id=profile.id,
            name=profile.name,
            memory_mib=profile.resources.memory_mib,
            compute_percent=round(100 * profile.compute_slices / most, 3),
            slices=profile.slots[0].size,
        )
        for profile in gpu.profiles
    )


def recorded_tenancies(view: GpuView, pods: PodNames, conditions: Sequence[HealthCondition] = ()) -> list[Tenancy]:
    tenancies = []
    for uid, prepared in view.record.claims.items():
        by_device = defaultdict(list)
        for use in () if prepared.released else prepared.uses:
            by_device[use.device].append(use)
        names = tuple(sorted(pods.get((prepared.namespace, prepared.name), ())))
        for uses in by_device.values():
            tenancy = _recorded(view, uid, prepared, uses, names)
            fault = next((one_line(each.message) for each in conditions if each.affects(uses[0].ref.slot)), None)
            tenancies.append(tenancy.model_copy(update={"fault": fault}) if fault else tenancy)
    return tenancies


def strategy_of(use: PreparedDevice) -> str | None:
    return "MPS" if use.daemon else "TimeSlicing" if use.is_share or use.time_slice is not None else None


def _recorded(
    view: GpuView, uid: str, prepared: PreparedClaim, uses: Sequence[PreparedDevice], pods: tuple[str, ...]
) -> Tenancy:
    use = uses[0]
    fields = {"namespace": prepared.namespace, "claim": prepared.name, "claim_uid": uid, "pods": pods}
    fields |= _extent(use.device, view.gpu.usable_mib or 0, mig_profiles(view.gpu))
    instance = view.state.instance_at(use.ref.slot)
    computes = instance.computes if instance else ()
    for compute in (each for each in computes if each.id == use.ref.compute_id):
        fields |= _part_of_instance(fields, compute.compute_slices, len(computes))
    whole = Tenancy.model_validate(fields | {"strategy": strategy_of(use), "gpu_instance_id": instance and instance.id})
    if not use.is_share:
        return whole
    bookings = [each.booking for each in uses if each.booking]
    memory_mib = sum(each.memory_mib for each in bookings)
    share = _share_of(whole, memory_mib, sum(each.compute for each in bookings), sum(each.tenants for each in bookings))
    if not use.bounds:
        return share.model_copy(update={"qos": use.qos}) if use.qos else share
    # The limits hold for all of the claim's slots on the GPU together.
    part = len(uses) / sum(each.ref == use.ref for each in prepared.uses)

    def limits_of(bounds: ShareBounds) -> dict[str, Any]:
        compute = bounds.compute_limit
        return {
            "qos": bounds.qos,
            "memory_limit_mib": bounds.memory_mib and max(1, round(bounds.memory_mib * part)),
            "compute_limit_percent": compute and round(compute * part * whole.compute_percent / 100, 3),
        }

    initial = use.initial_bounds and ClaimLimits(**limits_of(use.initial_bounds))
    return share.model_copy(update=limits_of(use.bounds) | {"resized_from": initial})


def _extent(device: str, memory_mib: int, profiles: Sequence[MigProfile]) -> dict[str, Any]:
    """All of the GPU, or of the partition that `device` names."""
    profile_id, start = slot_in_name(device) or (None, 0)
    for profile in (each for each in profiles if each.id == profile_id):
        where = {"profile": profile.name, "start": start, "slices": profile.slices}
        amounts = {"memory_mib": profile.memory_mib, "compute_percent": profile.compute_percent}
        return {"device": device, "mode": "MIG", **where, **amounts}
    return {"device": device, "mode": "Whole", "memory_mib": memory_mib, "compute_percent": 100}


def _part_of_instance(instance: Mapping[str, Any], compute_slices: int, siblings: int) -> dict[str, Any]:
    """Compute instances have their GPU instance's memory in common, so each is put down for an equal part."""
    part = compute_slices / int(instance["profile"].partition("g")[0])
    return {
        "profile": f"{compute_slices}c.{instance['profile']}",
        "memory_mib": instance["memory_mib"] // siblings,
        "compute_percent": round(instance["compute_percent"] * part, 3),
    }


def _share_of(whole: Tenancy, memory_mib: int, percent: float, shares: int = 1) -> Tenancy:
    """A share that names no memory books the reserve too, and does not get it."""
    changes = {
        "mode": "Share",
        "memory_mib": min(memory_mib, whole.memory_mib),
        "compute_percent": round(percent * whole.compute_percent / 100, 3),
        "shares": shares if shares > 1 else None,
    }
    return whole.model_copy(update=changes)


def allocated_tenancy(gpu: DeviceStatus, claim: ResourceClaim, results: Sequence[Result]) -> Tenancy:
    """For a claim that the node has not prepared. `results` all name one device of `gpu`."""
    device = results[0].device
    pods = sorted(each.name for each in claim.reserved_for if each.resource == "pods")
    fields = {"namespace": claim.namespace, "claim": claim.name, "claim_uid": claim.uid, "pods": pods}
    extent = _extent(device, gpu.usable_mib or 0, gpu.mig_profiles)
    whole = Tenancy.model_validate(fields | extent | {"prepared": False, "fault": gpu.faults and gpu.faults[0].message})
    if slot := ShareSlot.named(device):
        memory = (gpu.virtual.memory_mib or 0) // slot.of
        percent = (gpu.virtual.compute_percent or 100) // slot.of
        return _share_of(whole, memory, min(percent, 100))
    consumed = [each.consumed_capacity for each in results if each.consumed_capacity]
    memory = sum(math.ceil(each.get("memory", 0) / MIB) for each in consumed)
    percent = sum(each.get("compute", 0) for each in consumed)
    shares = sum(each.get("shares", 0) for each in consumed)
    is_oversold = not whole.profile and gpu.virtual.memory_mib != gpu.usable_mib
    published = whole.memory_mib if whole.profile else gpu.capacity.memory_mib or 0
    is_exclusive = memory >= published and not percent and not is_oversold
    return _share_of(whole, memory, percent, shares) if consumed and not is_exclusive else whole


def with_tenants(gpu: DeviceStatus, tenants: Sequence[Tenancy], *, mig_enabled: bool) -> DeviceStatus:
    """The status with these tenants, and with the mode and the amounts that follow from them."""
    allocations = GpuAllocations.of_tenants(gpu.uuid, tenants)
    booked = allocations.consumed
    free = allocations.available(gpu)
    modes = {"MIG" if each.profile else each.mode for each in tenants}
    changes = {
        "tenants": tuple(sorted(tenants, key=lambda each: (each.start or 0, each.namespace, each.claim, each.device))),
        "tenant_count": len(tenants),
        "mode": min(modes, default="MIG" if mig_enabled else "Idle"),
        "booked": amounts(booked.memory_mib, round(booked.compute, 2), gpu.capacity.tflops),
        "available": amounts(gpu.virtual.memory_mib and free.memory_mib, free.compute, gpu.capacity.tflops),
    }
    return gpu.model_copy(update=changes)


def amounts(memory_mib: int | None, percent: float, tflops_of_gpu: float | None) -> Amounts:
    tflops = tflops_of_gpu and round(tflops_of_gpu * percent / 100, 1)
    return Amounts(memory_mib=memory_mib, compute_percent=percent, tflops=tflops)
