"""nos: nvidia.com/gpu-10gb, a part of a GPU under MPS. Its MIG resources are InstaSlice's."""

import re
from collections.abc import Iterator

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import GpuRequest, Range
from dra_driver.model.common.errors import refuse
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import ContainerRequest, PodReader

_SIZE = re.compile(r"nvidia\.com/gpu-([1-9][0-9]{0,3})gb")


def is_used_by(pod: PodReader) -> bool:
    return any(_SIZE.fullmatch(name) for each in pod.containers for name in each.resources)


def read(pod: PodReader) -> list[ContainerRequest]:
    requests = []
    for container in pod.containers:
        for size in filter(None, map(_SIZE.fullmatch, container.resources)):
            name = size[0]
            if count := pod.count(container, name):
                if count > 1:
                    refuse(container.path_of(name), "under nos a container has one slice; ask for 1 of a larger size")
                wanted = GpuRequest(memory=Range.of(parse.mebibytes(int(size[1]) * 1024)), strategy="MPS")
                requests.append(ContainerRequest((container,), wanted, container.path_of(name)))
    return requests


def write(_pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    (container,) = request.containers
    if resize.memory_mib:
        yield from (Edit.of_resource(container, name, None) for name in filter(_SIZE.fullmatch, container.resources))
        yield Edit.of_resource(container, f"nvidia.com/gpu-{max(1, resize.memory_mib // 1024)}gb", 1)
