"""Changes to what a pod asks of GPUs, in the pod's own dialect."""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.reader import PodContainer


@dataclass(frozen=True)
class Resize:
    """None stands for what stays as it is."""

    count: int | None = None
    memory_mib: int | None = None
    compute: int | None = None
    """In percent. 0 books none."""
    profile: str | None = None


class Edit(NamedTuple):
    part: str
    """`annotations`, `labels`, or a container's `resources`."""
    key: str
    value: str | None
    """None removes it."""
    container: str | None = None

    @classmethod
    def of_resource(cls, container: PodContainer, name: str, value: object) -> "Edit":
        return cls("resources", container.as_written(name), None if value is None else str(value), container.name)

    @classmethod
    def of_annotation(cls, key: str, value: object) -> "Edit":
        return cls("annotations", key, None if value is None else str(value))


def edited(pod: Object, edits: Iterable[Edit]) -> Object:
    """A copy. A resource is set as a limit, which Kubernetes also takes as the request."""
    pod = deepcopy({"metadata": pod.get("metadata") or {}, "spec": pod["spec"]})
    containers = {each["name"]: each for each in (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))}
    for edit in edits:
        if edit.container:
            resources = containers[edit.container].setdefault("resources", {})
            resources.get("requests", {}).pop(edit.key, None)
            entries = resources.setdefault("limits", {})
        else:
            entries = pod["metadata"].setdefault(edit.part, {})
        entries.pop(edit.key, None)
        if edit.value is not None:
            entries[edit.key] = edit.value
    return pod
