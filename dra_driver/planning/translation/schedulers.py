"""A pod's labels and annotations for another scheduler, when kube-scheduler places it instead."""

from dra_driver.model.common.decoding import field_path
from dra_driver.planning.translation.reader import PodReader

_NO_QUEUES = "kube-scheduler places the pod, and has no queues; use a ResourceQuota"
_NO_GANGS = "kube-scheduler places each pod by itself, not as a gang"
_IGNORED = {
    "kai.scheduler/queue": _NO_QUEUES,
    "runai/queue": _NO_QUEUES,
    "volcano.sh/queue-name": _NO_QUEUES,
    "pod-group-name": _NO_GANGS,
    "scheduling.k8s.io/group-name": _NO_GANGS,
}
_NODE_POOL = "kai.scheduler/node-pool"


def read(pod: PodReader) -> None:
    if pod.scheduler not in ("", "default-scheduler") and not pod.takes_scheduler:
        return
    for part, given in (("labels", pod.labels), ("annotations", pod.annotations)):
        for key in (key for key in _IGNORED if key in given):
            pod.warn(field_path(["metadata", part, key]), f"is ignored: {_IGNORED[key]}")
    pod.ignore("scheduling.volcano.sh/", "kube-scheduler places the pod, and has no queues or gangs")
    # KAI keeps such a pod to the nodes that have the same label. Those of its default pool have none.
    node_pool = pod.labels.get(_NODE_POOL)
    if node_pool and node_pool != "default":
        pod.node_selector[_NODE_POOL] = str(node_pool)
