"""A pool's phase and figures, from its GPUs."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import NamedTuple

from dra_driver.model.api.device import DETACHED, HEALTHY, Amounts, DeviceStatus
from dra_driver.model.api.pricing import Budget
from dra_driver.model.api.usage import sum_known
from dra_driver.model.common.objects import Object, timestamp
from dra_driver.model.common.quantity import MIB
from dra_driver.planning.metrics.node_metrics import Point

Readings = Mapping[str, tuple[int | None, float | None]]

_KINDS = ("total", "virtual", "booked", "available")
_USED_AT_MOST_EVERY = timedelta(minutes=5)
_USED_STEP = 0.05

POOL_METRICS = {
    "gpu_dra_pool_ready": "1 while the pool's Ready condition holds.",
    "gpu_dra_pool_nodes": "The pool's nodes, by state.",
    "gpu_dra_pool_gpus": "The pool's GPUs, by state.",
    "gpu_dra_pool_memory_bytes": "The pool's memory: total, virtual, booked, available or used.",
    "gpu_dra_pool_tflops": "The pool's TFLOPS: total, virtual, booked, available or used.",
    "gpu_dra_pool_budget_dollars": "The pool's budget for a day, a month or a quarter.",
    "gpu_dra_pool_spent_dollars": "What the pool's claims have cost in this day, month or quarter of UTC.",
}


class GpuSummary(NamedTuple):
    """As little of a GPUDevice as will do, since the controller holds them all."""

    node: str
    name: str
    uuid: str
    pool: str | None
    is_healthy: bool
    usage_address: str | None
    memory_mib: tuple[int | None, ...]
    """Total, virtual, booked and available."""
    tflops: tuple[float | None, ...]
    is_tainted: bool = False
    """By a DeviceTaintRule, of which its node knows nothing."""
    is_cordoned: bool = False

    @classmethod
    def of(cls, gpu: DeviceStatus) -> "GpuSummary":
        kinds: tuple[Amounts, ...] = (gpu.capacity, gpu.virtual, gpu.booked, gpu.available)
        memory = tuple(each.memory_mib for each in kinds)
        tflops = tuple(each.tflops for each in kinds)
        is_healthy = gpu.state in (HEALTHY, DETACHED)
        return cls(gpu.node_name, gpu.name, gpu.uuid, gpu.pool, is_healthy, gpu.host.usage_address, memory, tflops)


def pool_figures(gpus: Sequence[GpuSummary], serving: Set[str], readings: Readings) -> Object:
    """`serving` are the nodes that have slices. kubelet deletes those of a plugin that is gone. None: unknown."""
    nodes = {gpu.node for gpu in gpus}
    in_service = (gpu for gpu in gpus if not (gpu.is_tainted or gpu.is_cordoned))
    healthy = [gpu for gpu in in_service if gpu.is_healthy and gpu.node in serving]
    ready = {gpu.node for gpu in healthy}
    figures: Object = {
        "nodes": {"total": len(nodes), "ready": len(ready), "notReady": len(nodes - ready)},
        "gpus": {"total": len(gpus), "healthy": len(healthy)},
    }
    # A metric or a column cannot show that a sum leaves some GPUs out.
    has_tflops = all(gpu.tflops[0] is not None for gpu in gpus)
    for place, kind in enumerate(_KINDS):
        counted = healthy if kind == "available" else gpus
        tflops = [gpu.tflops[place] for gpu in counted] if has_tflops else [None]
        figures[kind] = _amounts((gpu.memory_mib[place] for gpu in counted), tflops)
    used = [(gpu.tflops[0], *readings.get(gpu.uuid, (None, None))) for gpu in gpus]
    busy = (None if percent is None or tflops is None else tflops * percent / 100 for tflops, _, percent in used)
    return figures | {"used": _amounts((memory for _, memory, _ in used), busy if has_tflops else [None])}


def _amounts(memory_mib: Iterable[int | None], tflops: Iterable[float | None]) -> Object:
    memory = sum_known(memory_mib)
    compute = sum_known(tflops)
    return {
        "memoryMiB": memory.known,
        "tflops": compute.known and round(compute.known, 1),
        "partial": memory.is_partial or compute.is_partial or None,
    }


def kept_gpus(pool: Object, gpus: Iterable[GpuSummary]) -> list[str] | None:
    """For the admission policy, which cannot tell a GPU's pool. Each is a node and the numbers of its GPUs."""
    if "namespaceSelector" not in pool["spec"]:
        return None
    by_node = defaultdict(list)
    for gpu in sorted(gpus, key=lambda each: (each.node, each.name)):
        by_node[gpu.node].append(gpu.name.removeprefix("gpu-"))
    return [f"{node}/{','.join(numbers)}" for node, numbers in by_node.items()]


