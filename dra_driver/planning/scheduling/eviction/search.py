"""Finding the fewest pods whose eviction meets a goal, and whose replacements fit elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple

from dra_driver.model.common.names import TRANSLATED_LABEL
from dra_driver.model.common.objects import Object, matches_labels
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules, Obstacle
from dra_driver.planning.scheduling.node_info import NodeInfo, users_of
from dra_driver.planning.scheduling.nodes import is_ready, why_excluded
from dra_driver.planning.scheduling.selectors import UnreadableSelectorError
from dra_driver.planning.scheduling.snapshot import Snapshot

_MOST_SETS = 300  # of one size, on one GPU or node


class Goal(NamedTuple):
    """Devices for `requests`, or else a GPU with no tenants."""

    requests: Sequence[DeviceRequest] = ()
    pod: Pod | None = None
    """The one that has those requests."""
    is_whole_node: bool = False

    @property
    def spans_gpus(self) -> bool:
        return self.is_whole_node or sum(max(it.count or 2 for it in each.alternatives) for each in self.requests) > 1

    def suits(self, node: NodeInfo) -> bool:
        if self.pod:
            is_open = not why_excluded(self.pod, node.node)
        else:
            is_open = is_ready(node.node) and not node.node["spec"].get("unschedulable")
        return is_open and bool(node.tenants) and not (self.is_whole_node and node.tainted)


class EvictionPlan(NamedTuple):
    node: str
    gpus: Set[str]
    """Those that must take no new claims meanwhile."""
    evictions: Sequence[tuple[Pod, str]]
    """Each pod, with a node that could take its replacement."""


@dataclass(frozen=True)
class Search:
    snapshot: Snapshot
    rules: EvictionRules
    most_moves: int
    nodes: Set[str] | None = None
    """The only ones on which to make room."""
    confined: Set[tuple[str, str]] = frozenset()
    """By node and name, the GPUs whose pools are outside their maintenance windows."""
    _fitting_nodes: dict[tuple[DeviceRequest, ...], list[NodeInfo]] = field(default_factory=dict, init=False)

    def waiting(self) -> list[Goal]:
        """For the pods that wait for GPUs alone, the most urgent first."""
        pods = [pod for pod in self.snapshot.pods if pod.is_unschedulable and not (pod.is_terminating or pod.node_name)]
        pods.sort(key=lambda pod: (-pod.priority, pod.created, str(pod)))
        free = (pod for pod in pods if not (self.snapshot.is_allocated(pod) or self.is_tied(pod)))
        return [goal for goal in (Goal(self.snapshot.requests_of(pod) or (), pod) for pod in free) if goal.requests]

    def is_tied(self, pod: Pod) -> bool:
        """Whether constraints that are not checked here, its own or another pod's, may keep it off a node."""
        return pod.has_other_constraints or any(matches_labels(each, pod.labels) for each in self._anti_affinity)

    def node_that_meets(self, goal: Goal) -> NodeInfo | None:
        """With no eviction."""
        return next((node for node in self._nodes_for(goal) if self.is_met(goal, node)), None)

    def is_met(self, goal: Goal, node: NodeInfo, moved: Set[str] = frozenset(), gpus: Set[str] | None = None) -> bool:
        """Once the pods with those UIDs have gone, and on `gpus` alone."""
        if goal.requests:
            left = node.without(moved | node.terminating)
            return left.has_resources_for([goal.pod] if goal.pod else []) and self._fits(left, goal.requests, gpus)
        idle = [node.tenants[gpu] <= moved and (gpus is None or gpu in gpus) for gpu in node.untainted]
        return all(idle) if goal.is_whole_node else any(idle)

    def attempts(self, goal: Goal) -> Iterator[EvictionPlan | Obstacle]:
        """One for each set of pods whose eviction would meet the goal: the smallest first, then by priority."""
        nodes = self._nodes_for(goal)
        for size in range(1, self.most_moves + 1):
            sets = [(node, moved) for node in nodes for moved in _sets_to_move(goal, node, size)]
            for node, moved in sorted(sets, key=lambda each: _importance(*each)):
                idle = {gpu for gpu in node.untainted if goal.spans_gpus and not node.tenants[gpu]}
                gpus = gpus_of(node, moved) | idle
                if self.is_met(goal, node, moved, gpus):
                    yield self.attempt(goal, node, sorted((node.pods[uid] for uid in moved), key=str), gpus)

    def attempt(self, goal: Goal, source: NodeInfo, pods: Sequence[Pod], gpus: Set[str]) -> EvictionPlan | Obstacle:
        """No replacement is planned on a tainted GPU, whatever it tolerates: that may be about to be drained."""
        if tainted := source.tainted & gpus:
            return Obstacle("TaintedGpu", min(tainted), source.name)
        if confined := [gpu for gpu in gpus if (source.name, gpu) in self.confined]:
            return Obstacle("Window", min(confined), source.name)
        if obstacle := next(self.rules.obstacles(pods), None):
            return obstacle
        emptied = source.without(source.terminating | {pod.uid for pod in pods})
        beside_goal = [goal.pod] if goal.pod else []
        arriving = defaultdict[str, list[tuple[Pod, Sequence[DeviceRequest]]]](list)
        evictions = []
        for pod in pods:
            if not (requests := requests_of_replacement(self.snapshot, pod)):
                return Obstacle("NoTemplate", str(pod))
            # Wherever the plan has room for it, the scheduler may put it on another GPU of the same node.
            if self._fits(source, requests, source.tenants.keys() - gpus):
                beside_goal.append(pod)
                if not emptied.has_resources_for(beside_goal):
                    return Obstacle("CouldReturn", str(pod))
            is_tied = self.is_tied(pod)
            for node in (source, *(() if is_tied else self._others_for(requests, source))):
                both = [*arriving[node.name], (pod, requests)]
                together = [it._replace(claim=f"{each.uid}/{it.claim}") for each, own in both for it in own]
                if node is source:
                    fits = self._fits(node, together, node.untainted - gpus)
                else:
                    fits = node.has_resources_for([it for it, _ in both]) and self._fits(node, together, node.untainted)
                if fits and not why_excluded(pod, node.node):
                    arriving[node.name] = both
                    evictions.append((pod, node.name))
                    break
            else:
                return Obstacle("NoRoomOnItsNode" if is_tied else "NoRoom", str(pod))
        return EvictionPlan(source.name, gpus, evictions)

    def has_room(self, pod: Pod, requests: Sequence[DeviceRequest], target: NodeInfo, gpu: str) -> bool:
        """On that one GPU, for the replacement of a running pod, which has those requests."""
        is_its_node = target.name == pod.node_name
        is_open = is_its_node or (not self.is_tied(pod) and target.has_resources_for([pod]))
        if not (is_open and gpu in target.untainted) or why_excluded(pod, target.node):
            return False
        return self._fits(target, requests, {gpu})

    def _nodes_for(self, goal: Goal) -> list[NodeInfo]:
        chosen = (node for name, node in self.snapshot.nodes.items() if self.nodes is None or name in self.nodes)
        return [node for node in chosen if goal.suits(node)]

    def _fits(self, node: NodeInfo, requests: Sequence[DeviceRequest], gpus: Set[str] | None = None) -> bool:
        try:
            return bool(Allocator(self.snapshot).allocate(node, requests, gpus))
        except UnreadableSelectorError:
            return False

    def _others_for(self, requests: Sequence[DeviceRequest], source: NodeInfo) -> Iterator[NodeInfo]:
        key = tuple(requests)
        if key not in self._fitting_nodes:
            self._fitting_nodes[key] = [node for node in self.snapshot.nodes.values() if self._fits(node, requests)]
        return (node for node in self._fitting_nodes[key] if node is not source)

    @cached_property
    def _anti_affinity(self) -> list[Object]:
        terms = (term for pod in self.snapshot.pods if pod.node_name for term in pod.constraints.anti_affinity)
        selectors = {repr(each): each["labelSelector"] for each in terms if "labelSelector" in each}
        return list(selectors.values())


