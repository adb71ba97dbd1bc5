"""The request that is most like one that does not fit, and does."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice

from dra_driver.model.common.names import GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.quantity import GIB, MIB
from dra_driver.planning.gpu.layout import MAX_DEVICES_IN_CLAIM
from dra_driver.views.requests import Ask
from dra_driver.views.why.fitting import Fitter
from dra_driver.views.why.stock import Device

_MOST_TRIED = 200


def nearest(ask: Ask, fitter: Fitter, node_for: Callable[[Ask], str | None]) -> tuple[Ask, str] | None:
    """With its node. It keeps the selectors if it can. Then it gives as much as was asked, or else the most."""
    stock = fitter.stock
    wanted = _wanted_mib(ask, fitter)
    compute = dict(ask.capacity).get("compute", 0)
    ranks: dict[Ask, tuple[float, ...]] = {}
    kept = tuple(each for each in ask.selectors if not stock.selector(each).mentions("profile"))
    for selectors in dict.fromkeys((kept, ())):
        for device in stock.selected(selectors):
            for other in _asks_for(device, replace(ask, selectors=selectors), fitter):
                if other.device_class in stock.classes and fitter.has_room(other, device):
                    for count in range(1, min(ask.count or 1, MAX_DEVICES_IN_CLAIM) + 1):
                        short = wanted * (ask.count or 1) - count * device.memory_mib_for(other)
                        less = compute - dict(other.capacity).get("compute", compute)
                        # A request of another kind must give clearly more to be worth the change.
                        shortfall = max(0, short) + (other.mode != ask.mode) * (short > 0) * wanted / 10
                        rank = (selectors != kept, shortfall, less, other.mode != ask.mode, -short, -count)
                        ranks.setdefault(replace(other, count=count), (*rank, *_unlikeness(ask, other)))
    for other in islice(sorted(ranks, key=ranks.__getitem__), _MOST_TRIED):
        if node := node_for(other):
            return other, node
    return None


def _unlikeness(ask: Ask, other: Ask) -> tuple[int, int]:
    """Of their profiles: in compute slices, and then in extras such as +me."""
    slices = [int(each.profile[0]) if each.profile and each.profile[0].isdigit() else 0 for each in (ask, other)]
    return abs(slices[0] - slices[1]), len(other.profile or "")


def _wanted_mib(ask: Ask, fitter: Fitter) -> int:
    """Of one device."""
    if ask.memory_mib:
        return ask.memory_mib
    if sizes := [device.memory_mib_for(ask) for device in fitter.stock.matching(ask)]:
        return min(sizes)
    gigabytes = "".join(filter(str.isdigit, (ask.profile or "").partition("g.")[2]))
    if gigabytes:
        return int(gigabytes) * 950  # a profile has a little less than its name says
    return max((each.memory_mib_for(ask) for each in fitter.stock.devices), default=0) if ask.mode == "Whole" else 0


def _asks_for(device: Device, ask: Ask, fitter: Fitter) -> Iterator[Ask]:
    """The plain ways of asking for the device, or for as much of it as is left."""
    plain = replace(ask, capacity=())
    if profile := device.attribute("profile"):
        selector = f"device.attributes['{fitter.stock.driver}'].profile == '{profile}'"
        yield replace(plain, device_class=MIG_CLASS, selectors=(*ask.selectors, selector))
    elif device.attribute("type") == "gpu":
        yield replace(plain, device_class=GPU_CLASS)
    elif not device.is_shared:
        yield replace(plain, device_class=SHARE_CLASS)
    if (
        device.is_shared
        and "memory" in device.capacity
        and (ask.mode == "Share" or device.key in fitter.books.consumed)
    ):
        asked = dict(ask.capacity)
        books = fitter.books
        left = min(
            device.most("memory"), *(books.left_of(device, name) for name in ("memory", device.counting("memory")))
        )
        memory = min(asked.get("memory", left), left)
        amounts = {
            "memory": memory if memory == asked.get("memory") else memory // GIB * GIB or memory // MIB * MIB,
            "compute": min(asked.get("compute", 0), books.left_of(device, "compute"), 100),
        }
        if amounts["memory"] > 0:
            capacity = tuple((name, amount) for name, amount in amounts.items() if amount > 0)
            yield replace(ask, device_class=SHARE_CLASS, capacity=capacity)
