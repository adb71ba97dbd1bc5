"""A pod, as far as the driver reads it."""

from collections.abc import Mapping
from fractions import Fraction
from math import ceil
from types import MappingProxyType
from typing import NamedTuple

from dra_driver.model.common.names import EXTENDED_RESOURCE, MEMORY_QUOTA
from dra_driver.model.common.objects import Object, controller_of, has_condition
from dra_driver.model.common.quantity import MIB, stored_quantity
from dra_driver.model.kube.claim import claim_names
from dra_driver.model.kube.pod_constraints import NO_CONSTRAINTS, REQUIRED, PodConstraints, containers_of
from dra_driver.model.kube.pod_group import PodGroupReference, pod_group_of
from dra_driver.model.kube.taint import Toleration

_NONE: Mapping[str, str] = MappingProxyType({})
DEFAULT_SCHEDULER = "default-scheduler"
NEEDS_NODES = "The GPU driver holds the pod until there is room for its whole PodGroup."
"""The message by which the controller's Unschedulable condition differs from the scheduler's."""


class OwnerReference(NamedTuple):
    kind: str
    name: str
    uid: str


class PodResourceClaim(NamedTuple):
    name: str
    """The pod's own name for it."""
    claim: str | None
    """None until it has been made from its template."""
    template: str | None


class ContainerClaim(NamedTuple):
    container: str
    claim: str
    """The name of the ResourceClaim."""
    request: str | None


class NodeConstraints(NamedTuple):
    selector: Mapping[str, str] = _NONE
    affinity: Object | None = None
    """The NodeSelector that its node affinity requires."""
    tolerations: tuple[Toleration, ...] = ()


class Pod(NamedTuple):
    uid: str
    namespace: str
    name: str = ""
    created: str = ""
    labels: Mapping[str, str] = _NONE
    annotations: Mapping[str, str] = _NONE
    controller: OwnerReference | None = None
    node_name: str | None = None
    phase: str = "Pending"
    has_started: bool = False
    """kubelet has made one of its containers, which it does only once its claims are prepared."""
    is_terminating: bool = False
    is_unschedulable: bool = False
    """By the scheduler's verdict."""
    needs_nodes: bool = False
    """The controller has said so in its condition, for a node autoscaler to see."""
    is_ready: bool = False
    priority: int = 0
    gates: tuple[str, ...] = ()
    cpu_milli: int = 0
    memory_mib: int = 0
    gpus: int = 0
    """Those that it requests as nvidia.com/gpu."""
    claims: tuple[PodResourceClaim, ...] = ()
    """Also the one that the scheduler has made for those."""
    container_claims: tuple[ContainerClaim, ...] = ()
    node_constraints: NodeConstraints = NodeConstraints()
    constraints: PodConstraints = NO_CONSTRAINTS
    has_other_constraints: bool = False
    """Other pods, ports, volumes or further resources also decide which node can take it."""
    has_empty_dir: bool = False
    has_local_storage: bool = False
    """An emptyDir on the node's disk."""
    resource_version: str = ""
    started: str = ""
    """When kubelet took it on."""
    deleted: str = ""
    """When its grace period ends."""
    grace_seconds: int = 30
    has_scheduler_error: bool = False
    """The scheduler's last attempt failed, as it does when a webhook refuses the allocation."""
    scheduler: str = DEFAULT_SCHEDULER
    priority_class: str = ""
    may_preempt: bool = True
    is_best_effort: bool = False
    has_deadline: bool = False
    group: PodGroupReference | None = None
    extended_sums: tuple[tuple[str, int], ...] = ()
    """Of each extended resource over all containers, since the scheduler may give an init container its own devices."""

    @classmethod
    def of(cls, pod: Object) -> "Pod":
        metadata = pod["metadata"]
        spec = pod["spec"]
        status = pod.get("status", {})
        owner = controller_of(pod)
        affinity = spec.get("affinity", {})
        names = claim_names(pod)
        templates = {each["name"]: each.get("resourceClaimTemplateName") for each in spec.get("resourceClaims", ())}
        conditions = status.get("conditions", ())
        reasons = {each.get("reason") for each in conditions if each.get("message") != NEEDS_NODES}
        others = _requested(spec) - {"cpu", "memory", MEMORY_QUOTA}
        resources = {name: ceil(_pod_request(spec, status, name)) for name in others - {EXTENDED_RESOURCE}}
        constraints = PodConstraints.of(metadata["name"], spec, resources)
        return cls(
            uid=metadata["uid"],
            namespace=metadata["namespace"],
            name=metadata["name"],
            created=metadata.get("creationTimestamp", ""),
            labels=metadata.get("labels", _NONE),
            annotations=metadata.get("annotations", _NONE),
            controller=OwnerReference(owner["kind"], owner["name"], owner["uid"]) if owner else None,
            node_name=spec.get("nodeName"),
            phase=status.get("phase", "Pending"),
            has_started=any(map(_has_started, container_statuses(status))),
            is_terminating="deletionTimestamp" in metadata,
            is_unschedulable="Unschedulable" in reasons,
            needs_nodes=any(each.get("message") == NEEDS_NODES for each in conditions),
            is_ready=has_condition(pod, "Ready"),
            priority=spec.get("priority", 0),
            gates=tuple(each["name"] for each in spec.get("schedulingGates", ())),
            cpu_milli=ceil(1000 * _pod_request(spec, status, "cpu")),
            memory_mib=ceil(_pod_request(spec, status, "memory") / MIB),
            gpus=ceil(_pod_request(spec, status, EXTENDED_RESOURCE)),
            claims=tuple(PodResourceClaim(name, names.get(name), templates.get(name)) for name in templates | names),
            container_claims=tuple(
                ContainerClaim(container["name"], names[use["name"]], use.get("request") or None)
                for container in containers_of(spec)
                for use in container.get("resources", {}).get("claims", ())
                if use["name"] in names
            ),
            node_constraints=NodeConstraints(
                spec.get("nodeSelector", _NONE),
                affinity.get("nodeAffinity", {}).get(REQUIRED),
                tuple(map(Toleration.of, spec.get("tolerations", ()))),
            ),
            constraints=constraints,
            has_other_constraints=any(constraints) or any("hostPath" in each for each in spec.get("volumes", ())),
            has_empty_dir=any("emptyDir" in each for each in spec.get("volumes", ())),
            has_local_storage=any(
                "emptyDir" in each and each["emptyDir"].get("medium") != "Memory" for each in spec.get("volumes", ())
            ),
            resource_version=metadata.get("resourceVersion", ""),
            started=status.get("startTime", ""),
            deleted=metadata.get("deletionTimestamp", ""),
            grace_seconds=spec.get("terminationGracePeriodSeconds", 30),
            has_scheduler_error="SchedulerError" in reasons,
            scheduler=spec.get("schedulerName", DEFAULT_SCHEDULER),
            priority_class=spec.get("priorityClassName", ""),
            may_preempt=spec.get("preemptionPolicy") != "Never",
            is_best_effort=status.get("qosClass") == "BestEffort",
            has_deadline="activeDeadlineSeconds" in spec,
            group=pod_group_of(pod, metadata["namespace"]),
            extended_sums=tuple(
                (name, ceil(sum(_request(each, name) for each in containers_of(spec))))
                for name in sorted(others)
                if "/" in name
            ),
        )

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def claim_names(self) -> dict[str, str]:
        """Those of the ResourceClaims that exist for it, by its own name for each."""
        return {each.name: each.claim for each in self.claims if each.claim}


