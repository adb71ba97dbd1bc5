"""The entries of a ResourceSlice, with the names, attributes and capacities of NVIDIA's driver."""

import re
from collections.abc import Sequence

from dra_driver.model.api.shares import USABLE_MEMORY, ShareSlot, Supply, supply_of
from dra_driver.model.common.names import DEFAULT_DRIVER
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.model.hardware.gpu import Gpu, Partition, Resources, Slot
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.resource_slice import PLACEHOLDER
from dra_driver.planning.gpu.layout import MAX_ATTRIBUTES_AND_CAPACITIES, Layout
from dra_driver.planning.slices.counters import CounterSet
from dra_driver.planning.slices.offers import Offer

ENGINE_CAPACITIES = ("multiprocessors", "copyEngines", "decoders", "encoders", "jpegEngines", "ofaEngines")
_LONGEST_ATTRIBUTE = 64
_BLANK = {"string": "", "int": -1, "version": "0.0.0", "bool": False}


def _semantic_version(text: str) -> str:
    """595.58.03 becomes 595.58.3."""
    numbers = [int(number) for number in re.findall(r"[0-9]+", text)]
    return ".".join(map(str, [*numbers, 0, 0, 0][:3]))


def _attributes(offer: Offer, own: dict[str, str | None], *, shareable: bool) -> Object:
    gpu = offer.gpu
    texts = own | {
        "pool": offer.policy.pool or "",
        "productName": gpu.product_name,
        "brand": gpu.brand,
        "architecture": gpu.architecture,
        "addressingMode": gpu.addressing_mode,
        "resource.kubernetes.io/pciBusID": gpu.pci_bus_id,
        "resource.kubernetes.io/pcieRoot": gpu.pcie_root,
    }
    numbers = {"index": gpu.index, "resource.kubernetes.io/numaNode": gpu.numa_node}
    versions = {
        "cudaComputeCapability": str(gpu.compute_capability),
        "driverVersion": gpu.driver_version,
        "cudaDriverVersion": str(gpu.cuda_version),
    }
    return {
        **{name: {"string": text[:_LONGEST_ATTRIBUTE]} for name, text in texts.items() if text is not None},
        **{name: {"int": number} for name, number in numbers.items() if number is not None},
        **{name: {"version": _semantic_version(text)} for name, text in versions.items()},
        "shareable": {"bool": shareable},
    }


def _of_all_of(gpu: Gpu) -> Object:
    """A partition cannot use NVLink, and has its encoders as a capacity."""
    group = gpu.index if gpu.nvlink_group is None else gpu.nvlink_group
    return {"nvlinkGroup": {"int": group}, "videoEncoder": {"bool": gpu.has_encoder}}


def _capacity(resources: Resources) -> dict[str, dict[str, str]]:
    engines = {name: {"value": str(count)} for name, count in zip(ENGINE_CAPACITIES, resources[1:], strict=True)}
    return {"memory": {"value": format_bytes(resources.memory_mib * MIB)}, **engines}


def _bookable(total: int, *, default: int, least: int, most: int, unit: int = 1) -> Object:
    # The API server refuses a step that leads nowhere.
    bounds = {"min": least, "max": most} | ({"step": 1} if least < total else {})
    policy = {
        "default": format_bytes(default * unit),
        "validRange": {k: format_bytes(n * unit) for k, n in bounds.items()},
    }
    return {"value": format_bytes(total * unit), "requestPolicy": policy}


def _shared(device: Object, supply: Supply, default_mib: int | None = None) -> Object:
    """Every capacity of such a device is used up, and wholly unless it has a default.

    A request that names no memory books `default_mib`, or else all of `memory`, which alone keeps others out.
    """
    capacity = {name: each | {"requestPolicy": {"default": "0"}} for name, each in device.get("capacity", {}).items()}
    if supply.physical_mib:
        default, least = (0, 0) if supply.memory_is_optional else (default_mib or supply.physical_mib, 1)
        most = supply.physical_mib
        capacity["memory"] = _bookable(supply.memory_mib, default=default, least=least, most=most, unit=MIB)
        counted = 0 if supply.is_all(default) else default
        capacity[USABLE_MEMORY] = _bookable(
            supply.virtual_mib, default=counted, least=0, most=supply.usable_mib, unit=MIB
        )
    capacity["compute"] = _bookable(supply.compute, default=0, least=0, most=100)
    capacity["shares"] = _bookable(supply.tenants, default=1, least=1, most=supply.tenants)
    return device | {"allowMultipleAllocations": True, "capacity": capacity}


def _taints(offer: Offer, slot: Slot | None) -> Object:
    """Of each kind the first, which keeps them within the four that 1.34 allows."""
    values: dict[str, str] = {}
    for condition in offer.conditions:
        if condition.affects(slot):
            values.setdefault(f"{DEFAULT_DRIVER}/{condition.kind}", condition.value)
    taints = [{"key": key, "effect": "NoSchedule"} | ({"value": v} if v else {}) for key, v in values.items()]
    return {"taints": taints} if taints else {}


