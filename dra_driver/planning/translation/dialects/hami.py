"""HAMi: nvidia.com/gpumem and its kin. Volcano's plugin reads the same amounts under other names."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import GpuRequest, Model, Range
from dra_driver.planning.scheduling.scoring.pod_placement import HAMI_GPU_ANNOTATION, PLACEMENT_ANNOTATIONS
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodContainer, PodReader


class ResourceNames(NamedTuple):
    number: str
    memory: str
    memory_percent: str
    cores: str
    mode: str
    """An annotation. The others are resources."""


_NAMES = ResourceNames(GPU, f"{GPU}mem", f"{GPU}mem-percentage", f"{GPU}cores", "nvidia.com/vgpu-mode")
_TYPE_PREFIX = "NVIDIA-"
_PRIORITY = "nvidia.com/priority"
_ANNOTATIONS = ("nvidia.com/use-gpu", "nvidia.com/nouse-gpu", "nvidia.com/numa-bind", _NAMES.mode, "hami.io/")


def is_used_by(pod: PodReader) -> bool:
    has_annotation = any(key.startswith(_ANNOTATIONS) for key in pod.annotations)
    counts = {each.as_written(GPU) for each in pod.containers if GPU in each.resources}
    # Nothing else would serve a count that has been renamed.
    return pod.has_resource(_NAMES.memory, _NAMES.cores, _PRIORITY) or bool(
        counts if has_annotation else counts - {GPU}
    )


def read(pod: PodReader) -> list[ContainerRequest]:
    pod.replace_scheduler("hami-scheduler", "volcano")
    requests = read_as(pod, _NAMES, pod.settings.memory_units.hami)
    if "mutex" in str(pod.annotations.get(HAMI_GPU_ANNOTATION)):
        requests = [replace(request, wanted=replace(request.wanted, exclusive=True)) for request in requests]
    urgent = [
        each for each in pod.containers if pod.resource(each, _PRIORITY, partial(parse.whole_number, most=1)) == 0
    ]
    pod.ignore("hami.io/", "the driver has nothing like it", other_than=PLACEMENT_ANNOTATIONS)
    return [replace(it, wanted=replace(it.wanted, qos="high")) if it.containers[0] in urgent else it for it in requests]


def write(pod: PodReader, request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    return write_as(request, resize, _NAMES, pod.settings.memory_units.hami)


def write_as(request: ContainerRequest, resize: Resize, names: ResourceNames, unit_mib: int) -> Iterator[Edit]:
    (container,) = request.containers
    if resize.count:
        yield Edit.of_resource(container, names.number, resize.count)
    if resize.memory_mib:
        yield Edit.of_resource(container, names.memory, max(1, resize.memory_mib // unit_mib))
        yield Edit.of_resource(container, names.memory_percent, None)
    if resize.compute is not None:
        yield Edit.of_resource(container, names.cores, resize.compute or None)


def read_as(pod: PodReader, names: ResourceNames, unit_mib: int) -> list[ContainerRequest]:
    mode = pod.annotation(names.mode, partial(parse.word, choices=("hami-core", "mig", "mps")))
    common = GpuRequest(compute_is_enforced=True, partition=mode == "mig", strategy="MPS" if mode == "mps" else None)
    requests = (_read_container(pod, each, names, unit_mib, common) for each in pod.containers)
    return [request for request in requests if request]


def _read_container(
    pod: PodReader, container: PodContainer, names: ResourceNames, unit_mib: int, common: GpuRequest
) -> ContainerRequest | None:
    given = [name for name in names if name in pod.untaken(container)]
    count = pod.count(container, names.number)
    size = pod.resource(container, names.memory, lambda value: parse.mebibytes(parse.whole_number(value) * unit_mib))
    percent = pod.resource(container, names.memory_percent, parse.percent)
    compute = Range.of(pod.resource(container, names.cores, parse.percent))
    memory = Range.of(size) or Range.of(percent)
    if count == 0 or not (count or memory or compute):
        return None
    exclusive = bool(compute and compute.request.value == 100)
    wanted = replace(
        common, count=count or 1, memory=memory, compute=None if exclusive else compute, exclusive=exclusive
    )
    return ContainerRequest((container,), wanted, container.path_of(given[0]))


def _parse_names(value: object) -> tuple[str, ...]:
    """Charts write an empty one for none."""
    return parse.names(value) if str(value).strip() else ()


def _parse_types(value: object) -> tuple[Model, ...]:
    return tuple(model for text in _parse_names(value) for model in _models_of_type(text))


def _models_of_type(text: str) -> Iterator[Model]:
    """HAMi seeks the text anywhere in a GPU's type, which it has registered as NVIDIA-<product name>."""
    yield Model(text, whole_words=False)
    if text.upper() in _TYPE_PREFIX:
        yield Model("", whole_words=False)
    for ending in (_TYPE_PREFIX[start:] for start in range(len(_TYPE_PREFIX))):
        if text.upper().startswith(ending):
            yield Model(text[len(ending) :], whole_words=False, at_start=True)


def restricted(pod: PodReader, request: ContainerRequest) -> ContainerRequest:
    """To the GPUs that HAMi's annotations allow, in whichever dialect the pod gave its amounts."""
    choice = replace(
        request.wanted.choice,
        also_models=pod.annotation("nvidia.com/use-gputype", _parse_types) or (),
        other_than_models=pod.annotation("nvidia.com/nouse-gputype", _parse_types) or (),
        uuids=pod.annotation("nvidia.com/use-gpuuuid", _parse_names) or (),
        other_than_uuids=pod.annotation("nvidia.com/nouse-gpuuuid", _parse_names) or (),
        one_numa_node=bool(pod.annotation("nvidia.com/numa-bind", parse.boolean)),
    )
    return replace(request, wanted=replace(request.wanted, choice=choice))
