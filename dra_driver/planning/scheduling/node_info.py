"""One node as the scheduler sees it: its devices, what claims hold of them, and its pods."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from dra_driver.model.common.names import EXTENDED_RESOURCE
from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB, stored_quantity
from dra_driver.model.hardware.gpu import gpu_name_of
from dra_driver.model.kube.claim import EXTENDED, ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import Device, Identifiers, ResourceSlice
from dra_driver.planning.scheduling.capacity import with_usable_memory
from dra_driver.planning.scheduling.selectors import compiled

_KEPT_SELECTIONS = 32  # a pool can outlast any number of claims


class ConsumedDevice(NamedTuple):
    device: Device
    consumed: Mapping[str, int]
    """Empty if the claim has the device to itself."""


@dataclass(frozen=True)
class AllocatedState:
    """What claims hold of one node's devices."""

    exclusive: Set[Device] = frozenset()
    consumed: Mapping[Device, Counter[str]] = field(default_factory=dict)
    counters: Counter[tuple[str, str]] = field(default_factory=Counter)

    def plus(self, allocated: Iterable[ConsumedDevice]) -> "AllocatedState":
        exclusive = set(self.exclusive)
        consumed = dict(self.consumed)
        counters = self.counters.copy()
        for device, amounts in allocated:
            if device not in exclusive and device not in consumed:
                counters.update(device.counters)  # a shared device draws on them once
            if amounts:
                consumed[device] = Counter(consumed.get(device))
                consumed[device].update(amounts)
            else:
                exclusive.add(device)
        return AllocatedState(exclusive, consumed, counters)

    def left_of(self, device: Device, name: str) -> int:
        used = self.consumed[device][name] if device in self.consumed else 0
        return max(0, device.capacity[name].value - used) if name in device.capacity else 0


class ResourcePool:
    """The newest generation of a node's slices."""

    def __init__(self, driver: str, slices: Sequence[ResourceSlice]) -> None:
        self.driver = driver
        # While the node plugin replaces the pool of NVIDIA's, its own has the longer name.
        newest = max(((each.pool, each.generation) for each in slices), default=("", 0))
        self.name = newest[0]
        self._slices = [each for each in slices if (each.pool, each.generation) == newest]
        self.devices = {device.name: device for each in self._slices for device in each.devices}
        self._selected: dict[tuple[str, ...], list[Device]] = {}

    @cached_property
    def device_set(self) -> frozenset[Device]:
        """Equal on all nodes with the same GPUs and offers."""
        return frozenset(self.devices.values())

    @cached_property
    def gpus(self) -> frozenset[str]:
        return frozenset(device.gpu for device in self.devices.values())

    @cached_property
    def counters(self) -> dict[tuple[str, str], int]:
        return {key: total for each in self._slices for key, total in each.counters.items()}

    @cached_property
    def _identifiers(self) -> dict[Device, Identifiers]:
        return {device: own for it in self._slices for device, own in zip(it.devices, it.identifiers, strict=True)}

    def attributes(self, device: Device) -> dict[str, object]:
        """With its identifiers."""
        return {**device.attributes, **dict(self._identifiers[device])}

    def selected(self, selectors: tuple[str, ...]) -> list[Device]:
        """Raises UnreadableSelectorError."""
        found = self._selected.get(selectors) if selectors else list(self.devices.values())
        if found is None:
            last = compiled(selectors[-1])
            found = [it for it in self.selected(selectors[:-1]) if last.matches(self.driver, it, self._identifiers[it])]
            if len(self._selected) >= _KEPT_SELECTIONS:
                self._selected.clear()
            self._selected[selectors] = found
        return found


