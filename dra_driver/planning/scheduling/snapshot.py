"""A cluster at one moment, as the scheduler sees it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from dra_driver.model.common.indexer import Indexer
from dra_driver.model.common.names import CLASS_RESOURCE_PREFIX, EXTENDED_RESOURCE, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import EXTENDED, ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.request import DeviceRequest, ExactRequest, expressions
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.scheduling.node_info import NodeInfo, ResourcePool
from dra_driver.planning.scheduling.taints import TaintRule, with_taints
from dra_driver.planning.slices.resource_slices import pool_names

_T = TypeVar("_T")
_KEPT_REQUESTS = 256


class PodClaim(NamedTuple):
    entry: str
    """The pod's name for it."""
    claim: ResourceClaim | None
    requests: Sequence[DeviceRequest]
    """The claim's, or else its template's."""
    missing: str = ""
    """If there is neither, the kind and name of the one that the pod names."""

    @property
    def is_allocated(self) -> bool:
        return bool(self.claim and self.claim.results)


class SnapshotCache(Indexer):
    """Snapshots that share one share each NodeInfo that has not changed, and so all that has been worked out of it."""

    def __init__(self) -> None:
        super().__init__()
        self.nodes: Mapping[str, tuple[object, NodeInfo]] = {}
        """Each with what it was made of, as are the next."""
        self.pools: Mapping[str, tuple[object, ResourcePool]] = {}
        self._by_request: tuple[object, dict[ExactRequest, Any]] | None = None

    def by_request(self, *inputs: object) -> dict[ExactRequest, Any]:
        """For the caller to fill with what follows from a request and `inputs`. It is new when those have changed."""
        last = self._by_request
        kept = _reused(last if last and len(last[1]) < _KEPT_REQUESTS else None, lambda *_: {}, *inputs)
        self._by_request = kept
        return kept[1]


