"""NVIDIA's device plugin: nvidia.com/gpu."""

from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.planning.translation.reading import GPU, PodReader, Want


def speaks(pod: PodReader) -> bool:
    return any(GPU in each.resources for each in pod.containers)


def read(pod: PodReader) -> list[Want]:
    return [
        Want((each,), GpuRequest(count), each.path_of(GPU))
        for each in pod.containers
        if (count := pod.count(each, GPU))
    ]
