"""How much memory each share holds by NVML's figures, and which are over their limits."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from dra_driver.model.api.usage import Overrun
from dra_driver.model.common.quantity import MIB
from dra_driver.model.kube.pod import Pod
from dra_driver.model.state.tenant import Measurement
from dra_driver.planning.metrics.attribution import GpuTenants, ProcessMemory

# A program that has filled its share still loads kernels, which nothing can refuse.
_TOLERATED_PART = 0.03
_TOLERATED_MIB = 64


def measurements(processes: Iterable[ProcessMemory]) -> dict[str, Measurement]:
    """By name, for the shares that hold anything."""
    totals = Counter[frozenset[str]]()
    for process in processes:
        totals[process.shares] += process.bytes
    measured = {}
    for name in set[str]().union(*totals):
        alone = totals[frozenset([name])]
        joint = [shares for shares in totals if name in shares and len(shares) > 1]
        # A measurement does not name the other shares, so it could be taken for that of another combination.
        is_clear = len(joint) == 1
        measured[name] = Measurement(alone, totals[joint[0]], len(joint[0])) if is_clear else Measurement(alone)
    return measured


def overruns(gpu: GpuTenants, processes: Sequence[ProcessMemory]) -> dict[str, Overrun]:
    """By name. Shares that a process has together are held to the sum of their limits."""
    pod_names = {uid: name for tenant in gpu.tenants for name, uid in tenant.pods.items()}
    found = {}
    for shares in sorted({process.shares for process in processes}, key=len, reverse=True):
        within = [process for process in processes if process.shares <= shares]
        limit_mib = sum(gpu.limited[name].limit_mib for name in shares)
        over_mib = math.ceil(sum(process.bytes for process in within) / MIB) - limit_mib
        if over_mib <= max(_TOLERATED_PART * limit_mib, _TOLERATED_MIB):
            continue
        by_pod = Counter[str]()
        for process in within:
            by_pod[process.pod_uid] += process.bytes
        pod_uid = max(sorted(by_pod), key=by_pod.__getitem__)
        for name in shares:
            namespace = gpu.limited[name].tenancy.namespace
            found[name] = Overrun(memory_mib=over_mib, namespace=namespace, pod=pod_names[pod_uid], pod_uid=pod_uid)
    return found


def is_nodes_own(pod: Pod, overrun: Overrun, node: str) -> bool:
    """A node can report anything, so it is believed only about its own pods that have claims."""
    return (pod.name, pod.uid, pod.node_name) == (overrun.pod, overrun.pod_uid, node) and bool(pod.claim_names)
