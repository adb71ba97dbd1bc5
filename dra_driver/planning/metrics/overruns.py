"""Putting the memory that NVML shows for processes down to shares, and finding those that are over their limits.

A process whose shares cannot be told is charged to nobody, so each figure here is the least that a share holds.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from dra_driver.model.api.device import Tenancy
from dra_driver.model.api.usage import Overrun, Process
from dra_driver.model.common.quantity import MIB
from dra_driver.model.kube.claim import claim_names
from dra_driver.model.state.tenant import Measurement
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.prepare.cdi import cdi_name

# A program that has filled its share still loads kernels, which nothing can refuse.
_TOLERATED_PART = 0.03
_TOLERATED_MIB = 64


class ProcessMemory(NamedTuple):
    """One process's memory on a device."""

    shares: frozenset[str]
    """The names of those that it has there."""
    bytes: int
    pod_uid: str = ""


class LimitedShare(NamedTuple):
    tenancy: Tenancy
    """The one that its ledger is put down to. A claim's slots of one GPU are one share."""
    limit_mib: int


@dataclass(frozen=True)
class GpuTenants:
    """Of one GPU."""

    gpu: str
    devices: Set[str]
    """The UUIDs of the GPU, or of its MIG devices, that `shares` are of."""
    shares: Mapping[str, LimitedShare]
    """By name, those that have a memory limit."""
    of_pods: Mapping[tuple[str, int | None], frozenset[str]]
    """By a pod's UID and a GPU instance's id, the names of all that it has there, limited or not."""
    pod_names: Mapping[str, str]
    """By UID."""

    def loads(self, processes: Iterable[Process], mounted: Callable[[int], Set[str]]) -> list[ProcessMemory]:
        """`mounted` gives the shares of a process's container. It can lie, so it only chooses among its pod's."""
        loads = []
        for process in processes:
            pod_uid = process.pod_uid or ""
            names = self.of_pods.get((pod_uid, process.instance_id), frozenset())
            if names and names <= self.shares.keys() and process.memory_bytes:
                own = names.intersection(mounted(process.pid)) if len(names) > 1 else names
                loads.append(ProcessMemory(own or names, process.memory_bytes, pod_uid))
        return loads


def tenants_of(view: GpuView, tenants: Sequence[Tenancy], pod_uids: Mapping[tuple[str, str], str]) -> GpuTenants:
    """`pod_uids` are by namespace and name."""
    tenancies = {tenant.key: tenant for tenant in tenants}
    devices = set[str]()
    shares = dict[str, LimitedShare]()
    pod_names = dict[str, str]()
    of_pods: defaultdict[tuple[str, int | None], frozenset[str]] = defaultdict(frozenset)
    for uid, use in view.record.uses(released=False):
        tenant = tenancies.get(f"{uid}/{use.device}")
        instance = view.state.instance_at(use.ref.slot) if use.ref.slot else None
        if not tenant or (use.ref.slot and not instance) or use.label != view.record.claims[uid].account_of(use):
            continue
        name = cdi_name(uid, use.label)
        if use.bounds and use.bounds.memory_mib:
            shares[name] = LimitedShare(tenant, use.bounds.memory_mib)
            devices.update([each.uuid for each in instance.computes] if instance else [view.gpu.uuid])
        for pod in tenant.pods:
            if pod_uid := pod_uids.get((tenant.namespace, pod)):
                of_pods[pod_uid, instance.id if instance else None] |= {name}
                pod_names[pod_uid] = pod
    return GpuTenants(view.gpu.uuid, devices, shares, dict(of_pods), pod_names)


def measurements(loads: Iterable[ProcessMemory]) -> dict[str, Measurement]:
    """By name, for the shares that hold anything."""
    totals = Counter[frozenset[str]]()
    for load in loads:
        totals[load.shares] += load.bytes
    measured = {}
    for name in set[str]().union(*totals):
        alone = totals[frozenset([name])]
        joint = [shares for shares in totals if name in shares and len(shares) > 1]
        # A measurement does not name the other shares, so it could be taken for that of another combination.
        is_clear = len(joint) == 1
        measured[name] = Measurement(alone, totals[joint[0]], len(joint[0])) if is_clear else Measurement(alone)
    return measured


def overruns(holders: GpuTenants, loads: Sequence[ProcessMemory]) -> dict[str, Overrun]:
    """By name. Shares that a process has together are held to the sum of their limits."""
    found = {}
    for shares in sorted({load.shares for load in loads}, key=len, reverse=True):
        within = [load for load in loads if load.shares <= shares]
        limit_mib = sum(holders.shares[name].limit_mib for name in shares)
        over_mib = math.ceil(sum(load.bytes for load in within) / MIB) - limit_mib
        if over_mib <= max(_TOLERATED_PART * limit_mib, _TOLERATED_MIB):
            continue
        by_pod = Counter[str]()
        for load in within:
            by_pod[load.pod_uid] += load.bytes
        pod_uid = max(sorted(by_pod), key=by_pod.__getitem__)
        for name in shares:
            namespace = holders.shares[name].tenancy.namespace
            found[name] = Overrun(
                memory_mib=over_mib, namespace=namespace, pod=holders.pod_names[pod_uid], pod_uid=pod_uid
            )
    return found


def is_nodes_own(pod: dict[str, Any], overrun: Overrun, node: str) -> bool:
    """A node can report anything, so it is heard only about its own pods that have claims."""
    is_named = (pod["metadata"]["name"], pod["metadata"]["uid"]) == (overrun.pod, overrun.pod_uid)
    return is_named and pod["spec"].get("nodeName") == node and bool(claim_names(pod))
