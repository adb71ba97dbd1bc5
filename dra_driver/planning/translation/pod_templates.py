"""The pods and pod templates in an object of any kind."""

from collections.abc import Callable, Container, Iterator, Mapping

from dra_driver.model.common.decoding import field_path
from dra_driver.model.common.errors import Problem
from dra_driver.model.common.objects import Object
from dra_driver.planning.translation.misplaced import is_gpu_annotation

Location = tuple[str | int, ...]


def parts_of(
    value: object, is_leaf: Callable[[Location, Object], bool], location: Location = ()
) -> Iterator[tuple[Location, Object]]:
    """Each mapping within it, but for what the cluster writes, and for what is within a leaf."""
    if location == ("status",) or location[-1:] == ("managedFields",):
        return
    if isinstance(value, dict):
        yield location, value
        if is_leaf(location, value):
            return
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                yield from parts_of(item, is_leaf, (*location, key))


def parts_outside(manifest: Object, pods: Container[Location]) -> Iterator[tuple[Location, Object]]:
    return (each for each in parts_of(manifest, lambda location, _: location in pods) if each[0] not in pods)


def pods_in(manifest: Object) -> dict[Location, Object]:
    """Another kind's own `spec.containers` need not be a pod's, as those of Prometheus are not."""

    def is_pod(location: Location, part: Object) -> bool:
        return _has_containers(part) and (bool(location) or manifest.get("kind") == "Pod")

    return {location: part for location, part in parts_of(manifest, is_pod) if is_pod(location, part)}


def misplaced_annotations(manifest: Object, pods: Mapping[Location, Object]) -> Iterator[Problem]:
    """A kind with no pod template may pass its own annotations on to its pods."""
    for location, part in parts_outside(manifest, pods) if pods else ():
        if location[-1:] != ("annotations",) or is_of_pods(location):
            continue
        for key in filter(is_gpu_annotation, part):
            if not any(key in annotations_of(pod) for pod in pods.values()):
                message = "has no effect here; move it to the metadata of the pod's template"
                yield Problem(field_path([*location, key]), message, warning=True)


def is_of_pods(annotations: Location) -> bool:
    """Those of a pod template, or of a component that holds them with no `metadata`, as KServe's do."""
    return annotations[-3:-1] == ("template", "metadata") or (len(annotations) == 3 and annotations[0] == "spec")


def annotations_of(manifest: Object) -> Object:
    return _of_metadata(manifest, "annotations")


def labels_of(manifest: Object) -> Object:
    return _of_metadata(manifest, "labels")


def _of_metadata(manifest: Object, part: str) -> Object:
    """Empty unless it is a mapping."""
    metadata = manifest.get("metadata")
    entries = metadata.get(part) if isinstance(metadata, dict) else None
    return entries if isinstance(entries, dict) else {}


def _has_containers(part: Object) -> bool:
    """In a CRD's schema, `containers` is a mapping and not a list."""
    spec = part.get("spec")
    containers = spec.get("containers") if isinstance(spec, dict) else None
    return isinstance(containers, list) and bool(containers) and all(isinstance(each, dict) for each in containers)