@dataclass(frozen=True)
class Snapshot:
    """What a caller does not need may be left out."""

    driver: str
    node_objects: Sequence[Object] = ()
    slices: Sequence[ResourceSlice] = ()
    classes: Sequence[Object] = ()
    claims: Sequence[ResourceClaim] = ()
    pods: Sequence[Pod] = ()
    """Those that have not ended."""
    rules: Sequence[TaintRule] = ()
    templates: Sequence[ResourceClaim] = ()
    cache: SnapshotCache = field(default_factory=SnapshotCache, compare=False, repr=False)

    @cached_property
    def nodes(self) -> dict[str, NodeInfo]:
        """In the order of their names."""
        objects = {node["metadata"]["name"]: node for node in self.node_objects}
        slices = defaultdict(list)
        for each in with_taints(self.slices, self.rules) if self.rules else self.slices:
            slices[each.node].append(each)
        by_pool = self.cache.grouped(self.claims, _pools_of, self.driver)
        pools = {}
        nodes = {}
        for name in sorted(objects):
            own, other = pool_names(name, self.driver)
            claims = by_pool.get(own, ()) + by_pool.get(other, ()) if slices[name] else ()
            pools[name] = _reused(self.cache.pools.get(name), ResourcePool, self.driver, slices[name])
            pods = self._pods_by_node.get(name, ())
            nodes[name] = _reused(self.cache.nodes.get(name), _node_info, objects[name], pools[name][1], pods, claims)
        self.cache.pools = pools
        self.cache.nodes = nodes
        return {name: node for name, (_, node) in nodes.items()}

    @property
    def unbound(self) -> Sequence[Pod]:
        return [pod for node, pods in self._pods_by_node.items() if not node for pod in pods]

    @cached_property
    def awaiting_allocation(self) -> list[Pod]:
        """Each pod with a claim that is not allocated yet, and a few others, such as those with another driver's."""
        elsewhere = (pod for node, pods in self._pods_by_node.items() if node not in self.nodes for pod in pods)
        return [*elsewhere, *(pod for node in self.nodes.values() for pod in node.awaiting_allocation)]

    @cached_property
    def _pods_by_node(self) -> Mapping[str | None, tuple[Pod, ...]]:
        return self.cache.grouped(self.pods, _node_of)

    @cached_property
    def class_selectors(self) -> dict[str, tuple[str, ...]]:
        return {each["metadata"]["name"]: expressions(each["spec"]) for each in self.classes}

    @cached_property
    def gpu_classes(self) -> set[str]:
        """The names of those that select the driver's devices, and the usual ones even if they are missing."""
        return {GPU_CLASS, MIG_CLASS, SHARE_CLASS, *DeviceClasses.of(self.classes, self.driver).ours}

    @cached_property
    def extended_class(self) -> Object | None:
        """The one for nvidia.com/gpu."""
        return self._extended_classes.get(EXTENDED_RESOURCE)

    def class_of_resource(self, resource: str) -> str | None:
        """The name of the one that serves an extended resource."""
        if resource.startswith(CLASS_RESOURCE_PREFIX):
            return resource.removeprefix(CLASS_RESOURCE_PREFIX)
        found = self._extended_classes.get(resource)
        return str(found["metadata"]["name"]) if found else None

    @cached_property
    def _extended_classes(self) -> dict[str | None, Object]:
        """By resource. Of several, the scheduler takes the newest, then the first by name."""
        found = sorted(self.classes, key=lambda each: each["metadata"]["name"], reverse=True)
        found.sort(key=lambda each: each["metadata"].get("creationTimestamp", ""))
        return {each["spec"].get("extendedResourceName"): each for each in found}

    def claims_of(self, pod: Pod) -> list[PodClaim]:
        """Its nvidia.com/gpu is a request for whole GPUs, whether or not the scheduler has made a claim for it."""
        found = []
        for entry in (each for each in pod.claims if each.name != EXTENDED):
            claim = self.claim(pod.namespace, entry.claim)
            if source := claim or self._templates.get((pod.namespace, entry.template)):
                found.append(PodClaim(entry.name, claim, [it._replace(claim=entry.name) for it in source.requests]))
            else:
                missing = (
                    f"ResourceClaimTemplate {entry.template}" if entry.template else f"ResourceClaim {entry.claim}"
                )
                found.append(PodClaim(entry.name, None, (), missing))
        if pod.gpus:
            whole = ExactRequest(GPU_CLASS, count=pod.gpus, name=EXTENDED_RESOURCE)
            claim = self.claim(pod.namespace, pod.claim_names.get(EXTENDED))
            found.append(PodClaim(EXTENDED_RESOURCE, claim, [DeviceRequest(whole.name, whole.name, (whole,))]))
        return found

    def is_allocated(self, pod: Pod) -> bool:
        """Whether any of its claims is."""
        claims = (self.claim(pod.namespace, each.claim) for each in pod.claims)
        return any(claim and claim.results for claim in claims)

    def requests_in(self, claims: Iterable[PodClaim]) -> list[DeviceRequest]:
        """With nvidia.com/gpu on the class that stands for it."""
        name = self.extended_class["metadata"]["name"] if self.extended_class else GPU_CLASS
        return on_class((request for each in claims for request in each.requests), name)

    def requests_of(self, pod: Pod) -> list[DeviceRequest] | None:
        """None if a claim of the pod is missing, or is another driver's."""
        claims = self.claims_of(pod)
        requests = self.requests_in(claims)
        is_ours = all(each.device_class in self.gpu_classes for request in requests for each in request.alternatives)
        return requests if is_ours and not any(each.missing for each in claims) else None

    def claim(self, namespace: str, name: str | None) -> ResourceClaim | None:
        found = self._claims.get((namespace, name))
        return found[-1] if found else None

    @cached_property
    def _claims(self) -> Mapping[tuple[str, str | None], tuple[ResourceClaim, ...]]:
        return self.cache.grouped(self.claims, _name_of)

    @cached_property
    def _templates(self) -> dict[tuple[str, str | None], ResourceClaim]:
        return {(each.namespace, each.name): each for each in self.templates}


def _pools_of(claim: ResourceClaim, driver: str) -> set[str]:
    return {each.pool for each in claim.held(driver)}


def _name_of(claim: ResourceClaim) -> list[tuple[str, str | None]]:
    return [(claim.namespace, claim.name)]


def _node_of(pod: Pod) -> list[str | None]:
    return [pod.node_name]


def _node_info(node: Object, pool: ResourcePool, pods: Sequence[Pod], claims: Sequence[ResourceClaim]) -> NodeInfo:
    return NodeInfo(node, pool, {each.uid: each for each in pods}, [*{id(each): each for each in claims}.values()])


def _reused(last: tuple[object, _T] | None, make: Callable[..., _T], *parts: object) -> tuple[object, _T]:
    return last if last and last[0] == parts else (parts, make(*parts))


def on_class(requests: Iterable[DeviceRequest], name: str) -> list[DeviceRequest]:
    """With a pod's request for nvidia.com/gpu on that class."""
    return [
        each._replace(alternatives=(replace(each.alternatives[0], device_class=name),))
        if each.claim == EXTENDED_RESOURCE
        else each
        for each in requests
    ]
