"""nos: nvidia.com/gpu-10gb, a part of a GPU under MPS. Its MIG resources are InstaSlice's."""

import re

from dra_driver.model.api.gpu_request import GpuRequest, Range, mebibytes
from dra_driver.planning.translation.reading import PodReader, Want, refuse

_SIZE = re.compile(r"nvidia\.com/gpu-([1-9][0-9]{0,3})gb")


def speaks(pod: PodReader) -> bool:
    return any(_SIZE.fullmatch(name) for each in pod.containers for name in each.resources)


def read(pod: PodReader) -> list[Want]:
    wants = []
    for container in pod.containers:
        for name in container.resources:
            if (size := _SIZE.fullmatch(name)) and (count := pod.count(container, name)):
                if count > 1:
                    refuse(container.path_of(name), "under nos a container has one slice; ask for 1 of a larger size")
                ask = GpuRequest(memory=Range.of(mebibytes(int(size[1]) * 1024)), strategy="MPS")
                wants.append(Want((container,), ask, container.path_of(name)))
    return wants
