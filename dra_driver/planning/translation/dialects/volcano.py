"""Volcano's vGPU plugin, which llmos installs: volcano.sh/vgpu-*."""

from dra_driver.planning.translation.dialects.hami import Names, read_as
from dra_driver.planning.translation.reading import Reading, Want, annotation_path

_PREFIX = "volcano.sh/vgpu-"
_NAMES = Names(*(_PREFIX + name for name in ("number", "memory", "memory-percentage", "cores", "mode")))
_GROUP = "scheduling.k8s.io/group-name"


def speaks(pod: Reading) -> bool:
    return pod.has_resource(_PREFIX)


def read(pod: Reading) -> list[Want]:
    pod.replace_scheduler("volcano")
    if _GROUP in pod.annotations:
        pod.warn(annotation_path(_GROUP), "is ignored: kube-scheduler places each pod by itself, not as a gang")
    pod.ignore("scheduling.volcano.sh/", "kube-scheduler places the pod, and has no queues or gangs")
    return read_as(pod, _NAMES, pod.surroundings.units.volcano)
