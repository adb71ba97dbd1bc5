"""The placement policies. Each scores a pod on a node, and the node with the least cost is the one to prefer."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dra_driver.planning.scheduling.scoring.mix import Mix
from dra_driver.planning.scheduling.scoring.resources import WHOLE, NodeAvailable, PodRequests, first_fit

_TIE = 0.1 / WHOLE  # of nodes that lose alike, the fuller
_DRAIN = 0.4  # where all pods end: the nodes that a pod passes over for a fuller one can then empty
_LONGEST_MEMORY = 1 << 15  # pods
_MOST_SIZES = 512
_KEPT_WORTHS = 1 << 15


class Score(NamedTuple):
    cost: float
    left: NodeAvailable
    """With its GPUs in the order that they had."""


class ScoringPolicy:
    def ordered(self, gpus: Sequence[int]) -> list[int]:
        """The indices of a node's GPUs in the order of its slices, by what each has free."""
        return sorted(range(len(gpus)), key=gpus.__getitem__)

    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        """None if the pod does not fit."""
        raise NotImplementedError

    def on(self, node: NodeAvailable) -> "ScoringPolicy":
        """For one that must know the node's size."""
        return self

    def learn(self, pod: PodRequests) -> bool:
        """Of a pod that has just come. True if earlier scores no longer hold."""
        return False

    def learn_end(self) -> bool:
        """The same, when one of those pods has ended."""
        return False


class CompactFirst(ScoringPolicy):
    """The node with the least GPU free, and on it the fullest GPU."""

    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        left = first_fit(node, pod)
        return left and Score(sum(left.gpus), left)


class LowLoadFirst(ScoringPolicy):
    """The node with the largest part of its GPUs free, and on it the emptiest GPU."""

    def ordered(self, gpus: Sequence[int]) -> list[int]:
        return sorted(range(len(gpus)), key=gpus.__getitem__, reverse=True)

    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        left = first_fit(node, pod)
        return left and Score(-sum(node.gpus) / (len(node.gpus) or 1), left)


class LeastFragmentation(ScoringPolicy):
    """The node where the pod strands the least, judged by the pod sizes seen so far, and on it the fullest GPU."""

    def __init__(self) -> None:
        self._seen = Counter[PodRequests]()
        self._ended = 0
        self._drain = 0.0
        self._due = 1
        self._worth = lru_cache(_KEPT_WORTHS)(Mix({}).worth)

    def score(self, node: NodeAvailable, pod: PodRequests) -> Score | None:
        if not (left := first_fit(node, pod)):
            return None
        kept = NodeAvailable(left.cpu_milli, left.memory_mib, tuple(sorted(left.gpus)))
        return Score(self._worth(node) - self._worth(kept) + (_TIE + self._drain) * sum(left.gpus), left)

    def learn(self, pod: PodRequests) -> bool:
        """The mix is drawn up anew whenever the pods have doubled. Once they are many, the older count for half."""
        self._seen[pod] += 1
        if self._seen.total() < self._due:
            return False
        self._worth = lru_cache(_KEPT_WORTHS)(Mix(dict(self._seen.most_common(_MOST_SIZES))).worth)
        if self._due < _LONGEST_MEMORY:
            self._due *= 2
        else:
            self._seen = +Counter({pod: count // 2 for pod, count in self._seen.items()})
            self._ended //= 2
        return True

    def learn_end(self) -> bool:
        """In tenths, so that scores hold for a while."""
        self._ended += 1
        before = self._drain
        self._drain = _DRAIN * round(self._ended / max(self._ended, self._seen.total()), 1)
        return self._drain != before


POLICIES: dict[str, type[ScoringPolicy]] = {
    each.__name__: each for each in (LeastFragmentation, CompactFirst, LowLoadFirst)
}
