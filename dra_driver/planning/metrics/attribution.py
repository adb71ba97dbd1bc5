"""Attributing NVML's figures for a GPU to its tenants. What cannot be told is unknown, and never 0."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from dra_driver.model.api.device import Tenancy
from dra_driver.model.api.usage import GpuUsage, Process, Reading, Sample, TenantUsage
from dra_driver.model.common.quantity import MIB
from dra_driver.model.hardware.gpu import GpuInstance
from dra_driver.model.state.record import PreparedDevice
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.cdi import cdi_name

_Number = TypeVar("_Number", int, float)
_MOST_BYTES = 1 << 42


class DeviceTenant(NamedTuple):
    """A tenancy, with what tells its processes from others'."""

    tenancy: Tenancy
    use: PreparedDevice
    instance: GpuInstance | None
    share: str
    """The limiter's name for it. A claim's slots of one GPU are one share, with one ledger."""
    pods: Mapping[str, str]
    """The UIDs of those of its pods that are known, by name."""

    @property
    def instance_id(self) -> int | None:
        return self.instance.id if self.instance else None

    @property
    def stands_for_its_share(self) -> bool:
        """Of a claim's several slots, the first does."""
        return self.share == cdi_name(self.tenancy.claim_uid, self.use.label)

    @property
    def limit_mib(self) -> int:
        """The highest that it has had, since a lower one takes nothing away. 0 if its memory is not limited."""
        return (self.use.highest_limit_mib or self.use.bounds.memory_mib or 0) if self.use.bounds else 0


class ProcessMemory(NamedTuple):
    shares: frozenset[str]
    """The names of those that the process has on its device."""
    bytes: int
    pod_uid: str = ""


@dataclass(frozen=True)
class GpuTenants:
    gpu: str
    tenants: Sequence[DeviceTenant]

    @cached_property
    def limited(self) -> dict[str, DeviceTenant]:
        """The shares that have a memory limit, by name."""
        return {each.share: each for each in self.tenants if each.limit_mib and each.stands_for_its_share}

    @property
    def limited_devices(self) -> set[str]:
        """The UUIDs of the GPU, or of its MIG devices, that those shares are of."""
        instances = {each.instance for each in self.limited.values()}
        return {uuid for it in instances for uuid in ([each.uuid for each in it.computes] if it else [self.gpu])}

    @cached_property
    def _by_pod(self) -> dict[tuple[str | None, int | None], list[DeviceTenant]]:
        by_pod = defaultdict[tuple[str | None, int | None], list[DeviceTenant]](list)
        for tenant in (each for each in self.tenants if each.instance or not each.use.ref.slot):
            for uid in tenant.pods.values():
                by_pod[uid, tenant.instance_id].append(tenant)
        return by_pod

    def candidates(self, process: Process) -> Sequence[DeviceTenant]:
        """Those that it may belong to: all that its pod has on its device."""
        return self._by_pod.get((process.pod_uid, process.instance_id), ())

    def memory_of(self, processes: Iterable[Process], mounted: Callable[[int], Set[str]]) -> list[ProcessMemory]:
        """Of the processes that surely have a limit, so each sum of these is the least that a share holds.

        `mounted` gives the shares of a process's container. It can lie, so it only chooses among its pod's.
        """
        found = []
        for process in processes:
            names = frozenset(each.share for each in self.candidates(process))
            if names and names <= self.limited.keys() and process.memory_bytes:
                own = names.intersection(mounted(process.pid)) if len(names) > 1 else names
                found.append(ProcessMemory(own or names, process.memory_bytes, process.pod_uid or ""))
        return found


def tenants_of(view: GpuView, tenancies: Sequence[Tenancy], pod_uids: Mapping[tuple[str, str], str]) -> GpuTenants:
    """`pod_uids` are by namespace and name."""
    tenants = []
    for each in tenancies:
        prepared = view.record.claims[each.claim_uid]
        use = min((use for use in prepared.uses if use.device == each.device), key=lambda use: use.label)
        instance = view.state.instance_at(use.ref.slot)
        pods = {pod: pod_uids[each.namespace, pod] for pod in each.pods if (each.namespace, pod) in pod_uids}
        tenants.append(DeviceTenant(each, use, instance, cdi_name(each.claim_uid, prepared.account_of(use)), pods))
    return GpuTenants(view.gpu.uuid, tenants)


def attribute(gpu: GpuTenants, sample: Sample, ledgers: Mapping[str, int]) -> GpuUsage:
    """`ledgers` are bytes, by the key of each tenancy that has one."""
    known_pods = {uid for tenant in gpu.tenants for uid in tenant.pods.values()}
    usage = {}
    for tenant in gpu.tenants:
        key = tenant.tenancy.key
        here = [each for each in sample.processes or () if each.instance_id == tenant.instance_id]
        # A process of no known pod could be anyone's.
        is_clear = sample.processes is not None and all(each.pod_uid in known_pods for each in here)
        tells_compute = sample.compute_percent is not None and not tenant.use.daemon
        pods = {}
        for pod in tenant.tenancy.pods:
            own = [each for each in here if each.pod_uid and each.pod_uid == tenant.pods.get(pod)]
            is_known = len(gpu.candidates(own[0])) == 1 if own else is_clear
            pods[pod] = _of_processes(own, tells_compute) if is_known else Reading()
        if tenant.use.is_share:
            total = _total(pods.values()) if pods else _of_processes((), tells_compute) if is_clear else Reading()
            # The ledger is the tenant's own account, so it counts only where NVML shows nothing.
            if not total.memory_mib and key in ledgers:
                total = total.model_copy(update={"memory_mib": _mib(ledgers[key])})
        else:
            total = _of_device(tenant, sample)
        usage[key] = TenantUsage(**dict(total), pods=pods if len(pods) > 1 else {})
    return GpuUsage(memory_mib=_mib(sample.memory_bytes), compute_percent=sample.compute_percent, tenants=usage)


def _mib(amount: int | None) -> int | None:
    """A tenant can write any number into its ledger."""
    return None if amount is None or amount > _MOST_BYTES else math.ceil(amount / MIB)


def _of_device(tenant: DeviceTenant, sample: Sample) -> Reading:
    if not tenant.use.ref.slot:
        return Reading(memory_mib=_mib(sample.memory_bytes), compute_percent=sample.compute_percent)
    instance = tenant.instance
    # Compute instances have their memory in common.
    is_alone = instance and len(instance.computes) == 1
    return Reading(memory_mib=_mib(sample.partitions.get(instance.computes[0].uuid)) if instance and is_alone else None)


def _sum(amounts: Iterable[_Number | None]) -> _Number | None:
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed))


def _of_processes(processes: Sequence[Process], tells_compute: bool) -> Reading:
    memory = _sum(each.memory_bytes for each in processes)
    compute = _sum(each.compute_percent for each in processes) if tells_compute else None
    return Reading(memory_mib=_mib(memory), compute_percent=compute and min(compute, 100))


def _total(readings: Collection[Reading]) -> Reading:
    memory = _sum(each.memory_mib for each in readings)
    compute = _sum(each.compute_percent for each in readings)
    return Reading(memory_mib=memory, compute_percent=compute and min(compute, 100))