def _pod_request(spec: Object, status: Object, resource: str) -> Fraction:
    """What the scheduler sets aside for the pod: the most that its containers request at any one time.

    Init containers run one after the other, each beside the sidecars that were started before it.
    """
    statuses = {each.get("name"): each for each in container_statuses(status)}
    is_infeasible = any(each.get("reason") == "Infeasible" for each in status.get("conditions", ()))

    def request_of(container: Object) -> Fraction:
        """Until a resize is done it has the larger size, unless its node has refused the new one."""
        now = statuses.get(container.get("name"), {})
        held = max(_request(now, resource), stored_quantity(now.get("allocatedResources", {}).get(resource, 0)))
        return held if is_infeasible and now else max(held, _request(container, resource))

    sidecars = Fraction(0)
    peak = Fraction(0)
    for container in spec.get("initContainers", ()):
        own = request_of(container)
        peak = max(peak, sidecars + own)
        if container.get("restartPolicy") == "Always":
            sidecars += own
    running = sidecars + sum(map(request_of, spec["containers"]))
    of_pod = spec.get("resources", {}).get("requests", {})
    total = stored_quantity(of_pod[resource]) if resource in of_pod else max(peak, running)
    return total + stored_quantity(spec.get("overhead", {}).get(resource, 0))


def _request(container: Object, resource: str) -> Fraction:
    """A limit is also the request, unless there is one."""
    resources = container.get("resources", {})
    limit = resources.get("limits", {}).get(resource, 0)
    return stored_quantity(resources.get("requests", {}).get(resource, limit))


def _requested(spec: Object) -> set[str]:
    resources = (each.get("resources", {}) for each in containers_of(spec))
    return {name for each in resources for part in ("requests", "limits") for name in each.get(part, ())}


def container_statuses(status: Object) -> list[Object]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _has_started(container: Object) -> bool:
    return bool(container.get("containerID") or container.get("lastState") or container.get("restartCount"))
