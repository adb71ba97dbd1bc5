"""Pods that must start together, as Kubernetes, coscheduling, Volcano and KAI mark them."""

from typing import NamedTuple

from dra_driver.model.common.objects import Object

_KUBERNETES = ("/apis/scheduling.k8s.io/v1beta1", "/apis/scheduling.k8s.io/v1alpha2")
_MARKS = (
    ("labels", "scheduling.x-k8s.io/pod-group", "/apis/scheduling.x-k8s.io/v1alpha1"),
    ("annotations", "scheduling.k8s.io/group-name", "/apis/scheduling.volcano.sh/v1beta1"),
    ("annotations", "pod-group-name", "/apis/scheduling.run.ai/v2alpha2"),
)


class PodGroupReference(NamedTuple):
    namespace: str
    name: str
    apis: tuple[str, ...]
    """Where the object of that name may be served."""
    resource: str = "podgroups"
    part: str = ""
    """Of a Workload: which of its groups."""
    replica: str = ""

    def min_count(self, found: Object) -> int:
        """How many pods the PodGroup or the Workload wants at once. 1 unless it asks for a gang."""
        spec = found.get("spec", {})
        policies = [each.get("policy", {}) for each in spec.get("podGroups", ()) if each.get("name") == self.part]
        gang = (policies[0] if policies else spec.get("schedulingPolicy", {})).get("gang", {})
        return max(1, int(gang.get("minCount") or spec.get("minMember") or 1))


def pod_group_of(pod: Object, namespace: str) -> PodGroupReference | None:
    spec = pod["spec"]
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        return PodGroupReference(namespace, name, _KUBERNETES)
    if workload := spec.get("workloadRef"):
        apis = ("/apis/scheduling.k8s.io/v1alpha1",)
        replica = workload.get("podGroupReplicaKey", "")
        return PodGroupReference(namespace, workload["name"], apis, "workloads", workload["podGroup"], replica)
    metadata = pod.get("metadata") or {}
    for part, key, api in _MARKS:
        if name := (metadata.get(part) or {}).get(key):
            return PodGroupReference(namespace, name, (api,))
    return None
