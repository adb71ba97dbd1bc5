"""The scheduling gate behind which a pod waits for its admission."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass

from dra_driver.model.api.teams.admission import ADMISSION_ANNOTATION, ADMISSION_GATE
from dra_driver.model.common.names import CLASS_RESOURCE_PREFIX, HOSTNAME_LABEL
from dra_driver.model.common.objects import Object, annotations_of
from dra_driver.model.kube.pod import DEFAULT_SCHEDULER, NEEDS_NODES
from dra_driver.model.kube.pod_constraints import REQUIRED
from dra_driver.model.kube.pod_group import pod_group_of
from dra_driver.model.kube.scheduling_gates import gated, gates_of, ungating
from dra_driver.planning.queueing.pending import PendingPod
from dra_driver.planning.queueing.plan import Decision
from dra_driver.planning.queueing.state import QueueState
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.scheduling.nodes import node_term, selects
from dra_driver.planning.scheduling.scoring.gate import GATE as STEERING_GATE
from dra_driver.planning.scheduling.scoring.gate import PREFERRED, WEIGHTS
from dra_driver.planning.scheduling.scoring.pod_placement import placement_of

_UNSCHEDULABLE = {"reason": "Unschedulable", "message": NEEDS_NODES}
_GATED = {"reason": "SchedulingGated", "message": "The GPU driver holds the pod until it is admitted."}


@dataclass(frozen=True)
class GateContext:
    namespace: str
    teams: Teams
    classes: DeviceClasses
    has_reservations: bool
    holds_groups: bool
    spec_of: Callable[[Object], Object | None]
    """That of the claim or template which an entry of the pod's resourceClaims names. None if it is not known."""
    is_cordoned: Callable[[str], bool]
    """Whether the claim of that name is allocated on a cordoned GPU."""


def with_gate(pod: Object, context: GateContext) -> Object:
    return gated(pod, ADMISSION_GATE, is_wanted=_must_wait(pod, context))


def _must_wait(pod: Object, context: GateContext) -> bool:
    """A pod that has its node gets no allocation, and so books nothing."""
    spec = pod["spec"]
    if spec.get("nodeName"):
        return False
    names = (each.get("resourceClaimName") for each in spec.get("resourceClaims") or ())
    if any(map(context.is_cordoned, filter(None, names))):
        return True
    is_default = spec.get("schedulerName", DEFAULT_SCHEDULER) == DEFAULT_SCHEDULER
    is_in_a_group = context.holds_groups and is_default and pod_group_of(pod, context.namespace)
    may_be_held = context.teams.holding_pools(spec.get("priority") or 0)
    is_queued = is_in_a_group or may_be_held or context.has_reservations or context.teams.has_quota(context.namespace)
    if any(_extended_resources(spec, context.classes)):
        return bool(is_queued or context.teams.preemption or context.teams.closed_pools(context.namespace))
    specs = map(context.spec_of, spec.get("resourceClaims") or ())
    if is_queued:
        return any(each is None or any(context.classes.requests_in(each)) for each in specs)
    is_steered = {"name": STEERING_GATE} in gates_of(pod) and context.teams.is_steered(context.namespace)
    return is_steered and _chooses_gpus(pod, specs, context.classes)


def _chooses_gpus(pod: Object, specs: Iterable[Object | None], classes: DeviceClasses) -> bool:
    """Whether it says which GPUs it prefers, or needs several. Only the queue can give a pod particular ones."""
    own = placement_of(annotations_of(pod))
    if own and own.gpu:
        return True
    devices = 0
    for spec in filter(None, specs):
        by_request = {path.split(".")[1]: each.get("count") or 1 for path, each in classes.requests_in(spec)}
        devices += sum(by_request.values())
    return devices > 1


def _extended_resources(spec: Object, classes: DeviceClasses) -> Iterator[str]:
    served = {*classes.ours.values(), *(CLASS_RESOURCE_PREFIX + name for name in classes.ours)}
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        limits = (container.get("resources") or {}).get("limits") or {}
        yield from (name for name, amount in limits.items() if name in served and str(amount) != "0")


def nodes_to_exclude(decision: Decision, state: QueueState) -> set[str]:
    """An extended resource has no selector that would keep the scheduler, or an autoscaler, off a closed pool."""
    pending = decision.pending
    is_shown = decision.ungates or (pending.is_gated and decision.admission and decision.admission.needs_nodes)
    closed = state.closed_nodes(pending.pod.namespace) if is_shown and pending.has_extended_resources else []
    affinity = pending.pod.node_constraints.affinity
    return {name for name in closed if not affinity or selects(affinity, state.snapshot.nodes[name].node)}


def patch_for(decision: Decision, affinity: Object, excluded: Set[str]) -> Object:
    """A merge patch, which fails if the pod has changed. `affinity` is the pod's for nodes.

    Only a pod that is still gated can be given another.
    """
    pod = decision.pending.pod
    annotations = {ADMISSION_ANNOTATION: decision.admission and decision.admission.text}
    patch: Object = {"metadata": {"resourceVersion": pod.resource_version, "annotations": annotations}}
    changed: Object = {}
    if decision.ungates and (decision.node or decision.avoided):
        others = {"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "NotIn", "values": decision.avoided}]}
        preferred = {"weight": WEIGHTS[0], "preference": node_term(decision.node) if decision.node else others}
        changed[PREFERRED] = [preferred, *affinity.get(PREFERRED, ())]
    if excluded:
        fields = [{"key": "metadata.name", "operator": "NotIn", "values": [name]} for name in sorted(excluded)]
        terms = affinity.get(REQUIRED, {}).get("nodeSelectorTerms") or [{}]
        narrowed = [each | {"matchFields": [*each.get("matchFields", ()), *fields]} for each in terms]
        changed[REQUIRED] = {"nodeSelectorTerms": narrowed}
    spec = ungating(pod, ADMISSION_GATE) if decision.ungates else {}
    spec |= {"affinity": {"nodeAffinity": changed}} if changed else {}
    return patch | ({"spec": spec} if spec else {})


def status_patch_for(pending: PendingPod, conditions: Sequence[Object]) -> Object:
    """A merge patch, which fails if the pod has changed. `conditions` are those that it has.

    Cluster Autoscaler and Karpenter go by the reason of PodScheduled alone, whether or not a pod has gates.
    """
    said = _UNSCHEDULABLE if pending.needs_nodes else _GATED
    old = next((each for each in conditions if each["type"] == "PodScheduled"), {})
    new = old | {"type": "PodScheduled", "status": "False"} | said
    status = {"conditions": [new, *(each for each in conditions if each is not old)]}
    return {"metadata": {"resourceVersion": pending.pod.resource_version}, "status": status}