@dataclass(frozen=True, eq=False)
class NodeInfo:
    """It never changes. `without` and `assuming` give the node as it would be."""

    node: Object
    pool: ResourcePool
    pods: Mapping[str, Pod]
    """By UID."""
    claims: Sequence[ResourceClaim]
    assumed: tuple[ConsumedDevice, ...] = ()
    """What the scheduler is expected to allocate next."""

    @property
    def name(self) -> str:
        return str(self.node["metadata"]["name"])

    def without(self, uids: Set[str]) -> "NodeInfo":
        """Once those pods have gone, and the claims that only they use."""
        pods = {uid: pod for uid, pod in self.pods.items() if uid not in uids}
        return replace(self, pods=pods, claims=[claim for claim in self.claims if users_of(claim) - uids])

    def assuming(self, pod: Pod, allocated: Iterable[ConsumedDevice]) -> "NodeInfo":
        return replace(self, pods={**self.pods, pod.uid: pod}, assumed=(*self.assumed, *allocated))

    @cached_property
    def allocated(self) -> AllocatedState:
        """As to the scheduler, a claim on a device that is no longer offered holds nothing."""
        held = []
        for result in (result for claim in self.claims for result in claim.held(self.pool.driver)):
            device = self.pool.devices.get(result.device)
            if device and result.pool == self.pool.name:
                amounts = with_usable_memory(device, result.consumed_capacity or {}) if result.share_id else {}
                held.append(ConsumedDevice(device, amounts))
        return AllocatedState().plus([*held, *self.assumed])

    @cached_property
    def awaiting_allocation(self) -> list[Pod]:
        """Its pods that have a claim or an extended resource which none of its `claims` serves."""
        served = {(claim.name, each.uid) for claim in self.claims for each in claim.reserved_for}
        return [
            pod
            for pod in self.pods.values()
            if any((each.claim, pod.uid) not in served for each in pod.claims)
            or ((pod.gpus or pod.extended_sums) and EXTENDED not in pod.claim_names)
        ]

    @cached_property
    def free_cpu_milli(self) -> int:
        return round(1000 * self._allocatable("cpu")) - sum(pod.cpu_milli for pod in self.pods.values())

    @cached_property
    def free_memory_mib(self) -> int:
        return int(self._allocatable("memory") / MIB) - sum(pod.memory_mib for pod in self.pods.values())

    def has_resources_for(self, pods: Sequence[Pod]) -> bool:
        """Whether it has the CPU, the memory and the places for pods."""
        most_pods = self._allocatable("pods")
        return (
            sum(pod.cpu_milli for pod in pods) <= max(0, self.free_cpu_milli)
            and sum(pod.memory_mib for pod in pods) <= max(0, self.free_memory_mib)
            and (not (pods and most_pods) or len(pods) + len(self.pods) <= most_pods)
        )

    def serves(self, resources: Iterable[str]) -> bool:
        """Whether a device plugin has these extended resources here. The scheduler then makes no claim for them."""
        return all(map(self._allocatable, resources))

    def free(self, resource: str) -> float:
        """Of one that is neither CPU nor memory."""
        pods = self.pods.values()
        used = (it.gpus if resource == EXTENDED_RESOURCE else it.constraints.resources.get(resource, 0) for it in pods)
        return self._allocatable(resource) - sum(used)

    def _allocatable(self, resource: str) -> float:
        return float(stored_quantity(self.node.get("status", {}).get("allocatable", {}).get(resource, 0)))

    @cached_property
    def terminating(self) -> frozenset[str]:
        """These pods still hold their devices, but need not be evicted."""
        return frozenset(uid for uid, pod in self.pods.items() if pod.is_terminating)

    @cached_property
    def tenants(self) -> dict[str, frozenset[str]]:
        """For each GPU with an untainted device, the UIDs of the pods that stay, or of claims that have none."""
        found = {device.gpu: set[str]() for device in self.pool.devices.values() if not device.is_tainted}
        for claim in self.claims:
            for result in claim.held(self.pool.driver):
                found.get(gpu_name_of(result.device), set()).update(users_of(claim) - self.terminating)
        return {gpu: frozenset(uids) for gpu, uids in found.items()}

    @cached_property
    def tainted(self) -> frozenset[str]:
        """The GPUs with a taint on any device, for a fault or by a rule."""
        return frozenset(device.gpu for device in self.pool.devices.values() if device.is_tainted)

    @cached_property
    def untainted(self) -> frozenset[str]:
        return frozenset(self.tenants.keys() - self.tainted)


def users_of(claim: ResourceClaim) -> set[str]:
    """The UIDs of its pods, or else its own."""
    return {each.uid for each in claim.reserved_for} or {claim.uid}
