"""Whom a pod's GPU time is billed to."""

from dra_driver.model.api.billing.report import MOST_LABEL_BYTES, Account
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.metrics.history import workload_of

UNKEPT_LABELS = frozenset(
    {
        "pod-template-hash",
        "pod-template-generation",
        "controller-revision-hash",
        "controller-uid",
        "job-name",
        "apps.kubernetes.io/pod-index",
        "statefulset.kubernetes.io/pod-name",
        "batch.kubernetes.io/controller-uid",
        "batch.kubernetes.io/job-name",
        "batch.kubernetes.io/job-completion-index",
    }
)
"""Kubernetes gives these another value for each pod, rollout or run of one workload."""
_BYTES_AROUND_A_LABEL = 8


def account_of(pod: Pod) -> Account:
    """With no pool yet. Of too many labels, the shortest are kept."""
    labels = [(key, value) for key, value in pod.labels.items() if key not in UNKEPT_LABELS]
    kept = []
    room = MOST_LABEL_BYTES
    for key, value in sorted(labels, key=lambda label: (len(label[0]) + len(label[1]), label)):
        room -= len(key) + len(value) + _BYTES_AROUND_A_LABEL
        if room >= 0:
            kept.append((key, value))
    kind, name = workload_of(pod)
    return Account(pod.namespace, kind, name, "", tuple(sorted(kept)), len(kept) == len(labels))
