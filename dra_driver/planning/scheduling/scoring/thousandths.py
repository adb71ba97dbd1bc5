"""Devices and requests as thousandths of a GPU. They only rank nodes: the allocator says what fits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from functools import lru_cache
from math import ceil
from typing import NamedTuple
from weakref import WeakKeyDictionary

from dra_driver.model.api.shares import CAPACITIES, ShareSlot
from dra_driver.model.hardware.gpu import names_a_partition
from dra_driver.model.kube.request import DeviceRequest, ExactRequest
from dra_driver.model.kube.resource_slice import Device
from dra_driver.planning.scheduling.capacity import consumption, most
from dra_driver.planning.scheduling.node_info import NodeInfo
from dra_driver.planning.scheduling.scoring.resources import WHOLE
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError, compiled
from dra_driver.planning.scheduling.snapshot import Snapshot


class GpuType(NamedTuple):
    """GPUs on which a request is the same part of a GPU."""

    pool: str
    model: str


class GpuAvailable(NamedTuple):
    name: str
    free: int
    devices: Set[Device]
    """Those that it can still give. A GPU has shares or partitions, never both."""


class RequestSize(NamedTuple):
    gpus: int
    gpu_milli: int
    """Of each."""
    devices: Set[Device]
    """Those that could meet one of the requests."""


class _OfferedGpu(NamedTuple):
    name: str
    type: GpuType
    sizes: Mapping[Device, int]
    devices: Set[Device]
    partitions: Set[Device]
    others: Set[Device]


@lru_cache(maxsize=256)
def _offered(devices: frozenset[Device]) -> list[_OfferedGpu]:
    """A GPU with a taint on any of its devices is left out."""
    by_gpu = defaultdict(set)
    for device in devices:
        by_gpu[device.gpu].add(device)
    gpus = []
    for name, own in by_gpu.items():
        if not any(device.is_tainted for device in own):
            attributes = next(iter(own)).attributes
            gpu_type = GpuType(str(attributes.get("pool", "")), str(attributes.get("productName")))
            partitions = {device for device in own if names_a_partition(device.name)}
            gpus.append(_OfferedGpu(name, gpu_type, _sizes(own, partitions), own, partitions, own - partitions))
    return gpus


def _sizes(devices: Set[Device], partitions: Set[Device]) -> dict[Device, int]:
    """A partition goes by its memory. Those without counters overlap nothing, and nor do those of one profile."""
    memory = Counter[object]()
    for device in partitions:
        memory[device.attributes.get("profile") if device.counters else None] += most(device, "memory")
    total = memory.pop(None, 0) + max(memory.values(), default=0)
    sizes = {device: WHOLE * most(device, "memory") // (total or 1) for device in partitions}
    for device in devices - partitions:
        slot = ShareSlot.named(device.name)
        sizes[device] = WHOLE // slot.of if slot else WHOLE
    return sizes


def _part(device: Device, size: int, consumed: Mapping[str, int] | None) -> int:
    """Of a shared device, by whichever capacity is scarcest: memory, compute or places for tenants."""
    if not consumed:
        return size
    totals = ((name, device.capacity[name].value) for name in CAPACITIES if name in device.capacity)
    return max((-(-size * consumed.get(name, 0) // total) for name, total in totals if total), default=size)


_AVAILABLE = WeakKeyDictionary[NodeInfo, Mapping[GpuType, Sequence[GpuAvailable]]]()


def available_gpus(node: NodeInfo) -> Mapping[GpuType, Sequence[GpuAvailable]]:
    if node not in _AVAILABLE:
        _AVAILABLE[node] = _available_gpus(node)
    return _AVAILABLE[node]


def _available_gpus(node: NodeInfo) -> dict[GpuType, list[GpuAvailable]]:
    in_use = defaultdict(list)
    for device in (*node.allocated.exclusive, *node.allocated.consumed):
        in_use[device.gpu].append(device)
    found = defaultdict(list)
    for gpu in _offered(node.pool.device_set):
        if not (held := in_use.get(gpu.name)):
            found[gpu.type].append(GpuAvailable(gpu.name, WHOLE, gpu.devices))
            continue
        used = sum(_part(device, gpu.sizes[device], node.allocated.consumed.get(device)) for device in held)
        devices = gpu.partitions if held[0] in gpu.partitions else gpu.others
        found[gpu.type].append(GpuAvailable(gpu.name, max(0, WHOLE - used), devices))
    return found


class RequestSizes:
    """Of the requests in one snapshot. Selectors that name a single GPU are left to the allocator."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._known: dict[tuple[GpuType, ExactRequest], RequestSize | None] = {}
        self.types = defaultdict[GpuType, dict[Device, int]](dict)
        """With the size of each device."""
        for devices in {node.pool.device_set for node in snapshot.nodes.values()}:
            for gpu in _offered(devices):
                self.types[gpu.type].update(gpu.sizes)

    def of(self, gpu_type: GpuType, requests: Iterable[DeviceRequest]) -> RequestSize | None:
        """None if such GPUs cannot meet them. Requests of several sizes all count as the largest."""
        total = RequestSize(0, 0, frozenset())
        for request in requests:
            for each in request.alternatives:
                if (gpu_type, each) not in self._known:
                    self._known[gpu_type, each] = self._of_alternative(gpu_type, each)
                if size := self._known[gpu_type, each]:
                    milli = max(total.gpu_milli, size.gpu_milli)
                    total = RequestSize(total.gpus + size.gpus, milli, total.devices | size.devices)
                    break
            else:
                return None
        return total

    def _of_alternative(self, gpu_type: GpuType, request: ExactRequest) -> RequestSize | None:
        sizes = self.types[gpu_type]
        parts = {}
        for device in self._matching(list(sizes), request):
            consumed = consumption(device, request)
            if consumed is not None:
                parts[device] = max(1, _part(device, sizes[device], consumed))
        if not parts:
            return None
        smallest = min(parts, key=lambda device: (parts[device], -sizes[device]))
        count = request.count or 1
        if sizes[smallest] == WHOLE:
            return RequestSize(count, parts[smallest], frozenset(parts))
        total = count * parts[smallest]  # one GPU can give several partitions or slots
        return RequestSize(ceil(total / WHOLE), min(total, WHOLE), frozenset(parts))

    def _matching(self, devices: Sequence[Device], request: ExactRequest) -> Sequence[Device]:
        snapshot = self._snapshot
        try:
            selectors = [*map(compiled, (*snapshot.class_selectors[request.device_class], *request.selectors))]
        except (KeyError, UnreadableSelectorError):
            return []
        general = [each for each in selectors if not each.reads_identifiers]
        return [device for device in devices if all(each.matches(snapshot.driver, device) for each in general)]
