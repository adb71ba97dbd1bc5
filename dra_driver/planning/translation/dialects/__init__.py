"""One module for each system whose way of asking for GPUs is translated. `read` says what a pod asks for."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Protocol

from dra_driver.model.api.translation import Dialects
from dra_driver.model.common.errors import Problem, refuse
from dra_driver.planning.translation import schedulers
from dra_driver.planning.translation.dialects import (
    annotations,
    arena,
    hami,
    instaslice,
    kai,
    nos,
    plain,
    shared,
    tensorfusion,
    volcano,
)
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodContainer, PodReader


class Dialect(Protocol):
    def is_used_by(self, pod: PodReader) -> bool: ...

    def read(self, pod: PodReader) -> list[ContainerRequest]: ...

    def write(self, pod: PodReader, request: ContainerRequest, resize: Resize, /) -> Iterator[Edit]:
        """What would resize one of the requests that it has read, as far as the dialect can say it."""


# In this order, so that those that give nvidia.com/gpu a meaning of their own take it first.
_DIALECTS: dict[str, Dialect] = {
    "tensorfusion": tensorfusion,
    "kai": kai,
    "hami": hami,
    "volcano": volcano,
    "arena": arena,
    "instaslice": instaslice,
    "nos": nos,
    "shared": shared,
}
_OF_HAMI = r"nvidia\.com/(gpu(mem(-percentage)?|cores)?|priority)"
_FURTHER_RESOURCES = {"plain": _OF_HAMI, "hami": _OF_HAMI, "volcano": r"volcano\.sh/.*", "arena": r"aliyun\.com/.*"}
_ALL_DIALECTS: dict[str, Dialect] = _DIALECTS | {"annotations": annotations, "plain": plain}


def dialects_of(pod: PodReader) -> list[str]:
    """By name. `plain` counts only by itself."""
    names = [name for name, dialect in {**_DIALECTS, "annotations": annotations}.items() if dialect.is_used_by(pod)]
    return names or ["plain"] * plain.is_used_by(pod)


def goes_with(resource: str, dialects: Sequence[str]) -> bool:
    """Whether a pod in those dialects, which may be none, could have written that resource as well."""
    return not dialects or any(re.fullmatch(_FURTHER_RESOURCES.get(name, ""), resource) for name in dialects)


def switched_off(pod: PodReader, switches: Dialects) -> list[str]:
    """Those that keep the pod from being translated. It is then their own system's, all of it."""
    return [name for name in dialects_of(pod) if not getattr(switches, name)]


def read_requests(pod: PodReader, switches: Dialects) -> list[ContainerRequest]:
    """Raises InvalidError."""
    if switched_off(pod, switches):
        return []
    others = [name for name, dialect in _DIALECTS.items() if dialect.is_used_by(pod)]
    requests = [request for name in others for request in _read(name, pod)]
    if annotations.is_used_by(pod):
        requests = annotations.amend(pod, requests) if others else _read("annotations", pod)
    if switches.plain:
        requests += _read("plain", pod)
    _check_apart(requests)
    if requests:
        schedulers.read(pod)
    return [hami.restricted(pod, request) for request in requests]


def write_request(pod: PodReader, request: ContainerRequest, resize: Resize) -> list[Edit]:
    """Without the edits that would change nothing."""
    resources = {each.name: each.written for each in pod.containers}
    parts = {"annotations": pod.annotations, "labels": pod.labels}
    edits = _ALL_DIALECTS[request.dialect].write(pod, request, resize)
    return [it for it in edits if (resources[it.container] if it.container else parts[it.part]).get(it.key) != it.value]


def unread_resources(pod: PodReader) -> Iterator[Problem]:
    """Once the dialects have read it."""
    for container in pod.containers:
        for name in pod.untaken(container):
            if pod.settings.is_of_gpus(name) and str(container.resources[name]) != "0":
                why = "no dialect reads it, and the pod waits for a node that has it"
                remedy = "if it is another name for one that is read, add it to the chart's translate.resourceNames"
                if name == GPU:
                    why = "the dialect plain is off"
                    remedy = "the pod gets whole GPUs for it, beside its claims"
                yield Problem(container.path_of(name), f"stays, since {why}; {remedy}", warning=True)


def _read(dialect: str, pod: PodReader) -> list[ContainerRequest]:
    return [replace(request, dialect=dialect) for request in _ALL_DIALECTS[dialect].read(pod)]


def _check_apart(requests: list[ContainerRequest]) -> None:
    """Several kinds of partition add up. Anything else would be the same GPU asked for twice."""
    seen: dict[PodContainer, ContainerRequest] = {}
    for request in requests:
        for container in request.containers:
            first = seen.setdefault(container, request)
            if first is not request and not (first.wanted.profile and request.wanted.profile):
                refuse(request.path, f"asks for GPUs for a container that {first.path} already gives some; keep one")
