"""Offers, laid out as the ResourceSlices that a cluster's scheduler handles well."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from dra_driver.model.gpu import Partition
from dra_driver.planning import layout as limits
from dra_driver.planning.counters import CounterSet, demand_of, full_counter_set, smallest_counter_set
from dra_driver.planning.devices import Device, partition_device, placeholder_device, whole_device
from dra_driver.planning.layout import Layout
from dra_driver.planning.offers import Offer

_LONGEST_NAME = 253


@dataclass(frozen=True)
class _Content:
    """Devices and counter sets that belong in one slice."""

    devices: tuple[Device, ...] = ()
    counter_sets: tuple[CounterSet, ...] = ()

    def __add__(self, other: "_Content") -> "_Content":
        return _Content(self.devices + other.devices, self.counter_sets + other.counter_sets)


def resource_slices(
    offers: Sequence[Offer], layout: Layout, *, driver: str, node: str, marks: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """A node with nothing to offer still gets one slice, empty, which shows that its driver runs."""
    offers = sorted(offers, key=lambda offer: offer.gpu.index)
    if not layout.has_counters:
        contents = _without_counters(offers)
    elif layout.counter_sets == "beside devices":
        contents = _counters_beside_devices(offers, layout)
    else:
        contents = _counters_in_own_slices(offers, layout)
    contents = contents or [_Content()]
    pool = {"name": pool_name(node, driver), "generation": 1, "resourceSliceCount": len(contents)}
    marked = {mark: {"bool": True} for mark in marks}
    slices = []
    for number, content in enumerate(contents):
        spec: dict[str, Any] = {"driver": driver, "nodeName": node, "pool": pool}
        if content.counter_sets:
            spec["sharedCounters"] = [counters.definition() for counters in content.counter_sets]
        if content.devices:
            spec["devices"] = [device | {"attributes": device["attributes"] | marked} for device in content.devices]
        # From 1.36 the scheduler tries slices in the order of their names.
        metadata = {"name": _fitted(node, f"-{driver}-{number:02}")}
        slices.append({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec})
    return slices


def pool_name(node: str, driver: str) -> str:
    """Not the node's bare name: 1.35 and 1.36 mix up the counters of two drivers whose pools have one name.

    Allocations refer to it, so it can never change.
    """
    return _fitted(node, f"/{driver}")


def _fitted(node: str, suffix: str) -> str:
    if len(node + suffix) > _LONGEST_NAME:
        node = node[:128].rstrip(".-") + "-" + hashlib.sha256(node.encode()).hexdigest()[:16]
    return node + suffix


def _existing(offers: Sequence[Offer]) -> list[Device]:
    return [partition_device(partition) for offer in offers for partition in offer.existing]


def _on_demand(offer: Offer, counters: CounterSet, offers: Sequence[Offer]) -> tuple[Device, ...]:
    blank_uuid = any(other.existing for other in offers)
    return tuple(
        partition_device(Partition(offer.gpu, slot), blank_uuid=blank_uuid)
        | {"consumesCounters": counters.consumption(demand_of(offer.gpu, slot))}
        for slot in offer.on_demand
    )


def _partitioning_order(offers: Sequence[Offer]) -> list[Offer]:
    """GPUs that can only be partitioned go first. The rest go last to first, to meet whole claims in the middle."""
    partitioned = [offer for offer in offers if offer.on_demand]
    return [offer for offer in partitioned if not offer.whole] + [o for o in reversed(partitioned) if o.whole]


def _pack(parts: Iterable[_Content], fits: Callable[[_Content], bool]) -> list[_Content]:
    packed: list[_Content] = []
    for part in parts:
        if packed and fits(packed[-1] + part):
            packed[-1] += part
        else:
            packed.append(part)
    return packed


def _even_chunks(devices: Sequence[Device], most: int) -> list[_Content]:
    count = -(-len(devices) // most)
    return [_Content(tuple(devices[i * len(devices) // count : (i + 1) * len(devices) // count])) for i in range(count)]


def _without_counters(offers: Sequence[Offer]) -> list[_Content]:
    """No count can run past the end of a pool's only slice; of several, each is longer than any claim."""
    wholes = [whole_device(offer.gpu, None) for offer in offers if offer.whole]
    return _even_chunks(wholes + _existing(offers), limits.MAX_DEVICES)


