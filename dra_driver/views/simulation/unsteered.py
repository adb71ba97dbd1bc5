"""kube-scheduler left to itself: by its default scores for CPU and memory, and on the node the first GPU that fits."""

from dataclasses import dataclass

from dra_driver.planning.scheduling.scoring.policies import Score, ScoringPolicy
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests, first_fit


@dataclass(frozen=True)
class Unsteered(ScoringPolicy):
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
