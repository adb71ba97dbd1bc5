"""NVIDIA's device plugin: nvidia.com/gpu."""

from dra_driver.model.api.gpu_request import Ask
from dra_driver.planning.translation.reading import GPU, Reading, Want


def speaks(pod: Reading) -> bool:
    return any(GPU in each.resources for each in pod.containers)


def read(pod: Reading) -> list[Want]:
    return [Want((each,), Ask(count), each.path_of(GPU)) for each in pod.containers if (count := pod.count(each, GPU))]
