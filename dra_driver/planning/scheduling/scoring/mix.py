"""What a node's free resources are worth to the mix of requests that a cluster sees."""

from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from math import inf, sqrt

from dra_driver.planning.scheduling.scoring.resources import WHOLE, NodeAvailable, PodRequests

# Tuned on seeds 1 to 30 of Alibaba's 2023 trace.
_FIT = 2
_FED = 1
_FILL = 2
_SPAN = 0.08
_IDLE = 0.03
_SLACK = 1.3  # a node can take lighter pods beside those of one size
_RARE = 0.03  # a hole that only this part of the requests fit is worth half
_KEPT_SIZES = 2048

_Host = tuple[int, int, float, float]
"""The CPU, memory, weight and span of pods of one size."""


class Mix:
    """Five measures of GPU, added up.

    *Fit* is what one more pod of some size could be given. *Fed* is what of that the node's CPU and memory could serve,
    were all its pods of that size. *Fill* is how much of each GPU's hole a run of requests can be expected to take.
    *Span* is the size of the largest pod of several GPUs that fits. It keeps large nodes free for those, however rare.
    *Idle* is the size of a node whose GPUs are all free. It does the same for sizes that have not been seen yet.
    """

    def __init__(self, seen: Mapping[PodRequests, int]) -> None:
        counts = {pod: count for pod, count in seen.items() if pod.gpu_demand}
        # Small requests count for more, since they are what still fits when the cluster is nearly full.
        weights = {pod: count / sqrt(pod.gpu_demand) for pod, count in counts.items()}
        total = sum(weights.values())
        gpus = sum(pod.gpu_demand * count for pod, count in counts.items())
        self._gpus_per_cpu = gpus / (sum(pod.cpu_milli * count for pod, count in counts.items()) or inf)
        self._gpus_per_memory = gpus / (sum(pod.memory_mib * count for pod, count in counts.items()) or inf)
        self._by_size = defaultdict[tuple[int, int], list[_Host]](list)
        for pod, weight in weights.items():
            span = self._span(pod.cpu_milli, pod.memory_mib, pod.gpu_demand)
            host = pod.cpu_milli, pod.memory_mib, weight / total, span
            self._by_size[pod.gpus, pod.gpu_milli].append(host)
        self._fill = _expected_fill(counts)
        self._open_to = lru_cache(_KEPT_SIZES)(self._sizes_that_fit)

    def worth(self, node: NodeAvailable) -> float:
        cpu, memory, gpus = node
        worth = _FILL * sum(self._fill[free] for free in gpus)
        span = 0.0
        for fit, demand, hosts in self._open_to(gpus):
            for its_cpu, its_memory, weight, its_span in hosts:
                if its_cpu <= cpu and its_memory <= memory:
                    pods = min(cpu / its_cpu if its_cpu else inf, memory / its_memory if its_memory else inf)
                    worth += weight * (_FIT * fit + _FED * min(fit, _SLACK * pods * demand))
                    span = max(span, its_span)
        idle = self._span(cpu, memory, sum(gpus)) if min(gpus, default=0) == WHOLE else 0
        return worth + _SPAN * span + _IDLE * idle

    def _span(self, cpu: int, memory: int, gpus: int) -> float:
        """Beyond one GPU. CPU and memory count as the GPUs that they would serve on average, if those are more."""
        return max(gpus, cpu * self._gpus_per_cpu, memory * self._gpus_per_memory) - WHOLE if gpus > WHOLE else 0

    def _sizes_that_fit(self, gpus: tuple[int, ...]) -> list[tuple[int, int, list[_Host]]]:
        fitting = []
        for (count, milli), hosts in self._by_size.items():
            large = [free for free in gpus if free >= milli]
            if len(large) >= count:
                fitting.append((sum(large), count * milli, hosts))
        return fitting


def _expected_fill(counts: Mapping[PodRequests, int]) -> list[float]:
    """By the size of a hole, which takes the next request that fits until none does."""
    total = sum(counts.values())
    chances = defaultdict[int, float](float)
    for pod, count in counts.items():
        chances[pod.gpu_milli] += count / total
    fill = list[float]()
    for hole in range(WHOLE + 1):
        fitting = [(size, chance) for size, chance in chances.items() if size <= hole]
        taken = sum(chance * (size + fill[hole - size]) for size, chance in fitting)
        fill.append(taken / (sum(chance for _, chance in fitting) + _RARE))
    return fill
