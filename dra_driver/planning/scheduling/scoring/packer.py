"""Finding the cheapest node, while pricing again only those that have changed."""

from collections.abc import Iterable
from math import inf

from dra_driver.planning.scheduling.scoring.policies import Score, ScoringPolicy
from dra_driver.planning.scheduling.scoring.rooms import NodeAvailable, PodRequests


class Packer:
    def __init__(self, rooms: Iterable[NodeAvailable], policy: ScoringPolicy) -> None:
        self.rooms = list(rooms)
        self._policy = policy
        self._bidders = [policy.on(room) for room in self.rooms]
        self._changed: list[int] = []
        self._costs: dict[PodRequests, tuple[list[float], int]] = {}
        """On each node, and how many of the changes those take in."""

    def place(self, shape: PodRequests) -> int | None:
        """Books the pod on the first of the cheapest nodes, and gives its index. None if it fits nowhere."""
        if self._policy.learn(shape):
            self._costs.clear()
            self._changed.clear()
        costs = self._costs_of(shape)
        if not costs or not (bid := self._bid(node := costs.index(min(costs)), shape)):
            return None
        self.rooms[node] = bid.left
        self._changed.append(node)
        return node

    def _bid(self, node: int, shape: PodRequests) -> Score | None:
        return self._bidders[node].bid(self.rooms[node], shape)

    def _costs_of(self, shape: PodRequests) -> list[float]:
        costs, known = self._costs.get(shape, ([inf] * len(self.rooms), None))
        for node in range(len(costs)) if known is None else set(self._changed[known:]):
            bid = self._bid(node, shape)
            costs[node] = bid.cost if bid else inf
        self._costs[shape] = costs, len(self._changed)
        return costs
