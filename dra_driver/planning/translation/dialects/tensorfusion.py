"""TensorFusion: the label tensor-fusion.ai/enabled, and annotations under that prefix."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import Amount, GpuRequest, Range
from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import refuse
from dra_driver.model.common.quantity import MIB, format_bytes
from dra_driver.planning.translation import reader
from dra_driver.planning.translation.dialects.annotations import request_of
from dra_driver.planning.translation.edits import Edit, Resize

_PREFIX = "tensor-fusion.ai/"
_ENABLED = _PREFIX + "enabled"


def is_used_by(pod: reader.PodReader) -> bool:
    return str(pod.labels.get(_ENABLED)).lower() == "true"


def read(pod: reader.PodReader) -> list[reader.ContainerRequest]:
    pod.taken_labels.add(_ENABLED)
    pod.replace_scheduler("tensor-fusion-scheduler")
    _check_possible(pod)
    path = field_path(["metadata", "labels", _ENABLED])
    wanted = _with_selection(pod, amounts(pod))
    containers = _containers(pod)
    counted = max(pod.count(each, reader.GPU) or 0 for each in containers)
    wanted = replace(wanted, count=pod.annotation(_PREFIX + "gpu-count", parse.gpu_count) or counted or wanted.count)
    if not (wanted.memory or wanted.compute or wanted.exclusive or wanted.profile or counted):
        refuse(path, f"the pod asks for no amount; add {_PREFIX}vram-request, or a workload-profile")
    pod.ignore(_PREFIX, "the driver has nothing like it")
    return [reader.ContainerRequest(containers, wanted, path)]


def write(pod: reader.PodReader, _request: reader.ContainerRequest, resize: Resize) -> Iterator[Edit]:
    """A profile's limit would hold where the pod gave only a request."""
    has_profile = _PREFIX + "workload-profile" in pod.annotations

    def both_ends(name: str, value: object, *replaced: str) -> Iterator[Edit]:
        for end in ("request", "limit"):
            keys = [f"{_PREFIX}{each}-{end}" for each in (name, *replaced)]
            if end == "request" or has_profile or any(key in pod.annotations for key in keys):
                yield from map(Edit.of_annotation, keys, [value, *[None] * len(replaced)])

    if resize.count:
        yield Edit.of_annotation(_PREFIX + "gpu-count", resize.count)
    if resize.memory_mib:
        yield from both_ends("vram", format_bytes(resize.memory_mib * MIB))
    if resize.compute is not None:
        yield from both_ends("compute-percent", resize.compute or None, "tflops")
    if resize.profile:
        yield Edit.of_annotation(_PREFIX + "partition-id", resize.profile)


def _check_possible(pod: reader.PodReader) -> None:
    key = _PREFIX + "is-local-gpu"
    if pod.annotation(key, parse.boolean) is False:
        refuse(
            reader.annotation_path(key), "the driver has no remote GPUs; remove it, and the pod runs on its GPU's node"
        )
    key = _PREFIX + "vendor"
    if (pod.annotation(key, str) or "NVIDIA").upper() != "NVIDIA":
        refuse(reader.annotation_path(key), "the driver has only NVIDIA's GPUs")
    is_gang = pod.annotation(_PREFIX + "gang-enabled", parse.boolean)
    if (pod.annotation(_PREFIX + "gang-min-members", parse.whole_number) or 0) > 1 or is_gang:
        key = _PREFIX + ("gang-enabled" if is_gang else "gang-min-members")
        remedy = "remove it, and use a PodGroup or Kueue"
        refuse(reader.annotation_path(key), f"kube-scheduler may start only some of a gang; {remedy}")


def _containers(pod: reader.PodReader) -> tuple[reader.PodContainer, ...]:
    key = _PREFIX + "inject-container"
    apps = [each for each in pod.containers if each.is_app]
    named = pod.named(key, pod.annotation(key, parse.names) or ())
    if not named and len(apps) > 1 and not pod.earlier_main:
        refuse(reader.annotation_path(key), "is required, since the pod has several containers")
    return named or (pod.main_container,)


def _range(
    pod: reader.PodReader, parsers: dict[str, Callable[[object], Amount]], profile: Range | None
) -> Range | None:
    ends = []
    for end in ("request", "limit"):
        given = {name: pod.annotation(f"{_PREFIX}{name}-{end}", parser) for name, parser in parsers.items()}
        ends.append(next((amount for amount in given.values() if amount), None))
    request, limit = ends
    with reader.blaming(reader.annotation_path(f"{_PREFIX}{next(iter(parsers))}-limit")):
        return Range.of(request or (profile.request if profile else None), limit) if request or limit else profile


def amounts(pod: reader.PodReader) -> GpuRequest:
    wanted = request_of(pod.profile(_PREFIX + "workload-profile"))
    isolations = ("soft", "hard", "partitioned", "shared")
    isolation = pod.annotation(_PREFIX + "isolation", partial(parse.word, choices=isolations))
    if isolation == "hard":
        weaker = "becomes MPS, whose limits hold for each process by itself; for a hard boundary use partitioned"
        pod.warn(reader.annotation_path(_PREFIX + "isolation"), weaker)
    wanted = replace(
        wanted,
        memory=_range(pod, {"vram": parse.memory}, wanted.memory),
        compute=_range(pod, {"tflops": parse.tflops, "compute-percent": parse.percent}, wanted.compute),
        compute_is_enforced=True,
        exclusive=bool(pod.annotation(_PREFIX + "dedicated-gpu", parse.boolean)) or isolation == "shared",
        partition=isolation == "partitioned",
        strategy="MPS" if isolation == "hard" else None,
        qos=pod.annotation(_PREFIX + "qos", parse.qos) or wanted.qos,
    )
    profile = pod.annotation(_PREFIX + "partition-id", parse.mig_profile) if wanted.partition else None
    return replace(wanted, profile=profile, memory=None, compute=None) if profile else wanted


def _with_selection(pod: reader.PodReader, wanted: GpuRequest) -> GpuRequest:
    pool = pod.annotation(_PREFIX + "gpupool", lambda value: parse.object_name(value) if value else None)
    indices = pod.annotation(
        _PREFIX + "gpu-indices", lambda value: tuple(map(parse.whole_number, parse.names(str(value))))
    )
    models = pod.annotation(_PREFIX + "gpu-model", parse.models) or wanted.choice.models
    return replace(
        wanted, choice=replace(wanted.choice, models=models, indices=indices or (), pool=pool or wanted.choice.pool)
    )
