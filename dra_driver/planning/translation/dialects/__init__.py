"""One module for each system whose way of asking for GPUs is translated. `read` says what a pod asks for."""

from typing import Protocol

from dra_driver.model.api.translation import Dialects
from dra_driver.model.common.errors import refuse
from dra_driver.planning.translation import schedulers
from dra_driver.planning.translation.dialects import (
    annotations,
    arena,
    hami,
    instaslice,
    kai,
    nos,
    plain,
    tensorfusion,
    volcano,
)
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodContainer, PodReader


class Dialect(Protocol):
    def is_used_by(self, pod: PodReader) -> bool: ...

    def read(self, pod: PodReader) -> list[ContainerRequest]: ...


# In this order, so that those that give nvidia.com/gpu a meaning of their own take it first.
_DIALECTS: dict[str, Dialect] = {
    "tensorfusion": tensorfusion,
    "kai": kai,
    "hami": hami,
    "volcano": volcano,
    "arena": arena,
    "instaslice": instaslice,
    "nos": nos,
}
_OF_GPUS = ("nvidia.com/", "aliyun.com/gpu", "volcano.sh/", "instaslice.redhat.com/")


def dialects_of(pod: PodReader) -> list[str]:
    """By name. `plain` counts only by itself."""
    names = [name for name, dialect in {**_DIALECTS, "annotations": annotations}.items() if dialect.is_used_by(pod)]
    return names or ["plain"] * plain.is_used_by(pod)


def switched_off(pod: PodReader, switches: Dialects) -> list[str]:
    """Those that keep the pod from being translated. It is then their own system's, all of it."""
    return [name for name in dialects_of(pod) if not getattr(switches, name)]


def read_requests(pod: PodReader, switches: Dialects) -> list[ContainerRequest]:
    """Raises InvalidError."""
    if switched_off(pod, switches):
        return []
    others = [dialect for dialect in _DIALECTS.values() if dialect.is_used_by(pod)]
    requests = [request for dialect in others for request in dialect.read(pod)]
    if annotations.is_used_by(pod):
        requests = annotations.amend(pod, requests) if others else annotations.read(pod)
    if switches.plain:
        requests += plain.read(pod)
    for container in pod.containers:
        for name in (name for name in pod.untaken(container) if name.startswith(_OF_GPUS)):
            why = "the dialect plain is off" if name == GPU else "no dialect reads it"
            pod.warn(container.path_of(name), f"stays, since {why}; the pod waits for a node that has it")
    _check_apart(requests)
    if requests:
        schedulers.read(pod)
    return [hami.restricted(pod, request) for request in requests]


def _check_apart(requests: list[ContainerRequest]) -> None:
    """Several kinds of partition add up. Anything else would be the same GPU asked for twice."""
    seen: dict[PodContainer, ContainerRequest] = {}
    for request in requests:
        for container in request.containers:
            first = seen.setdefault(container, request)
            if first is not request and not (first.wanted.profile and request.wanted.profile):
                refuse(request.path, f"asks for GPUs for a container that {first.path} already gives some; keep one")
