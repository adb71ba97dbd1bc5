"""A ResourceSlice, as far as the scheduler reads it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import stored_amount
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.taint import Taint

PLACEHOLDER = "placeholder"
"""Begins the name of an entry that no claim can get."""
IDENTIFIERS = ("uuid", "parentUUID", "resource.kubernetes.io/pciBusID")
"""The attributes of a device that differ from node to node."""

Identifiers = tuple[tuple[str, str], ...]


class VersionAttribute(NamedTuple):
    text: str

    def __str__(self) -> str:
        return self.text


class Capacity(NamedTuple):
    value: int
    default: int
    """What a request that does not name it uses up of a shared device."""
    least: int
    most: int
    step: int

    @classmethod
    def of(cls, capacity: Object) -> "Capacity":
        policy = capacity.get("requestPolicy", {})
        bounds = policy.get("validRange", {})
        value = capacity["value"]
        amounts = value, policy.get("default", value), bounds.get("min", 0), bounds.get("max", value)
        return cls._make(map(stored_amount, (*amounts, bounds.get("step", 1))))


@dataclass(frozen=True, slots=True, eq=False)
class Device:
    """Without its identifiers, so that all nodes with the same GPUs have one copy between them."""

    name: str
    gpu: str
    attributes: Mapping[str, object]
    capacity: Mapping[str, Capacity]
    counters: Mapping[tuple[str, str], int]
    """What it consumes, by counter set and name."""
    is_shared: bool
    taints: tuple[Taint, ...]

    @property
    def is_tainted(self) -> bool:
        return any(taint.is_blocking for taint in self.taints)


class ResourceSlice(NamedTuple):
    driver: str
    node: str
    pool: str
    generation: int
    devices: tuple[Device, ...]
    """Without placeholders."""
    identifiers: tuple[Identifiers, ...]
    """Those of each device."""
    counters: Mapping[tuple[str, str], int]

    @classmethod
    def of(cls, resource_slice: Object) -> "ResourceSlice":
        spec = resource_slice["spec"]
        parsed = [parse_device(it) for it in spec.get("devices") or () if not it["name"].startswith(PLACEHOLDER)]
        distinct = {identifiers: identifiers for _, identifiers in parsed}
        return cls(
            spec["driver"],
            spec.get("nodeName", ""),
            spec["pool"]["name"],
            spec["pool"]["generation"],
            tuple(device for device, _ in parsed),
            tuple(distinct[identifiers] for _, identifiers in parsed),
            _shared_counters(json.dumps(spec.get("sharedCounters", ()))),
        )


def parse_device(device: Object) -> tuple[Device, Identifiers]:
    attributes = dict(device.get("attributes", {}))
    names = [name for name in IDENTIFIERS if "string" in attributes.get(name, ())]
    identifiers = tuple((name, attributes.pop(name)["string"]) for name in names)
    # The taints come apart, or each fault would add whole copies of its GPU's devices to the cache.
    fields = {name: value for name, value in device.items() if name != "taints"}
    untainted = _shared_device(json.dumps(fields | {"attributes": attributes}))
    taints = tuple(map(Taint.of, device.get("taints", ())))
    return tainted_device(untainted, taints) if taints else untainted, identifiers


@lru_cache(maxsize=1024)
def tainted_device(device: Device, added: tuple[Taint, ...]) -> Device:
    """Cached, so that nodes still share it."""
    return replace(device, taints=device.taints + added)


@lru_cache(maxsize=4096)
def _shared_device(text: str) -> Device:
    device = json.loads(text)
    return Device(
        name=device["name"],
        gpu=gpu_name_of(device["name"]),
        attributes={name: _value(each) for name, each in device["attributes"].items()},
        capacity={name: Capacity.of(each) for name, each in device.get("capacity", {}).items()},
        counters=_counters(device.get("consumesCounters", ()), "counterSet"),
        is_shared=bool(device.get("allowMultipleAllocations")),
        taints=(),
    )


@lru_cache(maxsize=256)
def _shared_counters(text: str) -> Mapping[tuple[str, str], int]:
    return _counters(json.loads(text), "name")


def _counters(sets: list[Object], name_field: str) -> dict[tuple[str, str], int]:
    return {
        (each[name_field], name): stored_amount(counter["value"])
        for each in sets
        for name, counter in each["counters"].items()
    }


def _value(attribute: Object) -> object:
    value = VersionAttribute(attribute["version"]) if "version" in attribute else next(iter(attribute.values()))
    return tuple(value) if isinstance(value, list) else value
