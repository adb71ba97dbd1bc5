"""Nodes and pods in the CSV format of Alibaba's 2023 GPU trace, or from a cluster."""

from collections import Counter
from typing import NamedTuple

from dra_driver.model.common.errors import DriverError
from dra_driver.planning.scheduling.scoring.resources import WHOLE, NodeAvailable, PodRequests
from dra_driver.planning.scheduling.scoring.thousandths import GpuType, RequestSizes, available_gpus
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.simulation.csv_rows import whole_numbers

_MOST_GPUS = 64
_MOST = 10**12


class TimedPod(NamedTuple):
    requests: PodRequests
    created: int
    seconds: int

    @property
    def gpu_time(self) -> int:
        return self.requests.gpu_demand * self.seconds


def read_nodes(text: str) -> list[NodeAvailable]:
    rows = whole_numbers(text, {"cpu_milli": _MOST, "memory_mib": _MOST, "gpu": _MOST_GPUS})
    nodes = [NodeAvailable(cpu, memory, (WHOLE,) * gpus) for _, (cpu, memory, gpus), _ in rows]
    if not any(node.gpus for node in nodes):
        raise DriverError("no node has a GPU")
    return nodes


def read_pods(text: str) -> list[PodRequests]:
    pods = []
    columns = {"cpu_milli": _MOST, "memory_mib": _MOST, "num_gpu": _MOST_GPUS, "gpu_milli": WHOLE}
    for line, numbers, cells in whole_numbers(text, columns):
        if cells.get("gpu_spec"):
            raise DriverError(f"line {line}: gpu_spec is set, but the replay knows no GPU models")
        pod = PodRequests(*numbers)
        pods.append(pod)
        if pod.gpus and not pod.gpu_milli:
            raise DriverError(f"line {line}: gpu_milli is 0, though num_gpu is not; a whole GPU is {WHOLE}")
    if not any(pod.gpus for pod in pods):
        raise DriverError("no pod asks for a GPU")
    return pods


def read_timed_pods(text: str) -> list[TimedPod]:
    pods = []
    times = whole_numbers(text, {"creation_time": _MOST, "deletion_time": _MOST})
    for requests, (line, (created, deleted), _) in zip(read_pods(text), times, strict=True):
        if deleted < created:
            raise DriverError(f"line {line}: deletion_time is before creation_time")
        pods.append(TimedPod(requests, created, deleted - created))
    if not any(each.gpu_time for each in pods):
        raise DriverError("every pod that asks for a GPU has the same creation_time and deletion_time")
    return pods


def of_cluster(snapshot: Snapshot) -> tuple[list[NodeAvailable], list[PodRequests]]:
    """The GPU nodes, emptied, and the pods that are on them or wait for GPUs.

    A pod's size is its part of a GPU of its node, or else of the commonest type that could take it.
    """
    nodes = []
    types = dict[str | None, Counter[GpuType]]()
    for name, node in snapshot.nodes.items():
        types[name] = Counter({gpu_type: len(gpus) for gpu_type, gpus in available_gpus(node).items()})
        if types[name]:
            empty = node.without(node.pods.keys())
            nodes.append(NodeAvailable(empty.free_cpu_milli, empty.free_memory_mib, (WHOLE,) * types[name].total()))
    commonest = [gpu_type for gpu_type, _ in sum(types.values(), Counter[GpuType]()).most_common()]
    sizes = RequestSizes(snapshot)
    pods = []
    for pod in snapshot.pods:
        requests = snapshot.requests_of(pod)
        tried = () if requests is None else (*types.get(pod.node_name, ()), *(commonest if requests else ()))
        if size := next(filter(None, (sizes.of(gpu_type, requests or ()) for gpu_type in tried)), None):
            pods.append(PodRequests(pod.cpu_milli, pod.memory_mib, size.gpus, size.gpu_milli))
    return nodes, pods
