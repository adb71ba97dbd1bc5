"""What a node's free room is worth to the mix of requests that a cluster sees."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from math import inf, sqrt

from dra_driver.planning.scheduling.scoring.rooms import WHOLE, NodeAvailable, PodRequests

# Tuned on seeds 1 and 2 of Alibaba's 2023 trace.
_FIT = 2
_FED = 1
_FILL = 2
_SPAN = 0.04
_SLACK = 1.3  # a node can take lighter pods beside a shape's own
_RARE = 0.03  # a hole that only this part of the requests fit is worth half
_KEPT_SIZES = 2048

_Host = tuple[int, int, float, float]
"""A shape's CPU, memory, weight and span."""


class Mix:
    """Four measures of GPU, added up.

    *Fit* is what one more pod of a shape could be given. *Fed* is what of that the node's CPU and memory could serve,
    were all its pods of that shape. *Fill* is how much of each GPU's hole a run of requests can be expected to take.
    *Span* is the size of the largest pod of several GPUs that fits. It keeps large nodes free for those, however rare.
    """

    def __init__(self, seen: Mapping[PodRequests, int]) -> None:
        counts = {shape: count for shape, count in seen.items() if shape.gpu_demand}
        # Small requests count for more, since they are what still fits when the cluster is nearly full.
        weights = {shape: count / sqrt(shape.gpu_demand) for shape, count in counts.items()}
        total = sum(weights.values())
        spans = _spans(counts)
        self._by_size = defaultdict[tuple[int, int], list[_Host]](list)
        for shape, weight in weights.items():
            host = shape.cpu_milli, shape.memory_mib, weight / total, spans.get(shape, 0)
            self._by_size[shape.gpus, shape.gpu_milli].append(host)
        self._fill = _expected_fill(counts)
        self._open_to = lru_cache(_KEPT_SIZES)(self._sizes_that_fit)

    def worth(self, room: NodeAvailable) -> float:
        cpu, memory, gpus = room
        worth = _FILL * sum(self._fill[free] for free in gpus)
        span = 0.0
        for fit, demand, hosts in self._open_to(gpus):
            for its_cpu, its_memory, weight, its_span in hosts:
                if its_cpu <= cpu and its_memory <= memory:
                    pods = min(cpu / its_cpu if its_cpu else inf, memory / its_memory if its_memory else inf)
                    worth += weight * (_FIT * fit + _FED * min(fit, _SLACK * pods * demand))
                    span = max(span, its_span)
        return worth + _SPAN * span

    def _sizes_that_fit(self, gpus: tuple[int, ...]) -> list[tuple[int, int, list[_Host]]]:
        return [
            (sum(large), count * milli, hosts)
            for (count, milli), hosts in self._by_size.items()
            if len(large := [free for free in gpus if free >= milli]) >= count
        ]


def _spans(counts: Mapping[PodRequests, int]) -> dict[PodRequests, float]:
    """Beyond one GPU. CPU and memory count as the GPUs that they would serve on average, if those are more."""

    def amounts(shape: PodRequests) -> tuple[int, int, int]:
        return shape.gpu_demand, shape.cpu_milli, shape.memory_mib

    totals = [sum(amounts(shape)[kind] * count for shape, count in counts.items()) for kind in range(3)]
    return {
        shape: totals[0] * max(own / total for own, total in zip(amounts(shape), totals, strict=True) if own) - WHOLE
        for shape in counts
        if shape.gpu_demand > WHOLE
    }


def _expected_fill(counts: Mapping[PodRequests, int]) -> list[float]:
    """By the size of a hole, which takes the next request that fits until none does."""
    total = sum(counts.values())
    chances = defaultdict[int, float](float)
    for shape, count in counts.items():
        chances[shape.gpu_milli] += count / total
    fill = list[float]()
    for hole in range(WHOLE + 1):
        fitting = [(size, chance) for size, chance in chances.items() if size <= hole]
        taken = sum(chance * (size + fill[hole - size]) for size, chance in fitting)
        fill.append(taken / (sum(chance for _, chance in fitting) + _RARE))
    return fill
