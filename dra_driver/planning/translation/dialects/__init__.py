"""Each module reads one system's words: `speaks` says whether a pod uses them, and `read` what it asks for."""

from typing import Protocol

from dra_driver.model.api.translation import Dialects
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
from dra_driver.planning.translation.reading import GPU, PodContainer, PodReader, Want, refuse


class Dialect(Protocol):
    def speaks(self, pod: PodReader) -> bool: ...

    def read(self, pod: PodReader) -> list[Want]: ...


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


def spoken(pod: PodReader) -> list[str]:
    """By name. `plain` counts only by itself."""
    names = [name for name, dialect in {**_DIALECTS, "annotations": annotations}.items() if dialect.speaks(pod)]
    return names or ["plain"] * plain.speaks(pod)


def switched_off(pod: PodReader, switches: Dialects) -> list[str]:
    """Those that keep the pod from being translated. It is then their own system's, all of it."""
    return [name for name in spoken(pod) if not getattr(switches, name)]


def read_wants(pod: PodReader, switches: Dialects) -> list[Want]:
    """Raises InvalidError."""
    if switched_off(pod, switches):
        return []
    others = [dialect for dialect in _DIALECTS.values() if dialect.speaks(pod)]
    wants = [want for dialect in others for want in dialect.read(pod)]
    if annotations.speaks(pod):
        wants = annotations.amend(pod, wants) if others else annotations.read(pod)
    if switches.plain:
        wants += plain.read(pod)
    for container in pod.containers:
        for name in (name for name in pod.untaken(container) if name.startswith(_OF_GPUS)):
            why = "the dialect plain is off" if name == GPU else "no dialect reads it"
            pod.warn(container.path_of(name), f"stays, since {why}; the pod waits for a node that has it")
    _check_apart(wants)
    if wants:
        schedulers.read(pod)
    return [hami.restricted(pod, want) for want in wants]


def _check_apart(wants: list[Want]) -> None:
    """Several kinds of partition add up. Anything else would be the same GPU asked for twice."""
    seen: dict[PodContainer, Want] = {}
    for want in wants:
        for container in want.containers:
            first = seen.setdefault(container, want)
            if first is not want and not (first.ask.profile and want.ask.profile):
                refuse(want.path, f"asks for GPUs for a container that {first.path} already gives some; keep one")
