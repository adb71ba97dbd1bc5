"""What a GPUQuota's status and the metrics say of each team."""

from collections import Counter
from collections.abc import Iterator, Sequence

from dra_driver.model.common.objects import Object
from dra_driver.model.common.quantity import MIB
from dra_driver.planning.metrics.node_metrics import Point
from dra_driver.planning.queueing.bookings import COMPUTE, MEMORY, PERCENT
from dra_driver.planning.queueing.plan import QueuePlan
from dra_driver.planning.queueing.quotas import Quota
from dra_driver.planning.queueing.teams import Teams

_LARGEST = 1 << 50

QUOTA_METRICS = {
    "gpu_dra_quota_memory_bytes": "A GPUQuota's memory: guaranteed, limit, used, borrowed or waiting.",
    "gpu_dra_quota_compute_gpus": "A GPUQuota's compute, in GPUs: guaranteed, limit, used, borrowed or waiting.",
    "gpu_dra_quota_waiting_pods": "The pods in a GPUQuota's namespaces that wait for GPUs.",
    "gpu_dra_preempted_pods_total": "The pods that this replica has evicted to make room, or would have in a dry run.",
}


def _amounts(memory_mib: int, compute: int) -> Object:
    """A pod can ask for more than the API server would store."""
    percent = round(min(compute, _LARGEST) / PERCENT, 2)
    return {"memoryMiB": min(memory_mib, _LARGEST), "compute": percent if percent % 1 else int(percent)}


def quota_statuses(teams: Teams, plan: QueuePlan) -> dict[str, Object]:
    """By the name of each GPUQuota. What a team has beyond its guarantee is borrowed, which is all if it has none."""
    asked = sum((each.least for each in plan.waiting), Counter[str]())
    pods = Counter(
        quota
        for each in plan.waiting
        for quota in teams.teams_of(each.pod.namespace)
        if any(claim.most[entry] for claim in each.claims for entry in quota.entries.values())
    )
    statuses = {}
    for quota in (each for each in teams.quotas if each.is_of_a_team):
        entries = [quota.entries[MEMORY], quota.entries[COMPUTE]]
        used = [plan.used[each] for each in entries]
        own = [
            quota.guaranteed.get(it, plan.used[quota.entries[it]] * bool(quota.guaranteed)) for it in (MEMORY, COMPUTE)
        ]
        statuses[quota.name] = {
            "used": _amounts(*used),
            "borrowed": _amounts(*(max(0, amount - guaranteed) for amount, guaranteed in zip(used, own, strict=True))),
            "waiting": _amounts(*(asked[each] for each in entries)) | {"pods": pods[quota]},
        }
    return statuses


def quota_points(quotas: Sequence[Quota], statuses: dict[str, Object]) -> Iterator[Point]:
    for quota in (each for each in quotas if each.is_of_a_team and each.name in statuses):
        status = statuses[quota.name]
        labels = {"quota": quota.name}
        yield "gpu_dra_quota_waiting_pods", labels, status["waiting"]["pods"]
        for kind, amounts in status.items():
            yield "gpu_dra_quota_memory_bytes", labels | {"kind": kind}, amounts["memoryMiB"] * MIB
            yield "gpu_dra_quota_compute_gpus", labels | {"kind": kind}, amounts["compute"] / 100
        for kind, set_amounts in (("guaranteed", quota.guaranteed), ("limit", quota.limit)):
            if MEMORY in set_amounts:
                yield "gpu_dra_quota_memory_bytes", labels | {"kind": kind}, set_amounts[MEMORY] * MIB
            if COMPUTE in set_amounts:
                yield "gpu_dra_quota_compute_gpus", labels | {"kind": kind}, set_amounts[COMPUTE] / PERCENT / 100
