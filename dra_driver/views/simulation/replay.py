"""One run of a trace: pods come in a random order, none leaves, and one that fits nowhere is dropped."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

from dra_driver.planning.packing.packer import Packer
from dra_driver.planning.packing.policies import CompactFirst, LeastFragmentation, LowLoadFirst, Policy
from dra_driver.planning.packing.rooms import Room, Shape
from dra_driver.views.simulation.published import BestFit, Fragmentation, FragmentationGradientDescent

POLICIES: dict[str, Callable[[Sequence[Shape]], Policy]] = {
    "LeastFragmentation": lambda _: LeastFragmentation(),
    "CompactFirst": lambda _: CompactFirst(),
    "LowLoadFirst": lambda _: LowLoadFirst(),
    "BestFit": lambda _: BestFit(),
    "FGD": FragmentationGradientDescent,
}


class Outcome(NamedTuple):
    """In percent of all GPUs, at the end."""

    allocation: float
    fragmentation: float


def arrivals(pods: Sequence[Shape], gpu_demand: float, chance: random.Random) -> list[Shape]:
    """The pods shuffled, and then cut short or drawn again at random, so that they ask for just that much."""
    coming, total = chance.sample(pods, len(pods)), sum(pod.gpu_demand for pod in pods)
    if total > gpu_demand:
        while total > gpu_demand:
            total -= coming.pop().gpu_demand
        return coming
    while (total := total + (pod := chance.choice(pods)).gpu_demand) <= gpu_demand:
        coming.append(pod)
    return coming


def replay(nodes: Sequence[Room], pods: Sequence[Shape], load: float, policy: str, seed: int) -> Outcome:
    """`load` is in percent of all GPUs. With one seed, each policy meets the same pods and the same order of nodes."""
    chance, capacity = random.Random(seed), sum(sum(node.gpus) for node in nodes)
    packer = Packer(chance.sample(nodes, len(nodes)), POLICIES[policy](pods))
    for pod in arrivals(pods, capacity * load / 100, chance):
        packer.place(pod)
    free, stranded = sum(sum(room.gpus) for room in packer.rooms), sum(map(Fragmentation(pods).of, packer.rooms))
    return Outcome(100 * (1 - free / capacity), 100 * stranded / capacity)
