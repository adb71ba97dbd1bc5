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


def first_fit(room: NodeAvailable, shape: PodRequests) -> NodeAvailable | None:
    """What is left once the scheduler has taken the first devices that fit. None if the pod does not."""
    if shape.cpu_milli > room.cpu_milli or shape.memory_mib > room.memory_mib:
        return None
    gpus = list(room.gpus)
    wanted = shape.gpus
    for index, free in enumerate(gpus):
        if wanted and free >= shape.gpu_milli:
            gpus[index] = free - shape.gpu_milli
            wanted = wanted - 1
    return (
        None
        if wanted
        else NodeAvailable(room.cpu_milli - shape.cpu_milli, room.memory_mib - shape.memory_mib, tuple(gpus))
    )


def reordered(room: NodeAvailable, *, fullest_first: bool) -> NodeAvailable:
    return NodeAvailable(room.cpu_milli, room.memory_mib, tuple(sorted(room.gpus, reverse=not fullest_first)))
