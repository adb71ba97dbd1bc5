"""A pod's labels and annotations for another scheduler, when kube-scheduler places it instead."""

from dra_driver.model.common.decoding import field_path
from dra_driver.model.kube.pod import DEFAULT_SCHEDULER
from dra_driver.planning.translation.reader import PodReader

_NO_QUEUES = "kube-scheduler places the pod, and has no queues; use a GPUQuota"
_QUEUES = ("kai.scheduler/queue", "runai/queue", "volcano.sh/queue-name")
_NODE_POOL = "kai.scheduler/node-pool"


def read(pod: PodReader) -> None:
    if pod.scheduler not in ("", DEFAULT_SCHEDULER) and not pod.takes_scheduler:
        return
    for part, given in (("labels", pod.labels), ("annotations", pod.annotations)):
        for key in (key for key in _QUEUES if key in given):
            pod.warn(field_path(["metadata", part, key]), f"is ignored: {_NO_QUEUES}")
    pod.ignore("scheduling.volcano.sh/", "kube-scheduler places the pod, and has no queues")
    # KAI keeps such a pod to the nodes that have the same label. Those of its default pool have none.
    node_pool = pod.labels.get(_NODE_POOL)
    if node_pool and node_pool != "default":
        pod.node_selector[_NODE_POOL] = str(node_pool)
