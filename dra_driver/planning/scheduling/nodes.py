"""Which nodes a pod may go to, whatever their GPUs."""

import re
from collections.abc import Mapping

from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import Version

_CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}


def why_excluded(pod: Object, node: Object) -> str | None:
    spec = pod["spec"]
    labels = node["metadata"].get("labels", {})
    if not spec.get("nodeSelector", {}).items() <= labels.items():
        return "the pod's nodeSelector rules it out"
    affinity = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    if affinity and not selects(affinity, node):
        return "the pod's node affinity rules it out"
    state = node.get("spec", {})
    for taint in (*([_CORDON] if state.get("unschedulable") else []), *state.get("taints", ())):
        if taint["effect"] != "PreferNoSchedule" and not any(
            tolerates(it, taint) for it in spec.get("tolerations", ())
        ):
            return "it is cordoned" if taint is _CORDON else f"the pod does not tolerate its taint {taint['key']}"
    return None


def selects(selector: Object, node: Object) -> bool:
    labels = node["metadata"].get("labels", {})
    fields = {"metadata.name": node["metadata"]["name"]}
    return any(
        all(_holds(each, labels) for each in term.get("matchExpressions", ()))
        and all(_holds(each, fields) for each in term.get("matchFields", ()))
        for term in selector["nodeSelectorTerms"]
        if term
    )


def _holds(requirement: Object, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement["key"])
    operator = requirement["operator"]
    values = requirement.get("values", ())
    if operator in ("Gt", "Lt"):
        try:
            return int(value or "") > int(values[0]) if operator == "Gt" else int(value or "") < int(values[0])
        except ValueError:
            return False
    found = value in values if operator in ("In", "NotIn") else value is not None
    return found == (operator in ("In", "Exists"))


def kubelet_version(node: Object) -> Version | None:
    """None if the Node does not say. It may be three minor versions behind the API server's."""
    said = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", said)
    return Version(*map(int, match.groups())) if match else None


def tolerates(toleration: Object, taint: Object) -> bool:
    """Of a node or of a device."""
    takes_value = toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    return takes_value and all(toleration.get(name) in (None, "", taint[name]) for name in ("key", "effect"))
