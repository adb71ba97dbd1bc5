"""The nodes that a pod should prefer, by the placement policies of their pools."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice, zip_longest
from weakref import WeakKeyDictionary

from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.node_info import ConsumedDevice, NodeInfo
from dra_driver.planning.scheduling.nodes import why_excluded
from dra_driver.planning.scheduling.scoring.gate import WEIGHTS
from dra_driver.planning.scheduling.scoring.pod_placement import placement_of
from dra_driver.planning.scheduling.scoring.policies import POLICIES, ScoringPolicy
from dra_driver.planning.scheduling.scoring.resources import NodeAvailable, PodRequests
from dra_driver.planning.scheduling.scoring.thousandths import GpuType, RequestSize, RequestSizes, available_gpus
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError
from dra_driver.planning.scheduling.snapshot import Snapshot

# These keep one tenant's requests from holding up everyone's pods.
_MOST_NODES_TRIED = 32
_MOST_ALTERNATIVES = 16
_MOST_STEPS = 2000
_KEPT_SHAPES = 16
_OF_A_POD = {name: POLICIES[name]() for name in ("CompactFirst", "LowLoadFirst")}

_Costs = WeakKeyDictionary[NodeInfo, Mapping[GpuType | None, tuple[str, float]]]


class PolicyCache:
    """A policy for each type of GPU whose pool has a placement. It outlasts snapshots, and learns of each pod once."""

    def __init__(self) -> None:
        self._policies: dict[tuple[GpuType, str], tuple[ScoringPolicy, dict[str, bool]]] = {}
        """With whether it has learnt of each pod that it has seen, by UID."""
        self._costs: dict[Hashable, _Costs] = {}

    def costs(self, shape: Hashable) -> _Costs:
        """For the caller to fill. `shape` is all that they depend on, but for the node and what the policies learn."""
        found = self._costs.pop(shape, None) or _Costs()
        self._costs = dict(list(self._costs.items())[1 - _KEPT_SHAPES :]) | {shape: found}
        return found

    def updated(
        self, snapshot: Snapshot, sizes: RequestSizes, placements: Mapping[str, str]
    ) -> dict[GpuType, ScoringPolicy]:
        wanted = [(each, placements[each.pool]) for each in sizes.types if each.pool in placements]
        self._policies = {key: self._policies.get(key) or (POLICIES[key[1]](), {}) for key in wanted}
        present = {pod.uid for pod in snapshot.pods}
        for (gpu_type, _), (policy, seen) in self._policies.items():
            for uid in seen.keys() - present:
                if seen.pop(uid) and policy.learn_end():
                    self._costs = {}
            for pod in (pod for pod in snapshot.pods if pod.uid not in seen):
                requests = _requests_of(snapshot, pod)
                size = requests and sizes.of(gpu_type, requests)
                if requests is not None:
                    seen[pod.uid] = bool(size)
                if size and policy.learn(PodRequests(pod.cpu_milli, pod.memory_mib, size.gpus, size.gpu_milli)):
                    self._costs = {}
        return {gpu_type: policy for (gpu_type, _), (policy, _) in self._policies.items()}


class Scorer:
    """Pods that are on their way to a node count as being there, or a burst would all be sent to one."""

    def __init__(self, snapshot: Snapshot, placements: Mapping[str, str], cache: PolicyCache) -> None:
        """`placements` are by pool."""
        self.snapshot = snapshot
        self._allocator = Allocator(snapshot, most_steps=_MOST_STEPS)
        self._sizes = RequestSizes(snapshot)
        self._cache = cache
        self._policies = cache.updated(snapshot, self._sizes, placements)
        self._nodes = dict(snapshot.nodes)
        for pod in snapshot.awaiting_allocation:
            if pod.node_name in self._nodes and (pod.claims or pod.gpus) and not snapshot.is_allocated(pod):
                self.assume(pod, pod.node_name)

    def assume(self, pod: Pod, name: str) -> None:
        allocated = self._allocate(self._nodes[name], _requests_of(self.snapshot, pod) or ())
        self._nodes[name] = self._nodes[name].assuming(pod, allocated or ())

    def best_nodes(self, pod: Pod, nodes: Mapping[str, NodeInfo] | None = None) -> list[str]:
        """The best first. The allocator tries only those with the best scores. `nodes` stand in for the snapshot's."""
        requests = _requests_of(self.snapshot, pod)
        if requests is None or self.snapshot.is_allocated(pod):
            return []
        nodes = self._nodes if nodes is None else nodes
        tried = islice(self._ranked(pod, requests, nodes), _MOST_NODES_TRIED)
        return list(islice((name for name in tried if self._allocate(nodes[name], requests) is not None), len(WEIGHTS)))

    def _ranked(self, pod: Pod, requests: Sequence[DeviceRequest], nodes: Mapping[str, NodeInfo]) -> Iterator[str]:
        """The types of GPU take turns, since the scores of one say nothing about another's."""
        policies = self._policies_for(pod) if requests else self._policies
        sizes = {each: self._sizes.of(each, requests) for each in policies}
        needs = repr(pod.node_constraints), pod.cpu_milli, pod.memory_mib, bool(requests)
        known = self._cache.costs((needs, *policies.items(), *sizes.values()))
        scores = defaultdict(list)
        for name, node in nodes.items():
            costs = known.get(node)
            if costs is None:
                known[node] = costs = dict(_costs(pod, node, policies, sizes, has_gpus=bool(requests)))
            if None in costs:
                return  # a pod without GPUs is not drawn to them
            for gpu_type, cost in costs.items():
                scores[gpu_type].append((*cost, name))
        seen = set()
        for rank in zip_longest(*map(sorted, scores.values())):
            for _, _, name in sorted(filter(None, rank)):
                if name not in seen:
                    seen.add(name)
                    yield name

    def _policies_for(self, pod: Pod) -> Mapping[GpuType, ScoringPolicy]:
        """A pod that has a placement of its own is steered in every pool."""
        if not (own := placement_of(pod.annotations)):
            return self._policies
        everywhere = dict.fromkeys(self._sizes.types, _OF_A_POD[own.node or "CompactFirst"])
        return everywhere if own.node else everywhere | self._policies

    def _allocate(self, node: NodeInfo, requests: Sequence[DeviceRequest]) -> list[ConsumedDevice] | None:
        with suppress(UnreadableSelectorError):
            return self._allocator.allocate(node, requests)
        return None


