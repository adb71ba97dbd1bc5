"""Volcano's vGPU plugin, which llmos installs: volcano.sh/vgpu-*."""

from dra_driver.planning.translation.dialects.hami import ResourceNames, read_as
from dra_driver.planning.translation.reader import ContainerRequest, PodReader

_PREFIX = "volcano.sh/vgpu-"
_NAMES = ResourceNames(*(_PREFIX + name for name in ("number", "memory", "memory-percentage", "cores", "mode")))


def is_used_by(pod: PodReader) -> bool:
    return pod.has_resource(_PREFIX)


def read(pod: PodReader) -> list[ContainerRequest]:
    pod.replace_scheduler("volcano")
    return read_as(pod, _NAMES, pod.settings.units.volcano)
