"""NVIDIA's device plugin: nvidia.com/gpu."""

from collections.abc import Iterator

from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodReader


def is_used_by(pod: PodReader) -> bool:
    return any(GPU in each.resources for each in pod.containers)


def read(pod: PodReader) -> list[ContainerRequest]:
    counts = {each: pod.count(each, GPU) for each in pod.containers}
    return [ContainerRequest((each,), GpuRequest(count), each.path_of(GPU)) for each, count in counts.items() if count]


def write(_pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    if resize.count:
        yield Edit.of_resource(request.containers[0], GPU, resize.count)
