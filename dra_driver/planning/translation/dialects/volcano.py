"""Volcano's vGPU plugin, which llmos installs: volcano.sh/vgpu-*."""

from dra_driver.planning.translation.dialects.hami import Names, read_as
from dra_driver.planning.translation.reading import PodReader, Want

_PREFIX = "volcano.sh/vgpu-"
_NAMES = Names(*(_PREFIX + name for name in ("number", "memory", "memory-percentage", "cores", "mode")))


def speaks(pod: PodReader) -> bool:
    return pod.has_resource(_PREFIX)


def read(pod: PodReader) -> list[Want]:
    pod.replace_scheduler("volcano")
    return read_as(pod, _NAMES, pod.surroundings.units.volcano)
