"""Steering MIG partitions within a node: each profile's positions are listed by how little they would block now."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of, slot_in_name

_ALL = -1


class Position(NamedTuple):
    gpu: str
    units: int
    """Its memory slices, as bits."""


def least_blocking_first(
    positions: Sequence[Position], taken: Mapping[str, int], offered: Mapping[str, tuple[int, ...]]
) -> list[Position]:
    """`positions` are of one profile. By GPU, `taken` has the memory slices in use, and `offered` all positions.

    A GPU's free positions stay together, since a burst of claims is allocated in this one order.
    """
    free = defaultdict(list)
    blocked = []
    for each in positions:
        used = taken.get(each.gpu, 0)
        if used & each.units:
            blocked.append(each)
        else:
            free[each.gpu].append((_room(offered[each.gpu], used) - _room(offered[each.gpu], used | each.units), each))
    by_gpu = sorted((sorted(each, key=lambda it: it[0]) for each in free.values()), key=lambda each: each[0][0])
    return [position for each in by_gpu for _, position in each] + blocked


@lru_cache(maxsize=4096)
def _room(offered: tuple[int, ...], taken: int) -> int:
    return sum(units.bit_count() for units in offered if not units & taken)


def with_partitions_in_order(slices: Sequence[Object], gpus: Sequence[DeviceStatus]) -> Sequence[Object]:
    """Only those GPUs' partitions change places, and each only with others of its profile in its slice."""
    if not gpus:
        return slices
    found = [list(_positions(each["spec"].get("devices", ()), gpus)) for each in slices]
    on_gpu = defaultdict(list)
    for _, _, position in (each for in_slice in found for each in in_slice):
        on_gpu[position.gpu].append(position.units)
    offered = {name: tuple(sorted(units)) for name, units in on_gpu.items()}
    held = {Position(gpu.name, _units(it.start, it.slices)) for gpu in gpus for it in gpu.tenants}
    taken = defaultdict[str, int](int)
    for each in held:
        taken[each.gpu] |= each.units
    ordered = []
    for resource_slice, in_slice in zip(slices, found, strict=True):
        before = resource_slice["spec"].get("devices", ())
        devices = list(before)
        by_profile = defaultdict[str, dict[Position, int]](dict)
        for place, profile, position in in_slice:
            by_profile[profile][position] = place
        for places in by_profile.values():
            ranked = least_blocking_first(list(places), taken, offered)
            # A share joins a partition that exists before it makes another.
            ranked.sort(key=lambda it: not (it in held and "allowMultipleAllocations" in before[places[it]]))
            for place, position in zip(places.values(), ranked, strict=True):
                devices[place] = before[places[position]]
        spec = resource_slice["spec"] | {"devices": devices}
        ordered.append(resource_slice | {"spec": spec} if in_slice else resource_slice)
    return ordered


def _positions(devices: Sequence[Object], gpus: Sequence[DeviceStatus]) -> Iterator[tuple[int, str, Position]]:
    """The place and the profile of each partition that is made on demand."""
    profiles = {(gpu.name, each.id): each for gpu in gpus for each in gpu.mig_profiles}
    for place, device in enumerate(devices):
        gpu = gpu_name_of(device["name"])
        slot = slot_in_name(device["name"])
        if slot and "consumesCounters" in device and (gpu, slot[0]) in profiles:
            profile = profiles[gpu, slot[0]]
            yield place, profile.name, Position(gpu, _units(slot[1], profile.slices))


def _units(start: int | None, size: int | None) -> int:
    """A tenant that has no partition blocks them all."""
    return ((1 << size) - 1) << (start or 0) if size else _ALL
