"""One run of a trace: pods come in a random order, none leaves, and one that fits nowhere is dropped."""

import random
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean
from typing import NamedTuple

from dra_driver.planning.scheduling.scoring import policies
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests
from dra_driver.views.simulation.baselines import BestFit, Fragmentation, FragmentationGradientDescent, Unsteered
from dra_driver.views.simulation.packer import Packer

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
