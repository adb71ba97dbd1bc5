"""NVIDIA's device plugin, where it shares: nvidia.com/gpu.shared and nvidia.com/mig-1g.10gb.shared."""

import re
from collections.abc import Iterator
from fractions import Fraction

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import Amount, GpuRequest, Range
from dra_driver.model.common.errors import refuse
from dra_driver.planning.translation.dialects.instaslice import profile_in, resource_for
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodContainer, PodReader, blaming

_SUFFIX = ".shared"
_NAME = re.compile(r"nvidia\.com/(gpu|mig-.*)\.shared")
_USUAL_REPLICAS = 4


def is_used_by(pod: PodReader) -> bool:
    return any(map(_names_in, pod.containers))


def read(pod: PodReader) -> list[ContainerRequest]:
    """A replica is an equal part of a device's memory, so that as many pods fit as before."""
    replicas = pod.settings.replicas or _USUAL_REPLICAS
    requests = []
    for container in pod.containers:
        for name in _names_in(container):
            path = container.path_of(name)
            if not (count := pod.resource(container, name, parse.whole_number)):
                continue
            if count > replicas:
                refuse(path, f"is more than the {replicas} replicas of one device; ask for fewer, or for whole GPUs")
            with blaming(path):
                profile = None if name == GPU + _SUFFIX else profile_in(name.removesuffix(_SUFFIX))
            if not pod.settings.replicas:
                assumed = f"is limited to {count}/{replicas} of a device's memory, where NVIDIA's plugin sets no limit"
                pod.warn(path, f"{assumed}; set the chart's translate.replicas to that plugin's replicas")
            memory = Range.of(Amount(Fraction(100 * count, replicas), "%"))
            wanted = GpuRequest(memory=memory, profile=profile, partition=bool(profile) and count == replicas)
            requests.append(ContainerRequest((container,), wanted, path))
    return requests


def write(_pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    (container,) = request.containers
    for name in (name for name in _names_in(container) if container.path_of(name) == request.path):
        if resize.profile:
            yield Edit.of_resource(container, name, None)
            yield Edit.of_resource(container, resource_for(resize.profile) + _SUFFIX, container.resources[name])


def _names_in(container: PodContainer) -> list[str]:
    return [name for name in container.resources if _NAME.fullmatch(name)]