def requests_of_replacement(snapshot: Snapshot, pod: Pod) -> list[DeviceRequest] | None:
    """By the templates as they are now. Those of a translated pod are made anew for it."""
    if TRANSLATED_LABEL not in pod.labels:
        pod = pod._replace(claims=tuple(each._replace(claim=None) for each in pod.claims))
    return snapshot.requests_of(pod)


def gpus_of(node: NodeInfo, uids: Set[str]) -> frozenset[str]:
    return frozenset(gpu for gpu, tenants in node.tenants.items() if tenants & uids)


def _importance(node: NodeInfo, moved: Set[str]) -> tuple[int, str, list[str]]:
    pods = [node.pods[uid] for uid in moved]
    return max(pod.priority for pod in pods), node.name, sorted(map(str, pods))


def _sets_to_move(goal: Goal, node: NodeInfo, size: int) -> set[frozenset[str]]:
    """Some tenants of one GPU, or all tenants of several."""
    busy = [uids for uids in node.tenants.values() if uids]
    sets = set(busy)
    if goal.is_whole_node:
        sets = {frozenset[str]().union(*busy)}
    elif goal.spans_gpus:
        few = sorted((uids for uids in sets if len(uids) <= size), key=sorted)
        groups = (group for count in range(2, len(few) + 1) for group in combinations(few, count))
        sets |= {frozenset[str]().union(*group) for group in islice(groups, _MOST_SETS)}
    memory = Counter[str]()
    for claim in node.claims:
        in_shares = sum((each.consumed_capacity or {}).get("memory", 0) for each in claim.results)
        memory.update(dict.fromkeys(users_of(claim), in_shares))
    for uids in busy if goal.requests else ():
        largest_first = sorted(uids, key=lambda uid: (-memory[uid], uid))
        sets |= set(map(frozenset, islice(combinations(largest_first, size), _MOST_SETS)))
    return {each for each in sets if len(each) == size and each <= node.pods.keys()}
