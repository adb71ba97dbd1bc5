"""Putting NVML's figures for a GPU down to its tenants. What cannot be told is unknown, and never 0."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from dra_driver.model.api.device import Tenancy
from dra_driver.model.api.usage import GpuUsage, Process, Reading, Sample, TenantUsage
from dra_driver.model.common.quantity import MIB
from dra_driver.model.state.record import PreparedDevice
from dra_driver.planning.gpu.view import GpuView

_MOST_BYTES = 1 << 42


def attribute(
    view: GpuView,
    sample: Sample,
    tenants: Sequence[Tenancy],
    pod_uids: Mapping[tuple[str, str], str],
    ledgers: Mapping[str, int],
) -> GpuUsage:
    """`pod_uids` are by namespace and name, and `ledgers` are bytes by the key of each tenancy that has one."""
    uses = {f"{uid}/{use.device}": use for uid, use in view.record.uses(released=False)}
    everyone = {pod_uids.get((each.namespace, pod)) for each in tenants for pod in each.pods} - {None}
    holds = Counter((each.namespace, pod, uses[each.key].ref) for each in tenants for pod in each.pods)
    usage = {}
    for tenant in tenants:
        use = uses[tenant.key]
        instance = view.state.instance_at(use.ref.slot) if use.ref.slot else None
        place = instance.id if instance else None
        here = [each for each in sample.processes or () if each.instance_id == place]
        # A process of no known pod could be anyone's.
        is_clear = sample.processes is not None and all(each.pod_uid in everyone for each in here)
        tells_compute = sample.compute_percent is not None and not use.daemon
        pods = {}
        for pod in tenant.pods:
            uid = pod_uids.get((tenant.namespace, pod))
            own = [each for each in here if uid and each.pod_uid == uid]
            # Nothing shows which of a pod's tenancies of one device a process belongs to.
            is_known = holds[tenant.namespace, pod, use.ref] == 1 if own else is_clear
            pods[pod] = _of_processes(own, tells_compute) if is_known else Reading()
        if use.is_share:
            total = _total(pods.values()) if pods else _of_processes((), tells_compute) if is_clear else Reading()
            # The ledger is the tenant's own account, so it counts only where NVML shows nothing.
            if not total.memory_mib and tenant.key in ledgers:
                total = total.model_copy(update={"memory_mib": _mib(ledgers[tenant.key])})
        else:
            total = _of_device(view, use, sample)
        usage[tenant.key] = TenantUsage(**dict(total), pods=pods if len(pods) > 1 else {})
    return GpuUsage(memory_mib=_mib(sample.memory_bytes), compute_percent=sample.compute_percent, tenants=usage)


def _mib(amount: int | None) -> int | None:
    """A tenant can write any number into its ledger."""
    return None if amount is None or amount > _MOST_BYTES else math.ceil(amount / MIB)


def _of_device(view: GpuView, use: PreparedDevice, sample: Sample) -> Reading:
    if not use.ref.slot:
        return Reading(memory_mib=_mib(sample.memory_bytes), compute_percent=sample.compute_percent)
    instance = view.state.instance_at(use.ref.slot)
    # Compute instances have their memory in common.
    is_alone = instance and len(instance.computes) == 1
    return Reading(memory_mib=_mib(sample.partitions.get(instance.computes[0].uuid)) if instance and is_alone else None)


def _sum(amounts: Iterable[float | None]) -> float | None:
    listed = list(amounts)
    return None if None in listed else sum(filter(None, listed))


def _of_processes(processes: Sequence[Process], tells_compute: bool) -> Reading:
    memory = _sum(each.memory_bytes for each in processes)
    compute = _sum(each.compute_percent for each in processes) if tells_compute else None
    return Reading(
        memory_mib=None if memory is None else _mib(int(memory)), compute_percent=compute and min(compute, 100)
    )


def _total(readings: Iterable[Reading]) -> Reading:
    listed = list(readings)
    memory = _sum(each.memory_mib for each in listed)
    compute = _sum(each.compute_percent for each in listed)
    return Reading(memory_mib=None if memory is None else int(memory), compute_percent=compute and min(compute, 100))
