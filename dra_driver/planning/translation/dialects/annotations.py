"""The driver's own: gpu.dra-driver.dev/memory and the like."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import Choice, GpuRequest, Range
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.common.errors import refuse, suggest
from dra_driver.model.common.names import API_GROUP
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.planning.translation.edits import Edit, Resize
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodReader, annotation_path

PREFIX = f"{API_GROUP}/"

_AMOUNTS = ("memory", "compute", "tflops", "count", "mig", "profile", "containers")
_PREFERENCES = ("model", "pool", "strategy", "qos")
_BY_MEMORY = "auto"


def is_used_by(pod: PodReader) -> bool:
    return bool(_keys(pod))


def read(pod: PodReader) -> list[ContainerRequest]:
    """A container's nvidia.com/gpu, which many charts cannot leave out, says who gets how many."""
    _check_keys(pod)
    path = annotation_path(PREFIX + _keys(pod)[0])
    wanted = _preferring(pod, _amounts(pod))
    count = pod.annotation(PREFIX + "count", parse.gpu_count)
    named = pod.named(PREFIX + "containers", pod.annotation(PREFIX + "containers", parse.names) or ())
    counts = {each: pod.count(each, GPU) or 0 for each in named or pod.containers}
    groups = [named] if named else [(each,) for each in counts if counts[each]] or [(pod.main_container,)]
    requests = []
    for group in groups:
        gpus = count or max(counts[each] for each in group) or wanted.count
        requests.append(ContainerRequest(group, replace(wanted, count=gpus), path))
    return requests


def write(_pod: PodReader, _request: ContainerRequest, resize: Resize) -> Iterator[Edit]:
    if resize.count:
        yield Edit.of_annotation(PREFIX + "count", resize.count)
    if resize.memory_mib:
        yield Edit.of_annotation(PREFIX + "memory", format_bytes(resize.memory_mib * MIB))
    if resize.compute is not None:
        yield Edit.of_annotation(PREFIX + "compute", resize.compute)
        yield Edit.of_annotation(PREFIX + "tflops", None)
    if resize.profile:
        yield Edit.of_annotation(PREFIX + "mig", resize.profile)


def amend(pod: PodReader, requests: list[ContainerRequest]) -> list[ContainerRequest]:
    """Another system's amounts, with this one's preferences."""
    _check_keys(pod)
    for key in (key for key in _keys(pod) if key in _AMOUNTS):
        other = requests[0].path if requests else "another dialect"
        refuse(annotation_path(PREFIX + key), f"{other} also says what the pod needs; keep one")
    return [replace(request, wanted=_preferring(pod, request.wanted)) for request in requests]


def request_of(profile: ProfileSpec) -> GpuRequest:
    return GpuRequest(
        count=profile.gpu_count or 1,
        memory=profile.resources.memory,
        compute=profile.resources.compute,
        qos=profile.qos,
        choice=Choice(models=profile.gpu_model, pool=profile.pool_name or None),
    )


def _keys(pod: PodReader) -> list[str]:
    return [key.removeprefix(PREFIX) for key in pod.annotations if key.startswith(PREFIX)]


def _check_keys(pod: PodReader) -> None:
    known = (*_AMOUNTS, *_PREFERENCES)
    for key in _keys(pod):
        if key not in known:
            refuse(annotation_path(PREFIX + key), f"unknown annotation; {suggest(key, known)}")


def _parse_mig(value: object) -> str:
    return _BY_MEMORY if str(value).strip().lower() in (_BY_MEMORY, "true") else parse.mig_profile(value)


def _amounts(pod: PodReader) -> GpuRequest:
    """An annotation takes the place of the profile's request and of its limit."""
    wanted = request_of(pod.profile(PREFIX + "profile"))
    memory = pod.annotation(PREFIX + "memory", parse.memory)
    mig = pod.annotation(PREFIX + "mig", _parse_mig)
    percent = pod.annotation(PREFIX + "compute", parse.percent)
    tflops = pod.annotation(PREFIX + "tflops", parse.tflops)
    if percent and tflops:
        refuse(annotation_path(PREFIX + "tflops"), f"says the same thing as {PREFIX}compute; keep one")
    wanted = replace(wanted, memory=Range.of(memory) or wanted.memory)
    if percent or tflops:
        wanted = replace(wanted, compute=Range.of(percent or tflops))
    if mig == _BY_MEMORY:
        if not wanted.memory:
            refuse(annotation_path(PREFIX + "mig"), f"auto chooses a partition by its size; add {PREFIX}memory")
        return replace(wanted, partition=True)
    if mig and (memory or percent or tflops):
        remedy = "remove memory, compute and tflops, or write mig: auto"
        refuse(annotation_path(PREFIX + "mig"), f"a profile has its own memory and compute; {remedy}")
    return replace(wanted, partition=True, profile=mig, memory=None, compute=None) if mig else wanted


def _preferring(pod: PodReader, wanted: GpuRequest) -> GpuRequest:
    choice = replace(
        wanted.choice,
        models=pod.annotation(PREFIX + "model", parse.models) or wanted.choice.models,
        pool=pod.annotation(PREFIX + "pool", parse.object_name) or wanted.choice.pool,
    )
    strategy = pod.annotation(PREFIX + "strategy", partial(parse.word, choices=("TimeSlicing", "MPS")))
    qos = pod.annotation(PREFIX + "qos", parse.qos)
    return replace(wanted, choice=choice, strategy=strategy or wanted.strategy, qos=qos or wanted.qos)
