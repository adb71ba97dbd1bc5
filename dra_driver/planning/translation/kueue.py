"""Kueue admits a workload by its template, before any pod exists for the webhook to translate."""

from dra_driver.model.common.errors import refuse
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.kueue import POD_SET_LABEL, has_kueue_labels
from dra_driver.planning.translation.dialects import dialects_of
from dra_driver.planning.translation.pod_templates import labels_of
from dra_driver.planning.translation.reader import PodReader

_BY_ANNOTATION = {"annotations", "kai", "tensorfusion"}


def as_admitted(template: Object) -> Object:
    """The pod that a job in a queue makes from its template."""
    metadata = template.get("metadata") or {}
    return template | {"metadata": metadata | {"labels": labels_of(template) | {POD_SET_LABEL: "main"}}}


def check_seen(pod: PodReader) -> None:
    """Raises InvalidError unless Kueue has charged for what the pod asks. It sees a job's resources."""
    was_charged = POD_SET_LABEL in pod.labels and not _BY_ANNOTATION.intersection(dialects_of(pod))
    if has_kueue_labels(pod.labels) and not was_charged:
        refuse(
            "metadata.labels",
            "Kueue manages this pod, and cannot charge its queue for GPUs that are asked for in this way; "
            "apply the output of `dra-driver convert --kueue` for its manifest instead",
        )