def _costs(
    pod: Pod,
    node: NodeInfo,
    policies: Mapping[GpuType, ScoringPolicy],
    sizes: Mapping[GpuType, RequestSize | None],
    *,
    has_gpus: bool,
) -> Iterator[tuple[GpuType | None, tuple[str, float]]]:
    """For each type of GPU on which it fits. The type is None where it needs no GPU, and fits beside no steered one."""
    if why_excluded(pod, node.node):
        return
    steered = {gpu_type: gpus for gpu_type, gpus in available_gpus(node).items() if gpu_type in policies}
    if not (has_gpus or steered) and node.has_resources_for([pod]):
        yield None, ("", 0)
    for gpu_type, gpus in steered.items():
        if not (size := sizes[gpu_type]):
            continue
        policy = policies[gpu_type]
        free = [0 if has_gpus and gpu.devices.isdisjoint(size.devices) else gpu.free for gpu in gpus]
        in_order = tuple(free[index] for index in policy.ordered(free))
        available = NodeAvailable(node.free_cpu_milli, node.free_memory_mib, in_order)
        requested = PodRequests(pod.cpu_milli, pod.memory_mib, size.gpus, size.gpu_milli)
        if score := policy.score(available, requested):
            yield gpu_type, (type(policy).__name__, score.cost)


def _requests_of(snapshot: Snapshot, pod: Pod) -> Sequence[DeviceRequest] | None:
    requests = snapshot.requests_of(pod)
    return requests if sum(len(each.alternatives) for each in requests or ()) <= _MOST_ALTERNATIVES else None
