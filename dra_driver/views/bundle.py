"""What a support bundle keeps of each object. Of a pod it keeps only the fields that are named here."""

from collections.abc import Collection, Iterable, Set

from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.objects import Object

REDACTED = "(left out)"
COMPONENT = "gpu-dra-driver"

_OWN_ANNOTATIONS = (f"{API_GROUP}/", f"quota.{API_GROUP}/", "resource.kubernetes.io/")
_OF_METADATA = (
    *("name", "namespace", "uid", "generation", "resourceVersion", "creationTimestamp", "deletionTimestamp"),
    *("labels", "ownerReferences", "finalizers"),
)
_OF_A_POD = (
    *("nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "resourceClaims"),
    *("schedulerName", "schedulingGates", "priority", "priorityClassName", "preemptionPolicy", "runtimeClassName"),
    *("terminationGracePeriodSeconds", "restartPolicy", "resources"),
)
_OF_A_STATUS = ("phase", "reason", "startTime", "conditions", "resourceClaimStatuses", "extendedResourceClaimStatus")
_OF_A_CONTAINER = ("name", "image", "resources", "restartPolicy")
_OF_A_CONTAINER_STATUS = ("name", "ready", "restartCount", "imageID", "allocatedResourcesStatus")
_OF_A_STATE = ("reason", "exitCode", "startedAt", "finishedAt")
_OF_SCHEDULING = (
    *("Scheduled", "FailedScheduling", "Preempted", "Evicted", "Killing", "DeviceTaintManagerEviction"),
    *("FailedPrepareDynamicResources", "FailedResourceClaimCreation"),
)


def _only(fields: Object, names: Collection[str]) -> Object:
    return {name: value for name, value in fields.items() if name in names}


def cleaned(whole: Object) -> Object:
    """Others' annotations can hold anything, and kubectl's holds a whole manifest."""
    annotations = whole["metadata"].get("annotations", {})
    own = {key: value for key, value in annotations.items() if key.startswith(_OWN_ANNOTATIONS)}
    return whole | {"metadata": _only(whole["metadata"], _OF_METADATA) | ({"annotations": own} if own else {})}


def cleaned_pod(pod: Object, *, is_the_drivers: bool) -> Object:
    """A tenant's command line and last words can hold a secret as well as its environment can."""
    spec = _only(pod["spec"], _OF_A_POD)
    status = _only(pod.get("status", {}), _OF_A_STATUS)
    fields = (*_OF_A_CONTAINER, *(("command", "args") if is_the_drivers else ()))
    for kind in ("containers", "initContainers"):
        spec[kind] = [
            _only(each, fields) | {"env": [{"name": it["name"], "value": REDACTED} for it in each.get("env", ())]}
            for each in pod["spec"].get(kind, ())
        ]
    for kind in ("containerStatuses", "initContainerStatuses"):
        status[kind] = [_container_status(each) for each in pod.get("status", {}).get(kind, ())]
    return cleaned({"metadata": pod["metadata"], "spec": spec, "status": status})


def _container_status(status: Object) -> Object:
    states = {
        name: {state: _only(fields, _OF_A_STATE) for state, fields in status.get(name, {}).items()}
        for name in ("state", "lastState")
    }
    return _only(status, _OF_A_CONTAINER_STATUS) | states


def cleaned_node(node: Object) -> Object:
    status = _only(node.get("status", {}), ("capacity", "allocatable", "conditions", "nodeInfo"))
    spec = _only(node.get("spec", {}), ("taints", "unschedulable"))
    return cleaned({"metadata": node["metadata"], "spec": spec, "status": status})


def without_others_data(value: object, driver: str) -> object:
    """In a claim, a template or a class, another driver's parameters and status are that driver's business."""
    if isinstance(value, list):
        return [without_others_data(each, driver) for each in value]
    if not isinstance(value, dict):
        return value
    if value.get("driver", driver) != driver:
        return {key: REDACTED if key in ("parameters", "data") else each for key, each in value.items()}
    return {key: without_others_data(each, driver) for key, each in value.items() if key != "annotations"}


def relevant_events(events: Iterable[Object], pods: Set[str], own_pods: Set[str]) -> list[Object]:
    """`pods` are the UIDs of those that ask for GPUs. Their other Events can quote a probe's or a hook's output."""

    def is_relevant(event: Object) -> bool:
        uid = event["involvedObject"].get("uid")
        is_of_scheduling = uid in pods and event.get("reason") in _OF_SCHEDULING
        return event.get("source", {}).get("component") == COMPONENT or uid in own_pods or is_of_scheduling

    return [cleaned(each) for each in events if is_relevant(each)]