def unpartitioned_devices(offer: Offer, counters: CounterSet | None) -> list[Object]:
    """The GPU itself and its slots, as far as they are offered."""
    slots = (_slot_device(offer, ShareSlot(number, offer.slots), counters) for number in range(offer.slots))
    devices = [*([_gpu_device(offer, counters)] if offer.whole or offer.shares else []), *slots]
    return [device | _taints(offer, None) for device in devices]


def _gpu_device(offer: Offer, counters: CounterSet | None) -> Object:
    gpu = offer.gpu
    share = offer.policy.spec.share
    # NVIDIA's manifests for consumable shares use the class for whole GPUs.
    kind = "gpu" if offer.whole or share.consumable_shares else "share"
    attributes = _attributes(offer, {"type": kind, "uuid": gpu.uuid}, shareable=offer.shares) | _of_all_of(gpu)
    device: Object = {"name": gpu.name, "attributes": attributes}
    if offer.on_demand:
        device["capacity"] = _capacity(gpu.mig_totals)
    elif gpu.memory_bytes is not None:
        device["capacity"] = {"memory": {"value": format_bytes(gpu.memory_bytes)}}
    if counters:
        device["consumesCounters"] = counters.consumption(counters.totals)
    if not offer.shares:
        return device
    supply = supply_of(gpu, share)
    one_slot = ShareSlot(0, share.slots).memory_mib(supply) if share.slots and kind == "share" else None
    return _shared(device, supply, one_slot)


def _slot_device(offer: Offer, slot: ShareSlot, counters: CounterSet | None) -> Object:
    gpu = offer.gpu
    supply = supply_of(offer.gpu, offer.policy.spec.share)
    amounts = {
        "memory": slot.published_mib(supply) * MIB,
        USABLE_MEMORY: slot.memory_mib(supply) * MIB,
        "compute": slot.compute(supply),
        "shares": 1,
    }
    device = {
        "name": slot.name(gpu),
        "attributes": _attributes(offer, {"type": "share", "uuid": gpu.uuid, "parentUUID": gpu.uuid}, shareable=True)
        | _of_all_of(gpu),
        "capacity": {name: {"value": format_bytes(amount)} for name, amount in amounts.items() if amount},
    }
    return device | ({"consumesCounters": counters.slot_consumption()} if counters else {})


def partition_device(offer: Offer, partition: Partition, *, shared: bool, blank_uuid: bool) -> Object:
    """`blank_uuid` keeps a selector on `uuid` from failing on a partition that does not exist yet."""
    gpu = partition.gpu
    compute = partition.compute
    uuid = compute.uuid if compute else "" if blank_uuid else None
    own = {"type": "mig", "uuid": uuid, "parentUUID": gpu.uuid, "profile": partition.profile_name}
    capacity = _capacity(partition.resources)
    if compute:
        capacity |= {f"memorySlice{unit}": {"value": "1"} for unit in partition.slot.units}
    device: Object = {
        "name": partition.name,
        "attributes": _attributes(offer, own, shareable=shared),
        "capacity": capacity,
    }
    device |= _taints(offer, partition.slot)
    if shared:  # the share class has it beside GPUs
        device["attributes"]["videoEncoder"] = {"bool": partition.resources.encoders > 0}
        return _shared(device, supply_of(partition, offer.policy.spec.share))
    return device


def placeholder_device(name: str, neighbours: Sequence[Object], counters: CounterSet | None) -> Object:
    """An entry that passes any capacity check. With `counters` it can never be allocated: it needs more than one has.

    It has every attribute of its neighbours, because a selector that reads a missing one fails the whole pod.
    """
    attributes = {
        attribute: {kind: _BLANK[kind] for kind in value}
        for device in neighbours
        for attribute, value in device["attributes"].items()
    }
    device: Object = {"name": name, "attributes": attributes | {"type": {"string": PLACEHOLDER}}}
    if counters:
        counter, total = next(iter(counters.totals.items()))
        device["consumesCounters"] = counters.consumption({counter: total + 1})
    capacities = {capacity for device in neighbours for capacity in device.get("capacity", ())}
    return device | ({"capacity": {name: {"value": "1Pi"} for name in sorted(capacities)}} if capacities else {})


def finished(device: Object, marks: Sequence[str], kubelet: Version | None, layout: Layout) -> Object:
    """With `marks` and kubelet's version, and without its memory slices if the API server would find that too much."""
    device = device | {"attributes": device["attributes"] | {mark: {"bool": True} for mark in marks}}
    if kubelet and device["attributes"]["type"]["string"] == "gpu":
        device["attributes"]["kubeletVersion"] = {"version": str(kubelet)}
    capacity = device.get("capacity", {})
    # A request for memory names both capacities, and never matches a device that lacks one.
    if "memory" in capacity and USABLE_MEMORY not in capacity and not layout.why_no_capacity:
        device["capacity"] = capacity | {USABLE_MEMORY: capacity["memory"]}
    if len(device["attributes"]) + len(device.get("capacity", ())) > MAX_ATTRIBUTES_AND_CAPACITIES:
        device["capacity"] = {k: v for k, v in device["capacity"].items() if not k.startswith("memorySlice")}
    return device
