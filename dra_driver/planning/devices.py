"""The entries of a ResourceSlice, with the names, attributes and capacities of NVIDIA's driver."""

import re
from collections.abc import Sequence
from typing import Any

from dra_driver.model.gpu import Gpu, Partition, Resources
from dra_driver.model.quantity import MIB, format_bytes
from dra_driver.planning.counters import CounterSet

Device = dict[str, Any]

_ENGINE_CAPACITIES = ("multiprocessors", "copyEngines", "decoders", "encoders", "jpegEngines", "ofaEngines")
_LONGEST_ATTRIBUTE = 64
_BLANK = {"string": "", "int": -1, "version": "0.0.0"}


def _semantic_version(text: str) -> str:
    """595.58.03 becomes 595.58.3."""
    numbers = [int(number) for number in re.findall(r"[0-9]+", text)]
    return ".".join(map(str, [*numbers, 0, 0, 0][:3]))


def _attributes(gpu: Gpu, own: dict[str, str | None]) -> dict[str, dict[str, Any]]:
    texts = own | {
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
    }


def _capacity(resources: Resources) -> dict[str, dict[str, str]]:
    engines = {name: {"value": str(count)} for name, count in zip(_ENGINE_CAPACITIES, resources[1:], strict=True)}
    return {"memory": {"value": format_bytes(resources.memory_mib * MIB)}, **engines}


def whole_device(gpu: Gpu, counters: CounterSet | None) -> Device:
    device: Device = {"name": gpu.name, "attributes": _attributes(gpu, {"type": "gpu", "uuid": gpu.uuid})}
    if counters:
        device |= {"capacity": _capacity(gpu.mig_totals), "consumesCounters": counters.consumption(counters.totals)}
    elif gpu.memory_bytes is not None:
        device["capacity"] = {"memory": {"value": format_bytes(gpu.memory_bytes)}}
    return device


def partition_device(partition: Partition, *, blank_uuid: bool = False) -> Device:
    """`blank_uuid` keeps a selector on `uuid` from failing on a partition that does not exist yet."""
    gpu, compute = partition.gpu, partition.compute
    uuid = compute.uuid if compute else "" if blank_uuid else None
    own = {"type": "mig", "uuid": uuid, "parentUUID": gpu.uuid, "profile": partition.profile_name}
    capacity = _capacity(partition.resources)
    if compute:
        capacity |= {f"memorySlice{unit}": {"value": "1"} for unit in partition.slot.units}
    return {"name": partition.name, "attributes": _attributes(gpu, own), "capacity": capacity}


def placeholder_device(name: str, neighbours: Sequence[Device], counters: CounterSet) -> Device:
    """An entry that passes any capacity check and can never be allocated, since it needs more than a counter has.

    It has every attribute of its neighbours, because a selector that reads a missing one fails the whole pod.
    """
    attributes = {
        attribute: {kind: _BLANK[kind] for kind in value}
        for device in neighbours
        for attribute, value in device["attributes"].items()
    }
    capacities = {capacity for device in neighbours for capacity in device.get("capacity", ())}
    counter, total = next(iter(counters.totals.items()))
    device = {
        "name": name,
        "attributes": attributes | {"type": {"string": "placeholder"}},
        "consumesCounters": counters.consumption({counter: total + 1}),
    }
    return device | ({"capacity": {name: {"value": "1Pi"} for name in sorted(capacities)}} if capacities else {})
