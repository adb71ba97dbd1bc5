"""Offers, laid out as the ResourceSlices that a cluster's scheduler handles well."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from dra_driver.model.api.pool import REPORT_ANNOTATION, NodeReport
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import Partition
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.resource_slice import PLACEHOLDER
from dra_driver.planning.gpu import layout as limits
from dra_driver.planning.gpu.layout import Layout
from dra_driver.planning.slices.counters import CounterSet, counter_set, demand_of
from dra_driver.planning.slices.devices import finished, partition_device, placeholder_device, unpartitioned_devices
from dra_driver.planning.slices.offers import Offer

_LONGEST_NAME = 253


@dataclass(frozen=True)
class _Content:
    """Devices and counter sets that belong in one slice."""

    devices: tuple[Object, ...] = ()
    counter_sets: tuple[CounterSet, ...] = ()

    def __add__(self, other: "_Content") -> "_Content":
        return _Content(self.devices + other.devices, self.counter_sets + other.counter_sets)


def resource_slices(
    offers: Sequence[Offer],
    layout: Layout,
    *,
    driver: str,
    node: str,
    marks: Sequence[str] = (),
    kubelet: Version | None = None,
    report: NodeReport | None = None,
    reorders_partitions: bool = False,
) -> list[Object]:
    """A node with nothing to offer still gets one slice, empty, which shows that its driver runs."""
    offers = sorted(offers, key=_linked_together)
    if not layout.has_counters:
        contents = _without_counters(offers, layout)
    elif layout.counter_sets == "beside devices":
        contents = _counters_beside_devices(offers, layout)
    else:
        contents = _counters_in_own_slices(offers, layout, reorders_partitions=reorders_partitions)
    if layout.checks_nth_entry:
        contents = [_with_placeholders(content, number, layout) for number, content in enumerate(contents)]
    contents = contents or [_Content()]
    pool = {"name": pool_name(node, driver), "generation": 1, "resourceSliceCount": len(contents)}
    slices = []
    for number, content in enumerate(contents):
        spec: Object = {"driver": driver, "nodeName": node, "pool": pool}
        if content.counter_sets:
            spec["sharedCounters"] = [counters.definition() for counters in content.counter_sets]
        if content.devices:
            spec["devices"] = [finished(device, marks, kubelet, layout) for device in content.devices]
        # From 1.36 the scheduler tries slices in the order of their names.
        size = "" if layout.slices_may_grow else f"-{len(content.devices)}"
        metadata: Object = {"name": fitted(node, f"-{driver}-{number:02}{size}")}
        if number == 0 and report and report.gpus:
            metadata["annotations"] = {REPORT_ANNOTATION: report.model_dump_json(by_alias=True, exclude_defaults=True)}
        slices.append({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec})
    return slices


def _linked_together(offer: Offer) -> tuple[int, int]:
    """A claim for several GPUs gets neighbours in a slice."""
    gpu = offer.gpu
    return gpu.index if gpu.nvlink_group is None else gpu.nvlink_group, gpu.index


def pool_name(node: str, driver: str) -> str:
    """Not the node's bare name: 1.35 and 1.36 mix up the counters of two drivers whose pools have one name.

    Allocations refer to it, so it can never change.
    """
    return fitted(node, f"/{driver}")


def pool_names(node: str, driver: str) -> tuple[str, str]:
    """Those that claims on this node can have: also the one from NVIDIA's driver."""
    return pool_name(node, driver), node


def fitted(node: str, suffix: str) -> str:
    if len(node + suffix) > _LONGEST_NAME:
        node = node[:128].rstrip(".-") + "-" + hashlib.sha256(node.encode()).hexdigest()[:16]
    return node + suffix


def _free_standing_partitions(offers: Sequence[Offer]) -> list[Object]:
    """Those that overlap nothing else on offer, and so need no counters."""
    blank_uuid = any(offer.existing for offer in offers)
    return [
        partition_device(offer, partition, shared=offer.shares_partitions, blank_uuid=blank_uuid)
        for offer in offers
        for partition in (*offer.existing, *(Partition(offer.gpu, slot) for slot in offer.fixed))
    ]


def _on_demand(offer: Offer, counters: CounterSet, offers: Sequence[Offer]) -> tuple[Object, ...]:
    blank_uuid = any(other.existing for other in offers)
    return tuple(
        partition_device(offer, Partition(offer.gpu, slot), shared=offer.shares_on_demand, blank_uuid=blank_uuid)
        | {"consumesCounters": counters.consumption(demand_of(offer.gpu, slot))}
        for slot in offer.on_demand
    )


def _uncounted(offers: Sequence[Offer]) -> list[Object]:
    gpus = (device for offer in offers if not offer.needs_counters for device in unpartitioned_devices(offer, None))
    return [*gpus, *_free_standing_partitions(offers)]


def _partitioning_order(offers: Sequence[Offer]) -> list[Offer]:
    """Compact takes GPUs that can only be partitioned first, and the rest from the last, away from other claims."""

    def rank(offer: Offer) -> tuple[bool, int]:
        placement = offer.policy.spec.mig.placement
        has_other_uses = bool(offer.whole or offer.shares or offer.slots)
        from_the_last = placement == "RightToLeft" or (placement == "Compact" and has_other_uses)
        return has_other_uses, -offer.gpu.index if from_the_last else offer.gpu.index

    return sorted((offer for offer in offers if offer.on_demand), key=rank)


