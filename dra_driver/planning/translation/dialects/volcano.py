"""Volcano's vGPU plugin, which llmos installs, and its older one: volcano.sh/vgpu-* and volcano.sh/gpu-*."""

from collections.abc import Iterator

from dra_driver.planning.translation.dialects.hami import ResourceNames, read_as, write_as
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import ContainerRequest, PodReader

_PREFIX = "volcano.sh/vgpu-"
_NAMES = ResourceNames(*(_PREFIX + name for name in ("number", "memory", "memory-percentage", "cores", "mode")))
_OLDER_NAMES = _NAMES._replace(number="volcano.sh/gpu-number", memory="volcano.sh/gpu-memory")


def is_used_by(pod: PodReader) -> bool:
    return pod.has_resource(_PREFIX, _OLDER_NAMES.number, _OLDER_NAMES.memory)


def read(pod: PodReader) -> list[ContainerRequest]:
    pod.replace_scheduler("volcano")
    return read_as(pod, _names_in(pod), pod.settings.memory_units.volcano)


def write(pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    return write_as(request, resize, _names_in(pod), pod.settings.memory_units.volcano)


def _names_in(pod: PodReader) -> ResourceNames:
    """Some installations mix the two sets."""
    number = _OLDER_NAMES.number if pod.has_resource(_OLDER_NAMES.number) else _NAMES.number
    is_older = pod.has_resource(_OLDER_NAMES.memory) or not pod.has_resource(_PREFIX)
    return _NAMES._replace(number=number, memory=_OLDER_NAMES.memory if is_older else _NAMES.memory)
