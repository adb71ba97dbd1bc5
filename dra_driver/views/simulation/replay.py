"""One run of a trace: pods come in a random order, none leaves, and one that fits nowhere is dropped."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import inf
from statistics import fmean
from typing import NamedTuple

from dra_driver.planning.scheduling.scoring import policies
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests
from dra_driver.views.simulation.baselines import BestFit, Fragmentation, FragmentationGradientDescent, Unsteered

_STEPS = 52

POLICIES: dict[str, Callable[[Sequence[PodRequests]], policies.ScoringPolicy]] = {
    "LeastFragmentation": lambda _: policies.LeastFragmentation(),
    "CompactFirst": lambda _: policies.CompactFirst(),
    "LowLoadFirst": lambda _: policies.LowLoadFirst(),
    "Unsteered": lambda _: Unsteered(),
    "BestFit": lambda _: BestFit(),
    "FGD": FragmentationGradientDescent,
}


class ReplayResult(NamedTuple):
    """In percent of all GPUs."""

    load: float
    allocation: float
    fragmentation: float


class Packer:
    """Finds the cheapest node, and scores again only those that have changed."""

    def __init__(self, available: Iterable[NodeAvailable], policy: policies.ScoringPolicy) -> None:
        self.available = list(available)
        self._policy = policy
        self._on_nodes = [policy.on(node) for node in self.available]
        self._changed: list[int] = []
        self._costs: dict[PodRequests, tuple[list[float], int]] = {}
        """On each node, and how many of the changes those take in."""

    def place(self, pod: PodRequests) -> int | None:
        """Puts the pod on the first of the cheapest nodes, and gives its index. None if it fits nowhere."""
        if self._policy.learn(pod):
            self._costs.clear()
            self._changed.clear()
        costs = self._costs_of(pod)
        node = costs.index(min(costs))
        if not (score := self._score(node, pod)):
            return None
        self.available[node] = score.left
        self._changed.append(node)
        return node

    def _score(self, node: int, pod: PodRequests) -> policies.Score | None:
        return self._on_nodes[node].score(self.available[node], pod)

    def _costs_of(self, pod: PodRequests) -> list[float]:
        costs, known = self._costs.get(pod, ([inf] * len(self.available), None))
        for node in range(len(costs)) if known is None else set(self._changed[known:]):
            score = self._score(node, pod)
            costs[node] = score.cost if score else inf
        self._costs[pod] = costs, len(self._changed)
        return costs


def arrivals(pods: Sequence[PodRequests], gpu_demand: float, chance: random.Random) -> list[PodRequests]:
    """The pods shuffled, and then cut short or drawn again at random, so that they ask for just that much."""
    coming = chance.sample(pods, len(pods))
    total = sum(pod.gpu_demand for pod in pods)
    if total > gpu_demand:
        while total > gpu_demand:
            total -= coming.pop().gpu_demand
        return coming
    while True:
        pod = chance.choice(pods)
        total += pod.gpu_demand
        if total > gpu_demand:
            return coming
        coming.append(pod)


def draw(
    nodes: Sequence[NodeAvailable], pods: Sequence[PodRequests], load: float, seed: int
) -> tuple[list[NodeAvailable], list[PodRequests]]:
    """`load` is in percent of all GPUs. With one seed, each policy meets the same pods and the same order of nodes."""
    chance = random.Random(seed)
    capacity = sum(sum(node.gpus) for node in nodes)
    return chance.sample(nodes, len(nodes)), arrivals(pods, capacity * load / 100, chance)


def replay(
    nodes: Sequence[NodeAvailable], pods: Sequence[PodRequests], load: float, policy: str, seed: int
) -> list[ReplayResult]:
    """At even steps of the load, from none to all of it."""
    available, coming = draw(nodes, pods, load, seed)
    capacity = sum(sum(node.gpus) for node in nodes)
    packer = Packer(available, POLICIES[policy](pods))
    stranded = cache(Fragmentation(pods).of)
    course = list[ReplayResult]()
    asked = 0

    def note() -> None:
        free = sum(sum(node.gpus) for node in packer.available)
        lost = sum(map(stranded, packer.available))
        course.append(ReplayResult(load * len(course) / _STEPS, 100 * (1 - free / capacity), 100 * lost / capacity))

    for pod in coming:
        asked += pod.gpu_demand
        while len(course) < _STEPS and asked > capacity * load / 100 * len(course) / _STEPS:
            note()
        packer.place(pod)
    while len(course) <= _STEPS:
        note()
    return course


def mean_of(outcomes: Sequence[ReplayResult]) -> ReplayResult:
    return ReplayResult(*map(fmean, zip(*outcomes, strict=True)))
