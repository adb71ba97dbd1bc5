"""The driver's own: gpu.dra-driver.dev/memory and the like."""

from dataclasses import replace
from functools import partial

from dra_driver.model.api.gpu_request import (
    Choice,
    GpuRequest,
    Range,
    parse_count,
    parse_list,
    parse_memory,
    parse_models,
    parse_object_name,
    parse_percent,
    parse_profile_name,
    parse_qos,
    parse_tflops,
    parse_word,
)
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.common.errors import suggest
from dra_driver.model.common.names import API_GROUP
from dra_driver.planning.translation.reading import GPU, PodContainer, PodReader, Want, annotation_path, refuse

PREFIX = f"{API_GROUP}/"

_AMOUNTS = ("memory", "compute", "tflops", "count", "mig", "profile", "containers")
_PREFERENCES = ("model", "pool", "strategy", "qos")
_BY_MEMORY = "auto"


def speaks(pod: PodReader) -> bool:
    return bool(_keys(pod))


def read(pod: PodReader) -> list[Want]:
    """A container's nvidia.com/gpu, which many charts cannot leave out, says who gets how many."""
    _check_keys(pod)
    path = annotation_path(PREFIX + _keys(pod)[0])
    ask = _preferring(pod, _amounts(pod))
    count = pod.annotation(PREFIX + "count", parse_count)
    named = pod.named(PREFIX + "containers", pod.annotation(PREFIX + "containers", parse_list) or ())
    counted = {each: number for each in named or pod.containers if (number := pod.count(each, GPU))}
    groups: list[tuple[PodContainer, ...]] = (
        [named] if named else [(each,) for each in counted] or [(pod.main_container,)]
    )
    return [
        Want(group, replace(ask, count=count or max(counted.get(each, 0) for each in group) or ask.count), path)
        for group in groups
    ]


def amend(pod: PodReader, wants: list[Want]) -> list[Want]:
    """Another system's amounts, with this one's preferences."""
    _check_keys(pod)
    for key in set(_keys(pod)) & set(_AMOUNTS):
        other = wants[0].path if wants else "another dialect"
        refuse(annotation_path(PREFIX + key), f"{other} also says what the pod needs; keep one")
    return [replace(want, ask=_preferring(pod, want.ask)) for want in wants]


def ask_of(profile: ProfileSpec) -> GpuRequest:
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
    for key in _keys(pod):
        if key not in (known := (*_AMOUNTS, *_PREFERENCES)):
            refuse(annotation_path(PREFIX + key), f"unknown annotation; {suggest(key, known)}")


def _parse_mig(value: object) -> str:
    return _BY_MEMORY if str(value).strip().lower() in (_BY_MEMORY, "true") else parse_profile_name(value)


def _amounts(pod: PodReader) -> GpuRequest:
    """An annotation takes the place of the profile's request and of its limit."""
    ask = ask_of(pod.profile(PREFIX + "profile"))
    memory = pod.annotation(PREFIX + "memory", parse_memory)
    mig = pod.annotation(PREFIX + "mig", _parse_mig)
    percent = pod.annotation(PREFIX + "compute", parse_percent)
    tflops = pod.annotation(PREFIX + "tflops", parse_tflops)
    if percent and tflops:
        refuse(annotation_path(PREFIX + "tflops"), f"says the same thing as {PREFIX}compute; keep one")
    ask = replace(ask, memory=Range.of(memory) or ask.memory)
    if percent or tflops:
        ask = replace(ask, compute=Range.of(percent or tflops))
    if mig == _BY_MEMORY:
        if not ask.memory:
            refuse(annotation_path(PREFIX + "mig"), f"auto chooses a partition by its size; add {PREFIX}memory")
        return replace(ask, partition=True)
    if mig and (memory or percent or tflops):
        remedy = "remove memory, compute and tflops, or write mig: auto"
        refuse(annotation_path(PREFIX + "mig"), f"a profile has its own memory and compute; {remedy}")
    return replace(ask, partition=True, profile=mig, memory=None, compute=None) if mig else ask


def _preferring(pod: PodReader, ask: GpuRequest) -> GpuRequest:
    choice = replace(
        ask.choice,
        models=pod.annotation(PREFIX + "model", parse_models) or ask.choice.models,
        pool=pod.annotation(PREFIX + "pool", parse_object_name) or ask.choice.pool,
    )
    strategy = pod.annotation(PREFIX + "strategy", partial(parse_word, choices=("TimeSlicing", "MPS")))
    qos = pod.annotation(PREFIX + "qos", parse_qos)
    return replace(ask, choice=choice, strategy=strategy or ask.strategy, qos=qos or ask.qos)
