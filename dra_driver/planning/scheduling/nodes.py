"""Which nodes a pod may go to, whatever their GPUs."""

import re

from dra_driver.model.common.objects import Object, has_condition, meets
from dra_driver.model.kube.cluster import Version
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.taint import Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def why_excluded(pod: Pod, node: Object) -> str | None:
    selector, affinity, tolerations = pod.node_constraints
    if not selector.items() <= node["metadata"].get("labels", {}).items():
        return "the pod's nodeSelector rules it out"
    if affinity and not selects(affinity, node):
        return "the pod's node affinity rules it out"
    spec = node.get("spec", {})
    for taint in (*([_CORDON] if spec.get("unschedulable") else []), *map(Taint.of, spec.get("taints", ()))):
        if taint.is_blocking and not any(each.tolerates(taint) for each in tolerations):
            return "it is cordoned" if taint is _CORDON else f"the pod does not tolerate its taint {taint.key}"
    return None


def is_ready(node: Object) -> bool:
    return has_condition(node, "Ready")


def node_term(node: str) -> Object:
    """The NodeSelectorTerm for that one node."""
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}


def selects(selector: Object, node: Object) -> bool:
    labels = node["metadata"].get("labels", {})
    fields = {"metadata.name": node["metadata"]["name"]}
    return any(
        all(meets(each, labels) for each in term.get("matchExpressions", ()))
        and all(meets(each, fields) for each in term.get("matchFields", ()))
        for term in selector["nodeSelectorTerms"]
        if term
    )


def kubelet_version(node: Object) -> Version | None:
    """None if the Node does not say. It may be three minor versions behind the API server's."""
    said = node.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", "")
    match = re.match(r"v?([0-9]{1,4})\.([0-9]{1,4})\.([0-9]{1,4})", said)
    return Version(*map(int, match.groups())) if match else None
