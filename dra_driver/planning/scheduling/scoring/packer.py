"""Finding the cheapest node, while scoring again only those that have changed."""

from collections.abc import Iterable
from math import inf

from dra_driver.planning.scheduling.scoring.policies import Score, ScoringPolicy
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests


class Packer:
    def __init__(self, available: Iterable[NodeAvailable], policy: ScoringPolicy) -> None:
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
        if not costs:
            return None
        node = costs.index(min(costs))
        if not (score := self._score(node, pod)):
            return None
        self.available[node] = score.left
        self._changed.append(node)
        return node

    def _score(self, node: int, pod: PodRequests) -> Score | None:
        return self._on_nodes[node].score(self.available[node], pod)

    def _costs_of(self, pod: PodRequests) -> list[float]:
        costs, known = self._costs.get(pod, ([inf] * len(self.available), None))
        for node in range(len(costs)) if known is None else set(self._changed[known:]):
            score = self._score(node, pod)
            costs[node] = score.cost if score else inf
        self._costs[pod] = costs, len(self._changed)
        return costs
