"""What a request uses up of a device's capacities."""

from collections.abc import Mapping
from functools import lru_cache

from dra_driver.model.api.shares import USABLE_MEMORY
from dra_driver.model.common.quantity import MIB
from dra_driver.model.kube.request import ExactRequest
from dra_driver.model.kube.resource_slice import Device


def counted_as(device: Device, name: str) -> str:
    """The capacity that runs out first for a request that names this one."""
    return USABLE_MEMORY if name == "memory" and USABLE_MEMORY in device.capacity else name


def most(device: Device, name: str) -> int:
    """Of that capacity, for one request."""
    capacity = device.capacity.get(counted_as(device, name))
    return capacity.most if capacity else 0


def consumption(device: Device, request: ExactRequest) -> Mapping[str, int] | None:
    """Empty unless the device is shared. None if the request could never have it."""
    return _consumption(device, request.capacity)


@lru_cache(maxsize=4096)
def _consumption(device: Device, amounts: tuple[tuple[str, int], ...]) -> Mapping[str, int] | None:
    requested = dict(amounts)
    if "memory" in requested:
        # The webhook has yet to add it to a template's claims, and prepare holds a claim to it in any case.
        requested[counted_as(device, "memory")] = requested["memory"]
    if any(name not in device.capacity or amount > device.capacity[name].value for name, amount in requested.items()):
        return None
    consumed = {}
    for name, capacity in device.capacity.items() if device.is_shared else ():
        steps = max(0, -(-(requested.get(name, 0) - capacity.least) // capacity.step))
        consumed[name] = capacity.least + steps * capacity.step if name in requested else capacity.default
        if consumed[name] > capacity.most:
            return None
    return consumed


def memory_mib_for(device: Device, request: ExactRequest) -> int:
    largest = most(device, "memory")
    return min((consumption(device, request) or {}).get("memory", largest), largest) // MIB


def with_usable_memory(device: Device, consumed: Mapping[str, int]) -> Mapping[str, int]:
    """A share has its memory even if the scheduler did not count that as usable memory."""
    memory = min(consumed.get("memory", 0), most(device, "memory"))
    name = counted_as(device, "memory")
    return {**consumed, name: max(consumed.get(name, 0), memory)}