def phase_of(conditions: Iterable[Object], figures: Object) -> str:
    reason = next(each["reason"] for each in conditions if each["type"] == "Ready")
    if reason == "Offered":
        return "Running" if figures["gpus"]["healthy"] == figures["gpus"]["total"] else "Degraded"
    return {"NoGPUs": "Pending", "Updating": "Updating", "Invalid": "Invalid"}.get(reason, "Degraded")


def without_nulls(fields: Object) -> Object:
    """As the API server stores a merge patch."""
    present = {name: value for name, value in fields.items() if value is not None}
    return {name: without_nulls(value) if isinstance(value, dict) else value for name, value in present.items()}


def to_store(figures: Object, stored: Object, now: datetime) -> Object:
    """`used` follows the load, so it is renewed only rarely, and only if it has moved."""
    old = stored.get("used", {})
    new = figures["used"]

    def has_moved(name: str) -> bool:
        if None in (old.get(name), new[name]):
            return bool(old.get(name) != new[name])
        return bool(abs(new[name] - old[name]) > _USED_STEP * (figures["total"][name] or 0))

    is_new_pool = stored.get("gpus", {}).get("total") != figures["gpus"]["total"] or "usedAt" not in stored
    is_due = is_new_pool or now >= datetime.fromisoformat(stored["usedAt"]) + _USED_AT_MOST_EVERY
    if is_new_pool or (is_due and any(map(has_moved, ("memoryMiB", "tflops")))):
        # Until its nodes have answered once, there is nothing to hold on to.
        is_known = bool(without_nulls(new)) or not is_new_pool
        return figures | {"usedAt": timestamp(now) if is_known else None}
    return figures | {"used": old, "usedAt": stored["usedAt"]}


def pool_points(
    name: str, is_ready: bool, figures: Object, budget: Budget | None, summaries: Sequence[GpuSummary] = ()
) -> Iterator[Point]:
    """A GPU is tainted or cordoned if it has no fault, and that alone keeps it from counting as healthy."""
    cordoned = sum(each.is_healthy and each.is_cordoned for each in summaries)
    tainted = sum(each.is_healthy and each.is_tainted and not each.is_cordoned for each in summaries)
    pool = {"pool": name}
    nodes = figures["nodes"]
    gpus = figures["gpus"]
    yield "gpu_dra_pool_ready", pool, int(is_ready)
    yield "gpu_dra_pool_nodes", pool | {"state": "ready"}, nodes["ready"]
    yield "gpu_dra_pool_nodes", pool | {"state": "not_ready"}, nodes["notReady"]
    yield "gpu_dra_pool_gpus", pool | {"state": "healthy"}, gpus["healthy"]
    yield "gpu_dra_pool_gpus", pool | {"state": "unhealthy"}, gpus["total"] - gpus["healthy"] - tainted - cordoned
    yield "gpu_dra_pool_gpus", pool | {"state": "cordoned"}, cordoned
    yield "gpu_dra_pool_gpus", pool | {"state": "tainted"}, tainted
    for kind in (*_KINDS, "used"):
        memory = figures[kind]["memoryMiB"]
        yield "gpu_dra_pool_memory_bytes", pool | {"kind": kind}, memory and memory * MIB
        yield "gpu_dra_pool_tflops", pool | {"kind": kind}, figures[kind]["tflops"]
    for period, dollars in budget.by_period.items() if budget else ():
        yield "gpu_dra_pool_budget_dollars", pool | {"period": period}, dollars


def spending_points(name: str, spent: Mapping[str, float]) -> Iterator[Point]:
    for period, dollars in spent.items():
        yield "gpu_dra_pool_spent_dollars", {"pool": name, "period": period}, dollars
