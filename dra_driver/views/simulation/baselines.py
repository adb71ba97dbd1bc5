"""The policies that the driver's are compared with.

`Unsteered` is kube-scheduler by itself: its default scores for CPU and memory, and the first GPU that fits. The others
are those of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), which also check the replay. They are schedulers:
FGD picks a GPU for each pod, and knows all pods in advance. Their scores are whole numbers.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from math import exp

from dra_driver.planning.scheduling.scoring.policies import Score, ScoringPolicy
from dra_driver.planning.scheduling.scoring.resources import WHOLE, NodeAvailable, PodRequests, first_fit

_LARGEST_CPU_MILLI = 128_000
_LARGEST_GPU_MILLI = 8 * WHOLE
_TYPICAL = 0.95


class _InOrderOfIndex(ScoringPolicy):
    def ordered(self, gpus: Sequence[int]) -> list[int]:
        return [*range(len(gpus))]


@dataclass(frozen=True)
class Unsteered(_InOrderOfIndex):
    size: NodeAvailable | None = None

    def on(self, node: NodeAvailable) -> ScoringPolicy:
        return Unsteered(node)

    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        if not (left := first_fit(node, pod)):
            return None
        size = self.size or node
        cpu = left.cpu_milli / (size.cpu_milli or 1)
        memory = left.memory_mib / (size.memory_mib or 1)
        least_allocated = (cpu + memory) / 2
        balanced = 1 - abs(cpu - memory) / 2
        return Score(-int(100 * least_allocated) - int(100 * balanced), left)


class BestFit(ScoringPolicy):
    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        if not (left := first_fit(node, pod)):
            return None
        spare = (left.cpu_milli / _LARGEST_CPU_MILLI + sum(left.gpus) / _LARGEST_GPU_MILLI) / 2
        return Score(-int(100 * (1 - spare)), left)


class Fragmentation:
    """The free GPU that a typical pod could not use, in thousandths."""

    def __init__(self, pods: Iterable[PodRequests]) -> None:
        counts = Counter(pod._replace(memory_mib=0) for pod in pods)
        typical = Counter[PodRequests]()
        for pod, count in counts.most_common():
            if typical.total() < _TYPICAL * counts.total():
                typical[pod] = count
        self._chances = [(pod, count / typical.total()) for pod, count in typical.items() if pod.gpus]
        self._usable = cache(self._usable_by_cpu)

    def of(self, node: NodeAvailable) -> float:
        return sum(node.gpus) - sum(usable for cpu, usable in self._usable(node.gpus) if cpu <= node.cpu_milli)

    def _usable_by_cpu(self, gpus: tuple[int, ...]) -> list[tuple[int, float]]:
        fitting = ((pod, chance, [free for free in gpus if free >= pod.gpu_milli]) for pod, chance in self._chances)
        return [(pod.cpu_milli, chance * sum(large)) for pod, chance, large in fitting if len(large) >= pod.gpus]


class FragmentationGradientDescent(_InOrderOfIndex):
    def __init__(self, pods: Iterable[PodRequests]) -> None:
        self._fragmentation = cache(Fragmentation(pods).of)

    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        if not (left := first_fit(node, pod)):
            return None
        ways = [left]
        if pod.gpus == 1:
            fitting = (index for index, free in enumerate(node.gpus) if free >= pod.gpu_milli)
            ways = [left._replace(gpus=_less(node.gpus, index, pod.gpu_milli)) for index in fitting]
        return min((Score(-self._score(node, way), way) for way in ways), key=lambda score: score.cost)

    def _score(self, node: NodeAvailable, left: NodeAvailable) -> int:
        return int(100 / (1 + exp((self._fragmentation(left) - self._fragmentation(node)) / WHOLE)))


def _less(gpus: tuple[int, ...], index: int, milli: int) -> tuple[int, ...]:
    return (*gpus[:index], gpus[index] - milli, *gpus[index + 1 :])
