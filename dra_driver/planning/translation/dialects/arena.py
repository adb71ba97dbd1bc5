"""Arena and Alibaba Cloud's GPU sharing: aliyun.com/gpu-mem."""

from collections.abc import Iterator

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import GpuRequest, Range
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import refuse
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import ContainerRequest, PodReader, blaming

_MEMORY = "aliyun.com/gpu-mem"
_CORES = "aliyun.com/gpu-core.percentage"
_COUNT = "aliyun.com/gpu-count"


def is_used_by(pod: PodReader) -> bool:
    return pod.has_resource(_MEMORY, _CORES)


def read(pod: PodReader) -> list[ContainerRequest]:
    """The memory is the total, of which each GPU gives an equal part."""
    with blaming(field_path(["metadata", "labels", _COUNT])):
        count = parse.gpu_count(pod.labels.get(_COUNT, 1))
    unit_mib = pod.settings.memory_units.arena
    requests = []
    for container in pod.containers:
        each = pod.resource(
            container, _MEMORY, lambda value: parse.mebibytes(-(-parse.whole_number(value) * unit_mib // count))
        )
        memory = Range.of(each)
        compute = Range.of(pod.resource(container, _CORES, parse.percent))
        if compute and not memory:
            refuse(container.path_of(_CORES), f"needs {_MEMORY} beside it")
        if memory:
            wanted = GpuRequest(count, memory, compute, compute_is_enforced=True)
            requests.append(ContainerRequest((container,), wanted, container.path_of(_MEMORY)))
    return requests


def write(pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    (container,) = request.containers
    wanted = request.wanted
    if resize.count:
        yield Edit("labels", _COUNT, str(resize.count))
    if wanted.memory and (resize.count or resize.memory_mib):
        total = (resize.memory_mib or wanted.memory.request.value) * (resize.count or wanted.count)
        yield Edit.of_resource(container, _MEMORY, max(1, total // pod.settings.memory_units.arena))
    if resize.compute is not None:
        yield Edit.of_resource(container, _CORES, resize.compute or None)
