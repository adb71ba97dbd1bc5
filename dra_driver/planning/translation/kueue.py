"""Kueue admits a workload by its template, before any pod exists for the webhook to translate."""

from collections.abc import Mapping

from dra_driver.model.common.errors import refuse
from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.dialects import dialects_of
from dra_driver.planning.translation.pod_templates import labels_of
from dra_driver.planning.translation.reader import PodReader

_POD_SET = "kueue.x-k8s.io/podset"
_BY_ANNOTATION = {"annotations", "kai", "tensorfusion"}


def is_queued(labels: Mapping[str, object]) -> bool:
    return bool(labels.keys() & {"kueue.x-k8s.io/queue-name", "kueue.x-k8s.io/managed", _POD_SET})


def as_admitted(template: Object) -> Object:
    """The pod that a job in a queue makes from its template."""
    metadata = template.get("metadata") or {}
    return template | {"metadata": metadata | {"labels": labels_of(template) | {_POD_SET: "main"}}}


def check_seen(pod: PodReader) -> None:
    """Raises InvalidError unless Kueue has charged for what the pod asks. It sees a job's resources."""
    was_charged = _POD_SET in pod.labels and not _BY_ANNOTATION.intersection(dialects_of(pod))
    if is_queued(pod.labels) and not was_charged:
        refuse(
            "metadata.labels",
            "Kueue manages this pod, and cannot charge its queue for GPUs that are asked for in this way; "
            "apply the output of `dra-driver convert --kueue` for its manifest instead",
        )
