"""What a pod needs, what a node has left, and what the scheduler makes of the two."""

from typing import NamedTuple

WHOLE = 1000
"""A GPU, in thousandths."""


class PodRequests(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: int
    gpu_milli: int
    """Of each."""

    @property
    def gpu_demand(self) -> int:
        return self.gpus * self.gpu_milli


class NodeAvailable(NamedTuple):
    cpu_milli: int
    memory_mib: int
    gpus: tuple[int, ...]
    """What is free of each, in the order of the node's slices."""


def first_fit(node: NodeAvailable, pod: PodRequests) -> NodeAvailable | None:
    """What is left once the scheduler has taken the first devices that fit. None if the pod does not."""
    if pod.cpu_milli > node.cpu_milli or pod.memory_mib > node.memory_mib:
        return None
    gpus = list(node.gpus)
    wanted = pod.gpus
    for index, free in enumerate(gpus):
        if wanted and free >= pod.gpu_milli:
            gpus[index] = free - pod.gpu_milli
            wanted -= 1
    if wanted:
        return None
    return NodeAvailable(node.cpu_milli - pod.cpu_milli, node.memory_mib - pod.memory_mib, tuple(gpus))
