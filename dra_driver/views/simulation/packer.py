"""Placing pods on nodes in memory, as a scheduler would that follows a policy."""

from collections.abc import Iterable
from math import inf
from typing import NamedTuple

from dra_driver.planning.scheduling.scoring.policies import Score, ScoringPolicy
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests


class Binding(NamedTuple):
    pod: PodRequests
    node: int
    gpus: frozenset[int]
    """Their indices on that node."""


class Packer:
    """Finds the cheapest node, and scores again only those that have changed."""

    def __init__(self, available: Iterable[NodeAvailable], policy: ScoringPolicy) -> None:
        self.available = list(available)
        """With each node's GPUs in the order of its slices."""
        self._indices = [[*range(len(node.gpus))] for node in self.available]
        self._policy = policy
        self._on_nodes = [policy.on(node) for node in self.available]
        self._changed: list[int] = []
        self._costs: dict[PodRequests, tuple[list[float], int]] = {}
        """On each node, and how many of the changes those take in."""

    def place(self, pod: PodRequests) -> Binding | None:
        """On the first of the cheapest nodes. None if it fits nowhere."""
        if self._policy.learn(pod):
            self._forget_costs()
        costs = self._costs_of(pod)
        node = costs.index(min(costs))
        if not (score := self._score(node, pod)):
            return None
        gpus = zip(self._indices[node], self.available[node].gpus, score.left.gpus, strict=True)
        taken = frozenset(index for index, before, after in gpus if after < before)
        self._store(node, score.left)
        return Binding(pod, node, taken)

    def end(self, binding: Binding | None) -> None:
        """None stands for a pod that was dropped."""
        if self._policy.learn_end():
            self._forget_costs()
        if binding:
            pod, node, taken = binding
            cpu, memory, gpus = self.available[node]
            indexed = zip(self._indices[node], gpus, strict=True)
            freed = tuple(free + pod.gpu_milli * (index in taken) for index, free in indexed)
            self._store(node, NodeAvailable(cpu + pod.cpu_milli, memory + pod.memory_mib, freed))

    def _store(self, node: int, left: NodeAvailable) -> None:
        order = self._policy.ordered(left.gpus)
        self.available[node] = left._replace(gpus=tuple(left.gpus[place] for place in order))
        self._indices[node] = [self._indices[node][place] for place in order]
        self._changed.append(node)

    def _forget_costs(self) -> None:
        self._costs.clear()
        self._changed.clear()

    def _score(self, node: int, pod: PodRequests) -> Score | None:
        return self._on_nodes[node].score(self.available[node], pod)

    def _costs_of(self, pod: PodRequests) -> list[float]:
        costs, known = self._costs.get(pod, ([inf] * len(self.available), None))
        for node in range(len(costs)) if known is None else set(self._changed[known:]):
            score = self._score(node, pod)
            costs[node] = score.cost if score else inf
        self._costs[pod] = costs, len(self._changed)
        return costs
