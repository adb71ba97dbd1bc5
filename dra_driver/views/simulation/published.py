"""Two policies of Weng et al., "Beware of Fragmentation" (USENIX ATC 2023), to check the replay and to compare with.

They are schedulers: FGD picks a GPU for each pod, and knows all pods in advance. Their scores are whole numbers.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from math import exp

from dra_driver.planning.scheduling.scoring.policies import Score, ScoringPolicy
from dra_driver.planning.scheduling.scoring.rooms import WHOLE, NodeAvailable, PodRequests, first_fit, reordered

_LARGEST_CPU_MILLI = 128_000
_LARGEST_GPU_MILLI = 8 * WHOLE
_TYPICAL = 0.95


class BestFit(ScoringPolicy):
    def bid(self, room: NodeAvailable, shape: PodRequests) -> Score | None:
        if not (left := first_fit(room, shape)):
            return None
        spare = (left.cpu_milli / _LARGEST_CPU_MILLI + sum(left.gpus) / _LARGEST_GPU_MILLI) / 2
        return Score(-int(100 * (1 - spare)), reordered(left, fullest_first=True))


class Fragmentation:
    """The free GPU that a typical pod could not use, in thousandths."""

    def __init__(self, pods: Iterable[PodRequests]) -> None:
        counts = Counter(pod._replace(memory_mib=0) for pod in pods)
        typical = Counter[PodRequests]()
        for shape, count in counts.most_common():
            if typical.total() < _TYPICAL * counts.total():
                typical[shape] = count
        self._chances = [(shape, count / typical.total()) for shape, count in typical.items() if shape.gpus]
        self._usable = cache(self._usable_by_cpu)

    def of(self, room: NodeAvailable) -> float:
        return sum(room.gpus) - sum(usable for cpu, usable in self._usable(room.gpus) if cpu <= room.cpu_milli)

    def _usable_by_cpu(self, gpus: tuple[int, ...]) -> list[tuple[int, float]]:
        return [
            (shape.cpu_milli, chance * sum(large))
            for shape, chance in self._chances
            if len(large := [free for free in gpus if free >= shape.gpu_milli]) >= shape.gpus
        ]


class FragmentationGradientDescent(ScoringPolicy):
    def __init__(self, pods: Iterable[PodRequests]) -> None:
        self._fragmentation = cache(Fragmentation(pods).of)

    def bid(self, room: NodeAvailable, shape: PodRequests) -> Score | None:
        if not (left := first_fit(room, shape)):
            return None
        ways = [left]
        if shape.gpus == 1:
            fitting = (index for index, free in enumerate(room.gpus) if free >= shape.gpu_milli)
            ways = [left._replace(gpus=_less(room.gpus, index, shape.gpu_milli)) for index in fitting]
        return min((Score(-self._score(room, way), way) for way in ways), key=lambda bid: bid.cost)

    def _score(self, room: NodeAvailable, left: NodeAvailable) -> int:
        return int(100 / (1 + exp((self._fragmentation(left) - self._fragmentation(room)) / WHOLE)))


def _less(gpus: tuple[int, ...], index: int, milli: int) -> tuple[int, ...]:
    return (*gpus[:index], gpus[index] - milli, *gpus[index + 1 :])
