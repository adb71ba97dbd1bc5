"""InstaSlice, and all else that names a MIG profile in a resource: nvidia.com/mig-1g.10gb."""

import re

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import GpuRequest
from dra_driver.planning.translation.reader import ContainerRequest, PodReader, blaming

_PREFIXES = ("nvidia.com/mig-", "mig.das.com/")


def is_used_by(pod: PodReader) -> bool:
    return pod.has_resource(*_PREFIXES)


def read(pod: PodReader) -> list[ContainerRequest]:
    pod.replace_scheduler("das-scheduler")
    requests = []
    for container in pod.containers:
        for name in (name for name in container.resources if name.startswith(_PREFIXES)):
            if count := pod.count(container, name):
                path = container.path_of(name)
                with blaming(path):
                    wanted = GpuRequest(count, partition=True, profile=_profile_in(name))
                requests.append(ContainerRequest((container,), wanted, path))
    return requests


def _profile_in(resource: str) -> str:
    """A resource's name cannot hold a plus sign."""
    spelt = resource.partition("/")[2].removeprefix("mig-")
    return parse.mig_profile(re.sub(r"gb(\.|-plus-)", "gb+", spelt))
