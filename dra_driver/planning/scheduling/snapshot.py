"""A cluster at one moment, as the scheduler sees it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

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

    @cached_property
    def nodes(self) -> dict[str, NodeInfo]:
        """In the order of their names."""
        objects = {node["metadata"]["name"]: node for node in self.node_objects}
        slices = defaultdict(list)
        for each in with_taints(self.slices, self.rules):
            slices[each.node].append(each)
        pods = defaultdict[str | None, dict[str, Pod]](dict)
        for pod in self.pods:
            pods[pod.node_name][pod.uid] = pod
        node_of_pool = {pool: node for node in slices for pool in pool_names(node, self.driver)}
        claims = defaultdict(list)
        for claim in self.claims:
            for node in {node_of_pool.get(result.pool) for result in claim.held(self.driver)}:
                claims[node].append(claim)
        return {
            name: NodeInfo(objects[name], ResourcePool(self.driver, slices[name]), pods[name], claims[name])
            for name in sorted(objects)
        }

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
            claim = self._claims.get((pod.namespace, entry.claim))
            if source := claim or self._templates.get((pod.namespace, entry.template)):
                found.append(PodClaim(entry.name, claim, [it._replace(claim=entry.name) for it in source.requests]))
            else:
                missing = (
                    f"ResourceClaimTemplate {entry.template}" if entry.template else f"ResourceClaim {entry.claim}"
                )
                found.append(PodClaim(entry.name, None, (), missing))
        if pod.gpus:
            whole = ExactRequest(GPU_CLASS, count=pod.gpus, name=EXTENDED_RESOURCE)
            claim = self._claims.get((pod.namespace, pod.claim_names.get(EXTENDED)))
            found.append(PodClaim(EXTENDED_RESOURCE, claim, [DeviceRequest(whole.name, whole.name, (whole,))]))
        return found

    def is_allocated(self, pod: Pod) -> bool:
        """Whether any of its claims is."""
        claims = (self._claims.get((pod.namespace, each.claim)) for each in pod.claims)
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

    @cached_property
    def _claims(self) -> dict[tuple[str, str | None], ResourceClaim]:
        return {(each.namespace, each.name): each for each in self.claims}

    @cached_property
    def _templates(self) -> dict[tuple[str, str | None], ResourceClaim]:
        return {(each.namespace, each.name): each for each in self.templates}


def on_class(requests: Iterable[DeviceRequest], name: str) -> list[DeviceRequest]:
    """With a pod's request for nvidia.com/gpu on that class."""
    return [
        each._replace(alternatives=(replace(each.alternatives[0], device_class=name),))
        if each.claim == EXTENDED_RESOURCE
        else each
        for each in requests
    ]
