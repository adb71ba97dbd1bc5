"""Choosing a node, and for each of its modes a claim that fits now and disturbs nobody."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from dra_driver.model.api.device import HEALTHY, MODE_NOUNS, DeviceStatus
from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.common.names import GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.quantity import MIB
from dra_driver.model.kube.request import ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.capacity import memory_mib_for, most
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.selftest.outcome import FailedError, SkippedError

_SHARE_MIB = 2048  # room for a context on any GPU
_CLASSES = {"Whole": GPU_CLASS, "Share": SHARE_CLASS, "MIG": MIG_CLASS}
_MULTI_USER_MPS = 570


@dataclass(frozen=True)
class PlannedClaim:
    mode: str
    gpu: DeviceStatus
    request: ExactRequest
    memory_mib: int
    """What the claim books. 0 if the GPU's memory is unknown."""
    is_partition: bool
    is_limited: bool
    """The limiter must hold it to that memory."""


def ranked_nodes(gpus: Iterable[DeviceStatus]) -> list[str]:
    """First those on which most can be tried: by the modes of their idle GPUs, and then of all."""
    idle = defaultdict[str, set[str]](set)
    offered = defaultdict[str, set[str]](set)
    for gpu in gpus:
        offered[gpu.node_name].update(gpu.offers)
        idle[gpu.node_name].update(() if gpu.tenant_count else gpu.offers)
    return sorted(offered, key=lambda node: (-len(idle[node]), -len(offered[node]), node))


def plan_claim(
    mode: str, gpus: Sequence[DeviceStatus], snapshot: Snapshot, pools: Mapping[str, PoolSpec]
) -> PlannedClaim:
    """`gpus` and `snapshot` are one node's. Raises SkippedError, or FailedError where the driver is at fault."""
    noun = MODE_NOUNS[mode]
    offering = {gpu.name: gpu for gpu in gpus if mode in gpu.offers}
    withheld = [gpu.withheld[mode] for gpu in gpus if mode in gpu.withheld]
    if failed := [each.message for each in withheld if each.reason == "Limiter"]:
        raise FailedError(failed[0])
    if not offering:
        raise SkippedError(f"the node offers no {noun}" + (f": {withheld[0].message}" if withheld else ""))
    allocator = Allocator(snapshot)
    candidates = []
    devices = [(node, it) for node, it in allocator.all_matching(ExactRequest(_CLASSES[mode])) if it.gpu in offering]
    for node, device in devices:
        gpu = offering[device.gpu]
        request = _request_for(mode, device, snapshot.driver)
        if gpu.state == HEALTHY and allocator.fits_on(node, request, device) and not would_disturb(gpu):
            is_limited = mode == "Share" and "memory" in pools.get(gpu.pool or "", PoolSpec()).share.hard_limits
            # Where no claim is exclusive, one that names no amount books none, and sees all.
            memory_mib = memory_mib_for(device, request) or most(device, "memory") // MIB
            is_partition = device.attributes.get("type") == "mig"
            candidates.append(PlannedClaim(mode, gpu, request, memory_mib, is_partition, is_limited))
    if not devices:
        raise FailedError(f"the DeviceClass {_CLASSES[mode]} is missing, or selects none of the node's devices")
    if not candidates:
        raise SkippedError(f"the GPUs that offer {noun} are taken, tainted or unhealthy")
    return min(candidates, key=lambda it: (it.is_partition, it.gpu.tenant_count, it.memory_mib, it.gpu.index))


def _request_for(mode: str, device: Device, driver: str) -> ExactRequest:
    """Any device of that kind on that GPU, so that the scheduler places a partition as it always does."""
    attributes = f"device.attributes[{json.dumps(driver)}]"
    wanted = {name: device.attributes.get(name) for name in ("index", "type", "profile")}
    selectors = (f"{attributes}.{name} == {json.dumps(value)}" for name, value in wanted.items() if value is not None)
    capacity = (("memory", _SHARE_MIB * MIB),) if mode == "Share" and device.is_shared else ()
    return ExactRequest(_CLASSES[mode], (" && ".join(selectors),), capacity=capacity)


def would_disturb(gpu: DeviceStatus) -> bool:
    """Where a tenant may be using memory that it has not booked, or has the one MPS server that there can be."""
    is_oversold = gpu.exclusive is False or (gpu.virtual.memory_mib or 0) > (gpu.usable_mib or 0)
    can_burst = any((each.memory_limit_mib or 0) > each.memory_mib for each in gpu.tenants)
    major = gpu.host.driver_version.partition(".")[0]
    has_one_server = major.isdecimal() and int(major) < _MULTI_USER_MPS
    under_mps = any(each.strategy == "MPS" for each in gpu.tenants)
    return bool(gpu.tenants) and (is_oversold or can_burst or (has_one_server and under_mps))
