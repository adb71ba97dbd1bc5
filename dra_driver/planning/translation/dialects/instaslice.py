"""InstaSlice, and all else that names a MIG profile in a resource: nvidia.com/mig-1g.10gb."""

import re
from collections.abc import Iterator

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import ContainerRequest, PodContainer, PodReader, blaming

_PREFIXES = ("nvidia.com/mig-", "mig.das.com/")


def is_used_by(pod: PodReader) -> bool:
    return any(map(_names_in, pod.containers))


def read(pod: PodReader) -> list[ContainerRequest]:
    pod.replace_scheduler("das-scheduler")
    requests = []
    for container in pod.containers:
        for name in _names_in(container):
            if count := pod.count(container, name):
                path = container.path_of(name)
                with blaming(path):
                    wanted = GpuRequest(count, partition=True, profile=profile_in(name))
                requests.append(ContainerRequest((container,), wanted, path))
    return requests


def write(_pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    (container,) = request.containers
    count = resize.count or request.wanted.count
    for name in (name for name in _names_in(container) if container.path_of(name) == request.path):
        if resize.profile:
            other = resource_for(resize.profile, name)
            yield Edit.of_resource(container, name, None)
            yield Edit.of_resource(container, other, count + parse.whole_number(container.resources.get(other, 0)))
        elif resize.count:
            yield Edit.of_resource(container, name, count)


def _names_in(container: PodContainer) -> list[str]:
    return [name for name in container.resources if name.startswith(_PREFIXES) and not name.endswith(".shared")]


def resource_for(profile: str, like: str = "") -> str:
    """Spelt as the resource `like` is."""
    if like.startswith(_PREFIXES[1]):
        return _PREFIXES[1] + profile.replace("+", "-plus-")
    return _PREFIXES[0] + profile.replace("+", ".")


def profile_in(resource: str) -> str:
    """A resource's name cannot hold a plus sign."""
    spelt = resource.partition("/")[2].removeprefix("mig-")
    return parse.mig_profile(re.sub(r"gb(\.|-plus-)", "gb+", spelt))
