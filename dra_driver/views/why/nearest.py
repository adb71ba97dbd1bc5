"""The request that is most like one that does not fit, and does."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress, islice

from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.quantity import GIB, MIB
from dra_driver.model.kube.request import ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.capacity import counted_as, memory_mib_for, most
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.selectors import Selector, UnreadableSelectorError, compiled
from dra_driver.planning.translation.cel import Selectors

_MOST_TRIED = 200
_GENERAL_CLASSES = (GPU_CLASS, MIG_CLASS, SHARE_CLASS, EXTENDED_CLASS)
_OF_MODEL = ("pool", "productName", "architecture", "brand", "cudaComputeCapability")
_LOOSER = re.compile(r"\|\||(?<![.\[(])\?")  # the operators that bind less tightly than &&


def nearest(
    request: ExactRequest, allocator: Allocator, node_for: Callable[[ExactRequest], str | None]
) -> tuple[ExactRequest, str] | None:
    """With its node. It keeps the pool and the model, and the other selectors if it can.

    Then it gives as much as was asked, or else the most.
    """
    snapshot = allocator.snapshot
    wanted = _wanted_mib(request, allocator)
    compute = dict(request.capacity).get("compute", 0)
    ranks: dict[ExactRequest, tuple[float, ...]] = {}
    kept = _narrowed(request.selectors, lambda part: _is_of_model(part) or not part.mentions("profile"))
    # A pool's class, or an administrator's, may be all that keeps the request to its GPUs.
    is_general = request.device_class in _GENERAL_CLASSES or request.device_class not in snapshot.class_selectors
    of_class = () if is_general else snapshot.class_selectors[request.device_class]
    for selectors in dict.fromkeys((kept, _narrowed(kept, _is_of_model))):
        matches = ((each, it) for each in snapshot.nodes.values() for it in each.pool.selected((*of_class, *selectors)))
        for node, device in matches:
            for general in _requests_for(node, device, replace(request, selectors=selectors)):
                other = general if is_general else _on_class(general, request.device_class, snapshot.driver)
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


def _is_of_model(selector: Selector) -> bool:
    return any(map(selector.mentions, _OF_MODEL))


def _narrowed(selectors: tuple[str, ...], keeps: Callable[[Selector], bool]) -> tuple[str, ...]:
    """The parts of each that are kept. One that is more than parts with && between them is one part."""
    narrowed = []
    for expression in selectors:
        parts = expression.split("&&")
        try:
            are_kept = [keeps(compiled(part)) for part in parts] if not _LOOSER.search(expression) else None
        except UnreadableSelectorError:
            are_kept = None
        kept = list(compress(parts, are_kept)) if are_kept else [expression] * keeps(compiled(expression))
        narrowed += ["&&".join(kept).strip()] if kept else []
    return tuple(narrowed)


def _on_class(request: ExactRequest, device_class: str, driver: str) -> ExactRequest:
    """Such a class can have devices of every kind."""
    of_mode = Selectors(driver).of_mode(request.mode)
    selectors = (of_mode, *(each for each in request.selectors if each != of_mode))
    return replace(request, device_class=device_class, selectors=selectors)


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
