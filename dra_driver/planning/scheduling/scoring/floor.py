"""A real cluster as rooms and shapes, and the nodes to prefer in it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from dra_driver.model.common.objects import Object
from dra_driver.model.hardware.gpu import names_a_partition
from dra_driver.planning.metrics.demand import Need
from dra_driver.planning.scheduling.nodes import why_excluded
from dra_driver.planning.scheduling.scoring.facts import (
    Allocation,
    ClaimFacts,
    GpuFacts,
    Kind,
    PodFacts,
    host_room,
    mode_of,
)
from dra_driver.planning.scheduling.scoring.policies import POLICIES, ScoringPolicy
from dra_driver.planning.scheduling.scoring.rooms import WHOLE, NodeAvailable, PodRequests, first_fit
from dra_driver.planning.slices.resource_slices import pool_names


def shape_on(kind: Kind, pod: PodFacts, needs: Sequence[Need]) -> PodRequests | None:
    """Requests of several sizes all count as the largest."""
    sizes = [size for need in needs if (size := kind.size_of(need))]
    gpus = sum(count for count, _ in sizes)
    milli = max((milli for _, milli in sizes), default=0)
    return PodRequests(pod.cpu_milli, pod.memory_mib, gpus, milli) if len(sizes) == len(needs) else None


@dataclass
class _Site:
    """A node's GPUs of one kind."""

    node: str
    kind: Kind
    gpus: list[tuple[int, bool]] = field(default_factory=list)
    """What is free of each, and whether it is partitioned."""


class Floor:
    def __init__(
        self,
        driver: str,
        nodes: Iterable[Object],
        gpus: Iterable[GpuFacts],
        pods: Iterable[PodFacts],
        claims: Iterable[ClaimFacts],
    ) -> None:
        self.pods = list(pods)
        self.claims = {claim.key: claim for claim in claims}
        self._nodes = {node["metadata"]["name"]: node for node in nodes}
        self._spare = {name: host_room(node) for name, node in self._nodes.items()}
        self._sites = defaultdict[str, dict[Kind, _Site]](dict)
        held = defaultdict(list)
        for allocation in (each for claim in self.claims.values() for each in claim.allocations):
            held[allocation.gpu].append(allocation)
        for gpu in (gpu for gpu in gpus if gpu.node in self._nodes):
            site = self._sites[gpu.node].setdefault(gpu.kind, _Site(gpu.node, gpu.kind))
            site.gpus.append(_left(gpu.kind, [it for at in pool_names(gpu.node, driver) for it in held[at, gpu.name]]))
        self.kinds = {kind for sites in self._sites.values() for kind in sites}

    def count_pods(self, policies: Mapping[Kind, ScoringPolicy]) -> None:
        """Those on their way to a node count as being there, or a burst would all be sent to one."""
        for pod in self.pods:
            if pod.node and pod.node in self._nodes:
                self.book(pod, pod.node, policies)

    def is_allocated(self, pod: PodFacts) -> bool:
        return any(self.claims[key].is_allocated for key in pod.claims or () if key in self.claims)

    def book(self, pod: PodFacts, node: str, policies: Mapping[Kind, ScoringPolicy]) -> None:
        needs = () if self.is_allocated(pod) else pod.needs(self.claims)
        for site in self._sites[node].values() if needs else ():
            shape = shape_on(site.kind, pod, needs or ())
            policy = policies.get(site.kind)
            if shape and policy and (left := first_fit(room := self._room(site, needs or (), policy), shape)):
                site.gpus = [
                    (now, _partitions(needs or ())) if now != was else gpu
                    for gpu, was, now in zip(site.gpus, room.gpus, left.gpus, strict=True)
                ]
                break
        cpu, memory = self._spare[node]
        self._spare[node] = cpu - pod.cpu_milli, memory - pod.memory_mib

    def best_nodes(self, whole: Object, pod: PodFacts, policies: Mapping[Kind, ScoringPolicy]) -> list[str]:
        """The best of each kind come first, since only the scheduler reads a claim's selectors."""
        if (needs := pod.needs(self.claims)) is None or self.is_allocated(pod):
            return []
        shapes = {kind: shape for kind in policies if (shape := shape_on(kind, pod, needs))}
        bids = defaultdict(list)
        for name in (name for name, node in self._nodes.items() if not why_excluded(whole, node)):
            sites = [site for site in self._sites[name].values() if site.kind in shapes]
            cpu, memory = self._spare[name]
            if not needs and not sites and pod.cpu_milli <= cpu and pod.memory_mib <= memory:
                return []  # a pod without GPUs is not drawn to them
            for site in sites:
                policy = policies[site.kind]
                if bid := policy.bid(self._room(site, needs, policy), shapes[site.kind]):
                    bids[site.kind].append((type(policy).__name__, bid.cost, name))
        ranks = zip_longest(*map(sorted, bids.values()))
        return list(dict.fromkeys(name for rank in ranks for _, _, name in sorted(filter(None, rank))))

    def _room(self, site: _Site, needs: Sequence[Need], policy: ScoringPolicy) -> NodeAvailable:
        """A GPU has shares or partitions, never both."""
        site.gpus.sort(reverse=not policy.fullest_first)
        kept_for = (False, True) if not needs else (_partitions(needs),)
        free = (free if free == WHOLE or is_partitioned in kept_for else 0 for free, is_partitioned in site.gpus)
        return NodeAvailable(*self._spare[site.node], tuple(free))


