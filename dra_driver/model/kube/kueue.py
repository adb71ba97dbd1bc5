"""The labels by which Kueue marks what it manages."""

from collections.abc import Mapping

POD_SET_LABEL = "kueue.x-k8s.io/podset"
"""On the pods of a workload that it has admitted."""


def has_kueue_labels(labels: Mapping[str, object]) -> bool:
    return bool(labels.keys() & {"kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/managed", POD_SET_LABEL})
