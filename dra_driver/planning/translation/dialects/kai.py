"""KAI Scheduler: the annotations gpu-fraction and gpu-memory."""

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import Amount, GpuRequest, Range
from dra_driver.model.common.errors import quote, refuse
from dra_driver.planning.translation.reader import GPU, ContainerRequest, PodReader, annotation_path

_FRACTION = "gpu-fraction"
_MEMORY = "gpu-memory"
_CONTAINER = "gpu-fraction-container-name"


def is_used_by(pod: PodReader) -> bool:
    return _FRACTION in pod.annotations or _MEMORY in pod.annotations


def read(pod: PodReader) -> list[ContainerRequest]:
    """A fraction is one of the memory. KAI books no compute."""
    fraction = pod.annotation(_FRACTION, _parse_fraction)
    size = pod.annotation(_MEMORY, _parse_size)
    path = annotation_path(_FRACTION if fraction else _MEMORY)
    if fraction and size:
        refuse(path, f"says the same thing as {_MEMORY}; keep one")
    if any(pod.count(each, GPU) for each in pod.containers):
        refuse(path, f"asks for part of a GPU, and {GPU} for whole ones; keep one")
    name = pod.annotation(_CONTAINER, str)
    wanted = GpuRequest(
        count=pod.annotation("gpu-fraction-num-devices", parse.gpu_count) or 1,
        memory=Range.of(fraction or size),
        strategy="MPS" if pod.annotation("mps", parse.boolean) else None,
    )
    pod.replace_scheduler("kai-scheduler")
    return [ContainerRequest(pod.named(_CONTAINER, [name]) if name else (pod.main_container,), wanted, path)]


def _parse_fraction(value: object) -> Amount:
    fraction = parse.number(value, 0, 1, "a fraction, such as 0.5")
    if fraction in (0, 1):
        raise ValueError(f"must lie between 0 and 1, not {quote(value)}; for a whole GPU ask for {GPU}")
    return Amount(fraction * 100, "%")


def _parse_size(value: object) -> Amount:
    if not str(value).strip().isdecimal():
        raise ValueError(f"{quote(value)} is not a whole number of MiB, such as 2000")
    return parse.mebibytes(parse.whole_number(value, 1))
