"""KAI Scheduler: the annotations gpu-fraction and gpu-memory, and nvidia.com/container.NAME.* for each container."""

import re
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import Amount, GpuRequest, Range
from dra_driver.model.common.errors import quote, refuse, suggest
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import (
    GPU,
    ContainerRequest,
    PodContainer,
    PodReader,
    annotation_path,
    blaming,
)

_FRACTION = "gpu-fraction"
_MEMORY = "gpu-memory"
_CONTAINER = "gpu-fraction-container-name"
_COUNT = "gpu-fraction-num-devices"
_MODE = "kai.scheduler/gpu-compute-sharing-mode"
_OF_A_CONTAINER = re.compile(r"nvidia\.com/container\.([^.]*)\.(gpus?[-.].*)")
_OF_MEMORY = ("gpu-memory.request", "gpu-memory.limit")
_OF_COMPUTE = ("gpu-compute.request", "gpu-compute.limit")
_SETTINGS = (*_OF_MEMORY, *_OF_COMPUTE, "gpu-compute.mode")
_ASSIGNED = "gpus.devices"
_parse_mode = partial(parse.word, choices=("time-slicing", "sm-sharing"))


def is_used_by(pod: PodReader) -> bool:
    return any(key in (_FRACTION, _MEMORY) or _OF_A_CONTAINER.fullmatch(key) for key in pod.annotations)


def read(pod: PodReader) -> list[ContainerRequest]:
    """A fraction is one of the memory. KAI books no compute for it."""
    uses_mps = pod.annotation("mps", parse.boolean) or pod.annotation(_MODE, _parse_mode) == "sm-sharing"
    common = GpuRequest(count=pod.annotation(_COUNT, parse.gpu_count) or 1, strategy="MPS" if uses_mps else None)
    requests = {each.containers[0]: each for each in _of_the_pod(pod, common)}
    for container, path in _with_settings(pod).items():
        requests[container] = _amended(pod, requests.get(container) or ContainerRequest((container,), common, path))
    if requests and any(pod.count(each, GPU) for each in pod.containers):
        refuse(next(iter(requests.values())).path, f"asks for part of a GPU, and {GPU} for whole ones; keep one")
    pod.replace_scheduler("kai-scheduler")
    return [_with_portion_limit(pod, request) for request in requests.values()]


def write(pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    (container,) = request.containers
    own = [key for key in (_key(container, it) for it in _OF_MEMORY) if key in pod.annotations]
    if resize.memory_mib:
        yield from (Edit.of_annotation(key, f"{resize.memory_mib}Mi") for key in own)
        yield Edit.of_annotation(_portion_limit(container), None)
        if _key(container, "gpu-memory.request") not in own and request.path in map(
            annotation_path, (_FRACTION, _MEMORY)
        ):
            yield Edit.of_annotation(_FRACTION, None)
            yield Edit.of_annotation(_MEMORY, resize.memory_mib)
    if resize.compute is not None:
        for key in (key for key in (_key(container, it) for it in _OF_COMPUTE) if key in pod.annotations):
            yield Edit.of_annotation(key, resize.compute / 100 or None)
    if resize.count:
        yield Edit.of_annotation(_COUNT, resize.count)


def _of_the_pod(pod: PodReader, common: GpuRequest) -> Iterator[ContainerRequest]:
    fraction = pod.annotation(_FRACTION, _parse_fraction)
    size = pod.annotation(_MEMORY, _parse_size)
    path = annotation_path(_FRACTION if fraction else _MEMORY)
    if fraction and size:
        refuse(path, f"says the same thing as {_MEMORY}; keep one")
    name = pod.annotation(_CONTAINER, str)
    if fraction or size:
        containers = pod.named(_CONTAINER, [name]) if name else (pod.main_container,)
        yield ContainerRequest(containers, replace(common, memory=Range.of(fraction or size)), path)


def _with_settings(pod: PodReader) -> dict[PodContainer, str]:
    """The containers that annotations name, each with the path of its first."""
    paths: dict[PodContainer, str] = {}
    for match in filter(None, map(_OF_A_CONTAINER.fullmatch, pod.annotations)):
        key = match[0]
        if match[2] == _ASSIGNED:
            pod.annotation(key, str)
            pod.warn(annotation_path(key), "is ignored: KAI writes it, and here kube-scheduler chooses the GPUs")
        elif match[2] not in _SETTINGS:
            refuse(annotation_path(key), f"unknown setting; {suggest(match[2], _SETTINGS)}")
        else:
            paths.setdefault(pod.named(key, [match[1]])[0], annotation_path(key))
    return paths


def _amended(pod: PodReader, request: ContainerRequest) -> ContainerRequest:
    """A container's own annotations take the place of the pod's."""
    wanted = request.wanted
    key = partial(_key, request.containers[0])
    least = pod.annotation(key("gpu-memory.request"), parse.memory) or (
        wanted.memory.request if wanted.memory else None
    )
    with blaming(annotation_path(key("gpu-memory.limit"))):
        wanted = replace(wanted, memory=Range.of(least, pod.annotation(key("gpu-memory.limit"), parse.memory)))
    if not wanted.memory:
        refuse(request.path, f"needs {key('gpu-memory.request')} beside it")
    share = pod.annotation(key("gpu-compute.request"), _parse_portion)
    limit = pod.annotation(key("gpu-compute.limit"), _parse_portion)
    with blaming(annotation_path(key("gpu-compute.limit"))):
        amounts = Range.of(share, limit or (share and Amount(Fraction(100), "%")))
    strategy = "MPS" if pod.annotation(key("gpu-compute.mode"), _parse_mode) == "sm-sharing" else wanted.strategy
    return replace(request, wanted=replace(wanted, compute=amounts, compute_is_enforced=bool(limit), strategy=strategy))


def _with_portion_limit(pod: PodReader, request: ContainerRequest) -> ContainerRequest:
    key = _portion_limit(request.containers[0])
    memory = request.wanted.memory
    if not (memory and key in pod.annotations):
        return request
    with blaming(annotation_path(key)):
        limited = Range.of(memory.request, pod.annotation(key, _parse_portion))
    return replace(request, wanted=replace(request.wanted, memory=limited))


def _key(container: PodContainer, setting: str) -> str:
    return f"nvidia.com/container.{container.name}.{setting}"


def _portion_limit(container: PodContainer) -> str:
    return f"kai.scheduler/container.{container.name}.gpu-memory.portion.limit"


def _parse_portion(value: object) -> Amount:
    if not (portion := parse.number(value, 0, 1, "a fraction, such as 0.5")):
        raise ValueError("must be more than 0")
    return Amount(portion * 100, "%")


def _parse_fraction(value: object) -> Amount:
    fraction = parse.number(value, 0, 1, "a fraction, such as 0.5")
    if fraction in (0, 1):
        raise ValueError(f"must lie between 0 and 1, not {quote(value)}; for a whole GPU ask for {GPU}")
    return Amount(fraction * 100, "%")


def _parse_size(value: object) -> Amount:
    if not str(value).strip().isdecimal():
        raise ValueError(f"{quote(value)} is not a whole number of MiB, such as 2000")
    return parse.mebibytes(parse.whole_number(value, 1))