def _pack(parts: Iterable[_Content], fits: Callable[[_Content], bool]) -> list[_Content]:
    packed: list[_Content] = []
    for part in parts:
        if packed and fits(packed[-1] + part):
            packed[-1] += part
        else:
            packed.append(part)
    return packed


def _even_chunks(devices: Sequence[Object], most: int) -> list[_Content]:
    count = -(-len(devices) // most)
    return [_Content(tuple(devices[i * len(devices) // count : (i + 1) * len(devices) // count])) for i in range(count)]


def _without_counters(offers: Sequence[Offer], layout: Layout) -> list[_Content]:
    room_for_placeholders = limits.MAX_DEVICES_IN_CLAIM if layout.checks_nth_entry else 0
    return _even_chunks(_uncounted(offers), layout.most_uncounted_devices - room_for_placeholders)


def _counters_in_own_slices(offers: Sequence[Offer], layout: Layout, *, reorders_partitions: bool) -> list[_Content]:
    sets = {offer.gpu: counter_set(offer, smallest=False) for offer in offers if offer.needs_counters}
    definitions = _pack(
        (_Content(counter_sets=(counters,)) for counters in sets.values()),
        lambda content: len(content.counter_sets) <= limits.MAX_COUNTER_SETS_IN_SLICE,
    )
    unpartitionable_first = sorted(offers, key=lambda offer: bool(offer.on_demand))
    gpus = [each for offer in unpartitionable_first for each in unpartitioned_devices(offer, sets.get(offer.gpu))]
    groups = [_on_demand(offer, sets[offer.gpu], offers) for offer in _partitioning_order(offers)]
    most = limits.MAX_DEVICES_WITH_COUNTERS
    if layout.slices_tried_in_order and not reorders_partitions:
        partitions = [chunk for group in groups for chunk in _even_chunks(group, most)]
    else:
        # Only the order within a slice counts, so keep each profile's slots on all GPUs together.
        by_profile: dict[str, list[Object]] = {}
        for device in (device for group in groups for device in group):
            by_profile.setdefault(device["attributes"]["profile"]["string"], []).append(device)
        chunks = [chunk for devices in by_profile.values() for chunk in _even_chunks(devices, most)]
        partitions = _pack(chunks, lambda content: len(content.devices) <= most)
    return definitions + _even_chunks(gpus + _free_standing_partitions(offers), most) + partitions


def _counters_beside_devices(offers: Sequence[Offer], layout: Layout) -> list[_Content]:
    """Slices are tried in no fixed order, so as many GPUs as possible share one."""
    counted = []
    for offer in (*_partitioning_order(offers), *(o for o in offers if o.needs_counters and not o.on_demand)):
        counters = counter_set(offer, smallest=True)
        devices = (*unpartitioned_devices(offer, counters), *_on_demand(offer, counters, offers))
        counted.append(_Content(devices, (counters,)))
    uncounted = _even_chunks(_uncounted(offers), limits.MAX_DEVICES - limits.MAX_DEVICES_IN_CLAIM)

    def fits(content: _Content) -> bool:
        uses = (use for device in content.devices for use in device.get("consumesCounters", ()))
        return (
            sum(len(each.totals) for each in content.counter_sets) <= limits.MAX_COUNTERS_IN_SLICE
            and sum(len(use["counters"]) for use in uses) <= limits.MAX_CONSUMED_COUNTERS_IN_SLICE
            and len(content.devices) + _fewest_placeholders(content, layout) <= limits.MAX_DEVICES
        )

    # The counted GPUs are packed first, so that other devices never part those that fit together.
    return [_partitions_last(content) for content in _pack(_pack(counted, fits) + uncounted, fits)]


def _fewest_placeholders(content: _Content, layout: Layout) -> int:
    """An entry that can be fully booked must be no request's n-th. One that is only small must not be the first."""
    if not layout.checks_nth_entry:
        return 0
    return limits.MAX_DEVICES_IN_CLAIM if any("allowMultipleAllocations" in each for each in content.devices) else 1


def _partitions_last(content: _Content) -> _Content:
    def rank(device: Object) -> tuple[bool, bool, list[int]]:
        attributes = device["attributes"]
        partition = attributes["type"]["string"] == "mig"
        place = [] if partition else [attributes[name]["int"] for name in ("nvlinkGroup", "index")]
        return partition, "consumesCounters" in device, place

    return _Content(tuple(sorted(content.devices, key=rank)), content.counter_sets)


def _with_placeholders(content: _Content, number: int, layout: Layout) -> _Content:
    """See `Layout.checks_nth_entry`. A slice with no room for all of them is longer than any claim as it is."""
    sets = content.counter_sets
    if layout.has_counters and not sets:
        sets = (CounterSet(f"placeholders-{number}", {"none": 0}),)
    count = min(limits.MAX_DEVICES_IN_CLAIM, limits.MAX_DEVICES - len(content.devices))
    first = placeholder_device("", content.devices, sets[0] if sets else None)
    placeholders = tuple(first | {"name": f"{PLACEHOLDER}-{number}-{i}"} for i in range(count))
    # The scheduler evaluates selectors on each entry until one fits, so they lead only where they must.
    devices = content.devices + placeholders if _are_alike(content.devices) else placeholders + content.devices
    return _Content(devices, sets)


def _are_alike(devices: Sequence[Object]) -> bool:
    """Whether each passes every capacity check that another does, whatever is allocated."""
    capacities = [each.get("capacity") for each in devices]
    return all("allowMultipleAllocations" not in each for each in devices) and all(
        it == capacities[0] for it in capacities
    )
