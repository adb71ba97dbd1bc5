"""`top pod` and `top job`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from dra_driver.model.api.usage import Reading, Sum, sum_known
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.request import ExactRequest
from dra_driver.views import text
from dra_driver.views.idle import Idleness
from dra_driver.views.requests import as_exactly, brief
from dra_driver.views.top_node import OVERRUN_MARK, OVERRUN_NOTE
from dra_driver.views.workloads import GpuPod, GpuTenant

_PHASES = ("Running", "Pending", "Terminating", "Failed", "Unknown", "Succeeded")


@dataclass(frozen=True)
class Figures:
    """Of some pods. A claim that they have in common counts once."""

    requests: Sequence[ExactRequest]
    holds: Sequence[GpuTenant]
    memory_used: Sum
    compute_used: Sum
    overrun_mib: int
    idleness: Idleness

    @classmethod
    def of(cls, pods: Sequence[GpuPod]) -> "Figures":
        requests = {key: each for pod in pods for key, each in pod.requests.items()}
        holds = {(hold.gpu.status.uuid, hold.tenant.key): hold for pod in pods for hold in pod.holds}
        names = {(pod.owner.namespace, pod.name) for pod in pods}
        readings: list[Reading] = []
        for gpu, tenant in holds.values():
            used = gpu.usage_of(tenant)
            here = [pod for pod in tenant.pods if (tenant.namespace, pod) in names]
            readings += [used] if len(here) == len(tenant.pods) else map(used.of_pod, here)
        memory = sum_known(it.memory_mib for it in readings)
        compute = sum_known(it.compute_percent for it in readings)
        overruns = {(gpu.status.uuid, gpu.usage_of(tenant).overrun) for gpu, tenant in holds.values()}
        overrun_mib = sum(overrun.memory_mib for _, overrun in overruns if overrun)
        requested = [request for each in requests.values() for request in each]
        idleness = Idleness.of(gpu.usage_of(tenant) for gpu, tenant in holds.values())
        return cls(requested, list(holds.values()), memory, compute, overrun_mib, idleness)

    @property
    def allocated(self) -> tuple[int, float]:
        tenants = [hold.tenant for hold in self.holds]
        return sum(each.memory_mib for each in tenants), round(sum(each.compute_percent for each in tenants), 2)

    def cells(self, *, marks_faults: bool = True) -> tuple[str, str, str]:
        times = Counter(brief(request) for request in self.requests)
        requested = "+".join(what if count == 1 else f"{count}x({what})" for what, count in times.items())
        if not self.holds:
            return requested, "", ""
        allocated = f"{text.memory(self.allocated[0])},{text.percent(self.allocated[1])}"
        allocated += ",Unhealthy" * bool(marks_faults and self.faults)
        memory = text.memory(self.memory_used) + (OVERRUN_MARK if self.overrun_mib else "")
        return requested, allocated, f"{memory},{text.percent(self.compute_used)}"

    @property
    def faults(self) -> list[str]:
        return sorted({f"{gpu.status.node_name}: {tenant.fault}" for gpu, tenant in self.holds if tenant.fault})

    def devices(self) -> list[str]:
        return sorted({f"{gpu.status.node_name}/{tenant.device}" for gpu, tenant in self.holds})

    def as_json(self) -> Object:
        memory_mib, compute_percent = self.allocated
        return {
            "requested": [as_exactly(request) for request in self.requests],
            "allocated": {"memoryMiB": memory_mib, "computePercent": compute_percent, "devices": self.devices()},
            "faults": self.faults,
            **self.idleness.as_json(),
            "used": {
                "memoryMiB": self.memory_used.known,
                "computePercent": self.compute_used.known,
                "partial": self.memory_used.is_partial or self.compute_used.is_partial,
                "overrunMiB": self.overrun_mib or None,
            },
        }


_SORTS: dict[str, Callable[[Figures], float | None]] = {
    "idle": lambda figures: figures.idleness.seconds,
    "memory": lambda figures: figures.memory_used.known,
    "compute": lambda figures: figures.compute_used.known,
    "allocated": lambda figures: figures.allocated[0],
}


@dataclass(frozen=True)
class TopPods:
    pods: Sequence[GpuPod]
    by_owner: bool
    sort_by: str | None = None
    """One of _SORTS."""

    def _groups(self) -> list[list[GpuPod]]:
        """The most comes first, and what is unknown last."""
        groups = [[pod] for pod in self.pods]
        if self.by_owner:
            groups = [list(pods) for _, pods in groupby(self.pods, lambda pod: pod.owner)]

        def order(pods: Sequence[GpuPod]) -> float:
            figures = Figures.of(pods)
            amount = _SORTS[self.sort_by or ""](figures) if figures.holds else None
            return 1 if amount is None else -amount

        return sorted(groups, key=order) if self.sort_by else groups

    def _about(self, pods: Sequence[GpuPod]) -> Object:
        first = pods[0]
        if not self.by_owner:
            owner = {"kind": first.owner.kind, "name": first.owner.name}
            return {
                "name": first.name,
                "owner": owner,
                "phase": first.phase,
                "created": first.created,
                "node": first.node,
            }
        phases = Counter(pod.phase for pod in pods)
        # A job that failed and then succeeded has succeeded.
        order = _PHASES if not phases["Succeeded"] else (*_PHASES[:3], "Succeeded")
        return {
            "kind": first.owner.kind,
            "name": first.owner.name,
            "phase": next((phase for phase in order if phases[phase]), "Unknown"),
            "created": first.owner_created or min(pod.created for pod in pods),
            "pods": {"running": phases["Running"], "total": len(pods)},
        }

    def as_json(self) -> Object:
        items = [
            {"namespace": pods[0].owner.namespace, **self._about(pods), **Figures.of(pods).as_json()}
            for pods in self._groups()
        ]
        totals = Figures.of(self.pods).as_json()
        return {"items": items, "totals": {key: totals[key] for key in ("allocated", "used")}}

    def lines(self, now: datetime, *, namespaces: bool, wide: bool) -> Iterator[str]:
        def cut(row: Iterable[object]) -> list[object]:
            return list(row)[0 if namespaces else 1 : None if wide else -1]

        rows = []
        for pods in self._groups():
            about = self._about(pods)
            figures = Figures.of(pods)
            owner = pods[0].owner
            who = (owner, "{running}/{total}".format(**about["pods"])) if self.by_owner else (owner, about["name"])
            state = (about["phase"], text.age(about["created"], now))
            idle = figures.idleness.cell() if figures.holds else ""
            rows.append(cut((owner.namespace, *who, *state, *figures.cells(), idle, ",".join(figures.devices()))))
        totals = Figures.of(self.pods)
        total = cut(("", "", "", "", "", "", *totals.cells(marks_faults=False)[1:], "", ""))
        names = ("JOB", "PODS") if self.by_owner else ("OWNER", "POD")
        headers = ("NAMESPACE", *names, "PHASE", "AGE", "REQUESTED", "ALLOCATED", "USED", "IDLE", "DEVICES")
        yield from text.table([*map(str, cut(headers))], [*rows, ["TOTAL", *total[1:]]])
        for fault in totals.faults:
            yield from text.wrapped(f"Unhealthy, and not billed meanwhile: {fault}", "", "  ")
        if totals.overrun_mib:
            yield OVERRUN_NOTE
        yield from totals.idleness.notes()