def _partitions(needs: Sequence[Need]) -> bool:
    return any(mode_of(need) == "MIG" for need in needs)


def _left(kind: Kind, held: Sequence[Allocation]) -> tuple[int, bool]:
    partitions = {each.device: each for each in held if names_a_partition(each.device)}
    parts = [each.parts_of(kind) for each in partitions.values() or held]
    return max(0, WHOLE - max(map(sum, zip(*parts, strict=True)), default=0)), bool(partitions)


class Policies:
    """One for each kind of GPU whose pool has a placement, taught every pod once."""

    def __init__(self) -> None:
        self._taught: dict[tuple[Kind, str], tuple[ScoringPolicy, set[str]]] = {}

    def on(self, floor: Floor, placements: Mapping[str, str]) -> dict[Kind, ScoringPolicy]:
        """`placements` are by pool."""
        wanted = [(kind, placements[kind.pool]) for kind in floor.kinds if kind.pool in placements and kind.offers]
        self._taught = {key: self._taught.get(key) or (POLICIES[key[1]](), set()) for key in wanted}
        present = {pod.uid for pod in floor.pods}
        for (kind, _), (policy, seen) in self._taught.items():
            seen.intersection_update(present)
            for pod in (pod for pod in floor.pods if pod.uid not in seen):
                if (needs := pod.needs(floor.claims)) is not None:
                    seen.add(pod.uid)
                    if needs and (shape := shape_on(kind, pod, needs)):
                        policy.learn(shape)
        return {kind: policy for (kind, _), (policy, _) in self._taught.items()}


def as_trace(
    nodes: Sequence[Object], gpus: Sequence[GpuFacts], pods: Iterable[PodFacts], claims: Iterable[ClaimFacts]
) -> tuple[list[NodeAvailable], list[PodRequests]]:
    """The GPU nodes, emptied, and the pods that are on them or wait for GPUs.

    A pod's size is its part of a GPU of its node, or else of the commonest kind that could take it.
    """
    by_key = {claim.key: claim for claim in claims}
    on_node = defaultdict(list)
    for gpu in (gpu for gpu in gpus if gpu.kind.offers):
        on_node[gpu.node].append(gpu.kind)
    commonest = [kind for kind, _ in Counter(kind for each in on_node.values() for kind in each).most_common()]
    counts = ((node, len(on_node.get(node["metadata"]["name"], ()))) for node in nodes)
    rooms = [NodeAvailable(*host_room(node), (WHOLE,) * count) for node, count in counts if count]
    shapes = list[PodRequests]()
    for pod in pods:
        if (needs := pod.needs(by_key)) is not None:
            kinds = [*on_node.get(pod.node or "", ()), *(commonest if needs else ())]
            shapes += [shape for kind in kinds if (shape := shape_on(kind, pod, needs))][:1]
    return rooms, shapes
