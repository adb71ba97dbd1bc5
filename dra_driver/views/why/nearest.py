"""The request that is most like one that does not fit, and does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from dra_driver.model.common.names import GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.quantity import GIB, MIB
from dra_driver.model.kube.request import ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.capacity import counted_as, memory_mib_for, most
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.selectors import compiled

_MOST_TRIED = 200


def nearest(
    request: ExactRequest, allocator: Allocator, node_for: Callable[[ExactRequest], str | None]
) -> tuple[ExactRequest, str] | None:
    """With its node. It keeps the selectors if it can. Then it gives as much as was asked, or else the most."""
    snapshot = allocator.snapshot
    wanted = _wanted_mib(request, allocator)
    compute = dict(request.capacity).get("compute", 0)
    ranks: dict[ExactRequest, tuple[float, ...]] = {}
    kept = tuple(each for each in request.selectors if not compiled(each).mentions("profile"))
    for selectors in dict.fromkeys((kept, ())):
        for node, device in ((each, it) for each in snapshot.nodes.values() for it in each.pool.selected(selectors)):
            for other in _requests_for(node, device, replace(request, selectors=selectors)):
                if other.device_class in snapshot.class_selectors and allocator.fits_on(node, other, device):
                    for count in range(1, min(request.count or 1, MAX_DEVICES_IN_CLAIM) + 1):
                        short = wanted * (request.count or 1) - count * memory_mib_for(device, other)
                        less = compute - dict(other.capacity).get("compute", compute)
                        # A request of another kind must give clearly more to be worth the change.
                        shortfall = max(0, short) + (other.mode != request.mode) * (short > 0) * wanted / 10
                        rank = (selectors != kept, shortfall, less, other.mode != request.mode, -short, -count)
                        ranks.setdefault(replace(other, count=count), (*rank, *_unlikeness(request, other)))
    for other in islice(sorted(ranks, key=ranks.__getitem__), _MOST_TRIED):
        if name := node_for(other):
            return other, name
    return None


def _unlikeness(request: ExactRequest, other: ExactRequest) -> tuple[int, int]:
    """Of their profiles: in compute slices, and then in extras such as +me."""
    slices = [int(each.profile[0]) if each.profile and each.profile[0].isdigit() else 0 for each in (request, other)]
    return abs(slices[0] - slices[1]), len(other.profile or "")


def _wanted_mib(request: ExactRequest, allocator: Allocator) -> int:
    """Of one device."""
    if request.memory_mib:
        return request.memory_mib
    if sizes := [memory_mib_for(device, request) for _, device in allocator.all_matching(request)]:
        return min(sizes)
    gigabytes = "".join(filter(str.isdigit, (request.profile or "").partition("g.")[2]))
    if gigabytes:
        return int(gigabytes) * 950  # a profile has a little less than its name says
    devices = (device for node in allocator.snapshot.nodes.values() for device in node.pool.devices.values())
    return max((memory_mib_for(device, request) for device in devices), default=0) if request.mode == "Whole" else 0


def _requests_for(node: NodeInfo, device: Device, request: ExactRequest) -> Iterator[ExactRequest]:
    """The plain ways of asking for the device, or for as much of it as is left."""
    plain = replace(request, capacity=())
    if profile := device.attributes.get("profile"):
        selector = f"device.attributes['{node.pool.driver}'].profile == '{profile}'"
        yield replace(plain, device_class=MIG_CLASS, selectors=(*request.selectors, selector))
    elif device.attributes.get("type") == "gpu":
        yield replace(plain, device_class=GPU_CLASS)
    elif not device.is_shared:
        yield replace(plain, device_class=SHARE_CLASS)
    is_for_shares = request.mode == "Share" or device in node.allocated.consumed
    if device.is_shared and "memory" in device.capacity and is_for_shares:
        asked = dict(request.capacity)
        free = (node.allocated.left_of(device, name) for name in ("memory", counted_as(device, "memory")))
        left = min(most(device, "memory"), *free)
        memory = min(asked.get("memory", left), left)
        amounts = {
            "memory": memory if memory == asked.get("memory") else memory // GIB * GIB or memory // MIB * MIB,
            "compute": min(asked.get("compute", 0), node.allocated.left_of(device, "compute"), 100),
        }
        if amounts["memory"] > 0:
            capacity = tuple((name, amount) for name, amount in amounts.items() if amount > 0)
            yield replace(request, device_class=SHARE_CLASS, capacity=capacity)
