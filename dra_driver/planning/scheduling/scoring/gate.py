"""What steering does to a pod: a scheduling gate at admission, which is then swapped for a preference."""

from collections.abc import Sequence

from dra_driver.model.api.teams.admission import ADMISSION_GATE
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import DEFAULT_SCHEDULER, Pod
from dra_driver.model.kube.scheduling_gates import gated, gates_of, ungating
from dra_driver.planning.scheduling.nodes import node_term

GATE = f"{API_GROUP}/steering"
# The scheduler scales these so that the best node which fits has 100. It then leads the next by more than its other
# scores make up.
WEIGHTS = (100, 33, 11, 4, 1)

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def may_steer(pod: Object) -> bool:
    """Not one that has its node, waits for someone else, or has preferences that ours would outweigh."""
    spec = pod["spec"]
    owners = (pod.get("metadata") or {}).get("ownerReferences") or ()
    return not (
        spec.get("nodeName")
        or spec.get("schedulerName", DEFAULT_SCHEDULER) != DEFAULT_SCHEDULER
        or any(each not in ({"name": GATE}, {"name": ADMISSION_GATE}) for each in gates_of(pod))
        or any(each.get("kind") == "DaemonSet" for each in owners)
        or any((each or {}).get(PREFERRED) for each in (spec.get("affinity") or {}).values())
        or any(it.get("whenUnsatisfiable") == "ScheduleAnyway" for it in spec.get("topologySpreadConstraints") or ())
    )


def admitted(pod: Object, *, is_steering: bool) -> Object:
    return gated(pod, GATE, is_wanted=is_steering and may_steer(pod))


def release(pod: Pod, resource_version: str, nodes: Sequence[str]) -> Object:
    """A merge patch, which fails if the pod has changed. `nodes` are the preferred ones, the best first."""
    spec = ungating(pod, GATE)
    if terms := [
        {"weight": weight, "preference": node_term(node)} for weight, node in zip(WEIGHTS, nodes, strict=False)
    ]:
        spec["affinity"] = {"nodeAffinity": {PREFERRED: terms}}
    return {"metadata": {"resourceVersion": resource_version}, "spec": spec}


def preferred_node(pod: Object) -> str | None:
    for term in pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(PREFERRED, ())[:1]:
        for field in term["preference"].get("matchFields", ()):
            node = field["values"][0]
            if term["weight"] == WEIGHTS[0] and term["preference"] == node_term(node):
                return str(node)
    return None
