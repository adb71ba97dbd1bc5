"""The nodes that a pod should prefer, by the placement policies of their pools."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.node_info import ConsumedDevice
from dra_driver.planning.scheduling.nodes import why_excluded
from dra_driver.planning.scheduling.scoring.gate import WEIGHTS
from dra_driver.planning.scheduling.scoring.policies import POLICIES, ScoringPolicy
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests
from dra_driver.planning.scheduling.scoring.thousandths import GpuType, RequestSizes, available_gpus
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError
from dra_driver.planning.scheduling.snapshot import Snapshot

# These keep one tenant's requests from holding up everyone's pods.
_MOST_NODES_TRIED = 32
_MOST_ALTERNATIVES = 16
_MOST_STEPS = 2000


class PolicyCache:
    """A policy for each type of GPU whose pool has a placement. It outlasts snapshots, and learns of each pod once."""

    def __init__(self) -> None:
        self._policies: dict[tuple[GpuType, str], tuple[ScoringPolicy, dict[str, bool]]] = {}
        """With whether it has learnt of each pod that it has seen, by UID."""

    def updated(
        self, snapshot: Snapshot, sizes: RequestSizes, placements: Mapping[str, str]
    ) -> dict[GpuType, ScoringPolicy]:
        wanted = [(each, placements[each.pool]) for each in sizes.types if each.pool in placements]
        self._policies = {key: self._policies.get(key) or (POLICIES[key[1]](), {}) for key in wanted}
        present = {pod.uid for pod in snapshot.pods}
        for (gpu_type, _), (policy, seen) in self._policies.items():
            for uid in seen.keys() - present:
                if seen.pop(uid):
                    policy.learn_end()
            for pod in (pod for pod in snapshot.pods if pod.uid not in seen):
                requests = _requests_of(snapshot, pod)
                size = requests and sizes.of(gpu_type, requests)
                if requests is not None:
                    seen[pod.uid] = bool(size)
                if size:
                    policy.learn(PodRequests(pod.cpu_milli, pod.memory_mib, size.gpus, size.gpu_milli))
        return {gpu_type: policy for (gpu_type, _), (policy, _) in self._policies.items()}


class Scorer:
    """Pods that are on their way to a node count as being there, or a burst would all be sent to one."""

    def __init__(self, snapshot: Snapshot, placements: Mapping[str, str], cache: PolicyCache) -> None:
        """`placements` are by pool."""
        self.snapshot = snapshot
        self._allocator = Allocator(snapshot, most_steps=_MOST_STEPS)
        self._sizes = RequestSizes(snapshot)
        self._policies = cache.updated(snapshot, self._sizes, placements)
        self._nodes = dict(snapshot.nodes)
        self._available = {name: available_gpus(node) for name, node in self._nodes.items()}
        for pod in snapshot.pods:
            if pod.node_name in self._nodes and (pod.claims or pod.gpus) and not snapshot.is_allocated(pod):
                self.assume(pod, pod.node_name)

    def assume(self, pod: Pod, name: str) -> None:
        allocated = self._allocate(name, _requests_of(self.snapshot, pod) or ())
        self._nodes[name] = self._nodes[name].assuming(pod, allocated or ())
        self._available[name] = available_gpus(self._nodes[name])

    def best_nodes(self, pod: Pod) -> list[str]:
        """The best first. The allocator tries only those with the best scores."""
        requests = _requests_of(self.snapshot, pod)
        if requests is None or self.snapshot.is_allocated(pod):
            return []
        tried = self._ranked(pod, requests)[:_MOST_NODES_TRIED]
        return list(islice((name for name in tried if self._allocate(name, requests) is not None), len(WEIGHTS)))

    def _ranked(self, pod: Pod, requests: Sequence[DeviceRequest]) -> list[str]:
        """The types of GPU take turns, since the scores of one say nothing about another's."""
        sizes = {each: self._sizes.of(each, requests) for each in self._policies}
        scores = defaultdict(list)
        for name, node in self._nodes.items():
            if why_excluded(pod, node.node):
                continue
            steered = self._available[name].keys() & sizes.keys()
            if not (requests or steered) and node.has_resources_for([pod]):
                return []  # a pod without GPUs is not drawn to them
            for gpu_type in steered:
                if not (size := sizes[gpu_type]):
                    continue
                policy = self._policies[gpu_type]
                gpus = self._available[name][gpu_type]
                free = [0 if requests and gpu.devices.isdisjoint(size.devices) else gpu.free for gpu in gpus]
                in_order = tuple(free[index] for index in policy.ordered(free))
                available = NodeAvailable(node.free_cpu_milli, node.free_memory_mib, in_order)
                requested = PodRequests(pod.cpu_milli, pod.memory_mib, size.gpus, size.gpu_milli)
                if score := policy.score(available, requested):
                    scores[gpu_type].append((type(policy).__name__, score.cost, name))
        ranks = zip_longest(*map(sorted, scores.values()))
        return list(dict.fromkeys(name for rank in ranks for _, _, name in sorted(filter(None, rank))))

    def _allocate(self, name: str, requests: Sequence[DeviceRequest]) -> list[ConsumedDevice] | None:
        with suppress(UnreadableSelectorError):
            return self._allocator.allocate(self._nodes[name], requests)
        return None


def _requests_of(snapshot: Snapshot, pod: Pod) -> Sequence[DeviceRequest] | None:
    requests = snapshot.requests_of(pod)
    return requests if sum(len(each.alternatives) for each in requests or ()) <= _MOST_ALTERNATIVES else None
