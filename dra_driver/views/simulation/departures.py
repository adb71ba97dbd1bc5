"""One run of a trace by its own times: pods come and go, and one that fits nowhere is dropped."""

import random
from collections.abc import Sequence
from itertools import accumulate

from dra_driver.model.common.errors import DriverError
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable
from dra_driver.views.simulation.packer import Binding, Packer
from dra_driver.views.simulation.replay import POLICIES
from dra_driver.views.simulation.trace import TimedPod

_MOST_NODES = 5000


def allocated_time(
    nodes: Sequence[NodeAvailable], pods: Sequence[TimedPod], load: float, policy: str, seed: int
) -> float:
    """In percent of the GPU time that the pods request. At their peak, they request `load` percent of the GPUs."""
    lasting = [each for each in pods if each.seconds]
    starts = [(each.created, True, number) for number, each in enumerate(lasting)]
    ends = [(each.created + each.seconds, False, number) for number, each in enumerate(lasting)]
    events = sorted(starts + ends)
    changes = (lasting[number].requests.gpu_demand * (1 if is_start else -1) for _, is_start, number in events)
    cluster = _cluster_of(nodes, max(accumulate(changes)) * 100 / load, random.Random(seed))
    packer = Packer(cluster, POLICIES[policy]([each.requests for each in pods]))
    bindings = dict[int, Binding | None]()
    for _, is_start, number in events:
        if is_start:
            bindings[number] = packer.place(lasting[number].requests)
        else:
            packer.end(bindings[number])
    served = sum(each.gpu_time for number, each in enumerate(lasting) if bindings[number])
    return 100 * served / sum(each.gpu_time for each in lasting)


def _cluster_of(nodes: Sequence[NodeAvailable], gpu_milli: float, chance: random.Random) -> list[NodeAvailable]:
    """Nodes in a random order, and the same again if need be, until they have that much."""
    cluster = list[NodeAvailable]()
    while len(cluster) < _MOST_NODES:
        for node in chance.sample(nodes, len(nodes)):
            cluster.append(node)
            gpu_milli -= sum(node.gpus)
            if gpu_milli <= 0:
                return cluster
    raise DriverError(f"the pods would need more than {_MOST_NODES} nodes at that load; give a higher --load")
