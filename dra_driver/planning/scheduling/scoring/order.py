"""Steering within a node: the scheduler takes the first device that fits, so the order of a slice is the policy."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.pool import Packing
from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import gpu_name_of, names_a_partition
from dra_driver.planning.gpu.allocations import free_for_shares
from dra_driver.planning.scheduling.scoring.resources import WHOLE

Orders = Mapping[str, tuple[str, ...]]
"""The names of a node's GPUs, for each pool that has a placement."""


def next_order(before: Sequence[str], free: Mapping[str, int], placement: Packing) -> tuple[str, ...]:
    """A GPU that is full keeps its place, so claims for whole GPUs move nothing."""
    order = [*(name for name in before if name in free), *(name for name in free if name not in before)]
    open_ones = iter(sorted(filter(free.get, order), key=free.__getitem__, reverse=placement == "LowLoadFirst"))
    return tuple(next(open_ones) if free[name] else name for name in order)


def next_orders(before: Orders, gpus: Sequence[DeviceStatus], placements: Mapping[str, Packing]) -> Orders:
    """`placements` are by pool."""
    free = defaultdict[str, dict[str, int]](dict)
    for gpu in sorted(gpus, key=lambda gpu: (gpu.index if gpu.nvlink_group is None else gpu.nvlink_group, gpu.index)):
        if gpu.pool and gpu.pool in placements:
            free[gpu.pool][gpu.name] = int(WHOLE * free_for_shares(gpu))
    return {pool: next_order(before.get(pool, ()), each, placements[pool]) for pool, each in free.items()}


def in_order(resource_slice: Object, orders: Orders) -> Object:
    """No device leaves its slice, so a change is one write. Partitions keep their places."""
    devices = list(resource_slice["spec"].get("devices", ()))
    for order in orders.values():
        names = (each["name"] for each in devices)
        places = [
            place for place, name in enumerate(names) if gpu_name_of(name) in order and not names_a_partition(name)
        ]
        ranked = sorted((order.index(gpu_name_of(devices[place]["name"])), place, devices[place]) for place in places)
        for place, (_, _, device) in zip(places, ranked, strict=True):
            devices[place] = device
    return resource_slice | {"spec": resource_slice["spec"] | {"devices": devices}} if devices else resource_slice