def _counters_in_own_slices(offers: Sequence[Offer], layout: Layout) -> list[_Content]:
    sets = {offer.gpu: full_counter_set(offer.gpu) for offer in offers if offer.on_demand}
    definitions = _pack(
        (_Content(counter_sets=(counters,)) for counters in sets.values()),
        lambda content: len(content.counter_sets) <= limits.MAX_COUNTER_SETS_IN_SLICE,
    )
    unpartitionable_first = sorted(offers, key=lambda offer: offer.gpu in sets)
    wholes = [whole_device(offer.gpu, sets.get(offer.gpu)) for offer in unpartitionable_first if offer.whole]
    groups = [_on_demand(offer, sets[offer.gpu], offers) for offer in _partitioning_order(offers)]
    most = limits.MAX_DEVICES_WITH_COUNTERS
    if layout.slices_tried_in_order:
        partitions = [chunk for group in groups for chunk in _even_chunks(group, most)]
    else:
        # Only the order within a slice is followed, so keep each profile's slots on all GPUs together.
        by_profile: dict[str, list[Device]] = {}
        for device in (device for group in groups for device in group):
            by_profile.setdefault(device["attributes"]["profile"]["string"], []).append(device)
        chunks = [chunk for devices in by_profile.values() for chunk in _even_chunks(devices, most)]
        partitions = _pack(chunks, lambda content: len(content.devices) <= most)
    return definitions + _even_chunks(wholes + _existing(offers), most) + partitions


def _counters_beside_devices(offers: Sequence[Offer], layout: Layout) -> list[_Content]:
    """Slices are tried in no fixed order, so as many GPUs as possible share one."""
    counted = []
    for offer in _partitioning_order(offers):
        counters = smallest_counter_set(offer.gpu)
        whole = (whole_device(offer.gpu, counters),) if offer.whole else ()
        counted.append(_Content(whole + _on_demand(offer, counters, offers), (counters,)))
    wholes = [whole_device(offer.gpu, None) for offer in offers if offer.whole and not offer.on_demand]
    uncounted = _even_chunks(wholes + _existing(offers), limits.MAX_DEVICES - limits.MAX_DEVICES_IN_CLAIM)

    def fits(content: _Content) -> bool:
        counters = sum(len(each.totals) for each in content.counter_sets)
        return counters <= limits.MAX_COUNTERS_IN_SLICE and len(content.devices) <= limits.MAX_DEVICES

    # The counted GPUs are packed first, so that other devices never part those that fit together.
    contents = [_wholes_first(content) for content in _pack(_pack(counted, fits) + uncounted, fits)]
    if not layout.checks_nth_entry:
        return contents
    return [_led_by_placeholders(content, number) for number, content in enumerate(contents)]


def _wholes_first(content: _Content) -> _Content:
    def rank(device: Device) -> tuple[bool, bool, int]:
        whole = device["attributes"]["type"]["string"] == "gpu"
        return not whole, "consumesCounters" in device, device["attributes"]["index"]["int"] if whole else 0

    return _Content(tuple(sorted(content.devices, key=rank)), content.counter_sets)


def _led_by_placeholders(content: _Content, number: int) -> _Content:
    """See `Layout.checks_nth_entry`. A slice with no room for all of them is longer than any claim as it is."""
    sets = content.counter_sets or (CounterSet(f"placeholders-{number}", {"none": 0}),)
    count = min(limits.MAX_DEVICES_IN_CLAIM, limits.MAX_DEVICES - len(content.devices))
    lead = (placeholder_device(f"placeholder-{number}-{i}", content.devices, sets[0]) for i in range(count))
    return _Content((*lead, *content.devices), sets)
