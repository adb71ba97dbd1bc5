"""Reads a pod for the dialects, and notes each resource, label and annotation that one of them has taken."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, TypeVar

from pydantic import Field

from dra_driver.model.api import parse
from dra_driver.model.api.gpu_request import MOST_GPUS, GpuRequest
from dra_driver.model.api.profile import ProfileSpec
from dra_driver.model.api.translation import TranslationSettings
from dra_driver.model.common.decoding import Lenient, decode, field_path
from dra_driver.model.common.errors import Problem, quote, refuse, suggest

GPU = "nvidia.com/gpu"

_T = TypeVar("_T")
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


class _Named(Lenient):
    name: str


class _Resources(Lenient):
    limits: dict[str, Any] = Field(default_factory=dict)
    requests: dict[str, Any] = Field(default_factory=dict)
    claims: tuple[_Named, ...] = ()


class _Container(Lenient):
    name: str = ""
    resources: _Resources = Field(default_factory=_Resources)
    restart_policy: str = ""


class _Spec(Lenient):
    containers: Annotated[tuple[_Container, ...], Field(min_length=1)]
    init_containers: tuple[_Container, ...] = ()
    resource_claims: tuple[_Named, ...] = ()
    scheduler_name: str = ""
    node_name: str = ""


class _Metadata(Lenient):
    annotations: dict[str, Any] = Field(default_factory=dict)
    labels: dict[str, Any] = Field(default_factory=dict)


class _Pod(Lenient):
    metadata: _Metadata = Field(default_factory=_Metadata)
    spec: _Spec


@dataclass(frozen=True)
class PodContainer:
    name: str
    place: tuple[str, int]
    """In the pod's spec."""
    is_sidecar: bool
    limits: Mapping[str, object] = field(compare=False)
    requests: Mapping[str, object] = field(compare=False)
    usual_names: Mapping[str, str] = field(compare=False)
    """Of the resources that an administrator has renamed."""

    @property
    def is_app(self) -> bool:
        return self.place[0] == "containers"

    @property
    def runs_alone(self) -> bool:
        """But for sidecars."""
        return not (self.is_app or self.is_sidecar)

    @cached_property
    def written(self) -> dict[str, object]:
        """The limit of each resource, or else its request. Those with a limit come first."""
        return {**self.limits, **self.requests, **self.limits}

    @cached_property
    def resources(self) -> dict[str, object]:
        """The same by their usual names, which the dialects go by."""
        usual = {name: it for name, it in self.usual_names.items() if self.as_written(it) == name}
        return {usual.get(name, name): value for name, value in self.written.items()}

    def as_written(self, resource: str) -> str:
        """The name that the container has for it, or else the one that its cluster has."""
        names = [name for name, usual in self.usual_names.items() if usual == resource]
        return next((name for name in (resource, *names) if name in self.written), names[0] if names else resource)

    def path_of(self, resource: str) -> str:
        name = self.as_written(resource)
        return field_path(["spec", *self.place, "resources", "limits" if name in self.limits else "requests", name])


@dataclass(frozen=True)
class ContainerRequest:
    """The GPUs that these containers share."""

    containers: tuple[PodContainer, ...]
    wanted: GpuRequest
    path: str
    dialect: str = ""


def annotation_path(key: str) -> str:
    return field_path(["metadata", "annotations", key])


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """A parser's ValueError becomes a problem of that field."""
    try:
        yield
    except ValueError as error:
        refuse(path, str(error))


class PodReader:
    """Raises InvalidError for a value that cannot be parsed."""

    def __init__(
        self,
        pod: object,
        settings: TranslationSettings,
        find_profile: Callable[[str], ProfileSpec | None] = lambda _name: None,
        main: str | None = None,
    ) -> None:
        """`main` is the main container of an earlier translation, since when another webhook may have added its own."""
        decoded = decode(_Pod, pod)
        self.settings = settings
        self.earlier_main = main
        self._find_profile = find_profile
        self.annotations = decoded.metadata.annotations
        self.labels = decoded.metadata.labels
        self.scheduler = decoded.spec.scheduler_name
        self.node = decoded.spec.node_name
        self.claim_names = {each.name for each in decoded.spec.resource_claims}
        lists = {"containers": decoded.spec.containers, "initContainers": decoded.spec.init_containers}
        self.containers = [
            PodContainer(
                name=each.name,
                place=(key, index),
                is_sidecar=each.restart_policy == "Always",
                limits=each.resources.limits,
                requests=each.resources.requests,
                usual_names=settings.resource_names,
            )
            for key, listed in lists.items()
            for index, each in enumerate(listed)
        ]
        self._by_name = {each.name: each for each in self.containers}
        self.taken_resources: dict[PodContainer, set[str]] = {each: set() for each in self.containers}
        """By the names that are written."""
        self.taken_annotations: set[str] = set()
        self.taken_labels: set[str] = set()
        self.takes_scheduler = False
        self.node_selector: dict[str, str] = {}
        """What the pod's own must gain."""
        self.warnings: list[Problem] = []

    def has_resource(self, *prefixes: str) -> bool:
        return any(name.startswith(prefixes) for each in self.containers for name in each.resources)

    def untaken(self, container: PodContainer) -> list[str]:
        taken = self.taken_resources[container]
        return [name for name in container.resources if container.as_written(name) not in taken]

    def resource(self, container: PodContainer, name: str, parser: Callable[[object], _T]) -> _T | None:
        if name not in self.untaken(container):
            return None
        self.taken_resources[container].add(container.as_written(name))
        with blaming(container.path_of(name)):
            return parser(container.resources[name])

    def count(self, container: PodContainer, name: str) -> int | None:
        """Of devices. Charts write 0 for none."""
        return self.resource(container, name, lambda value: parse.whole_number(value, 0, MOST_GPUS))

    def annotation(self, key: str, parser: Callable[[object], _T]) -> _T | None:
        if key not in self.annotations:
            return None
        self.taken_annotations.add(key)
        with blaming(annotation_path(key)):
            return parser(self.annotations[key])

    def named(self, key: str, names: Iterable[str]) -> tuple[PodContainer, ...]:
        """The containers that an annotation lists."""
        by_name = self._by_name
        for name in names:
            if name not in by_name:
                refuse(annotation_path(key), f"the pod has no container {quote(name)}; {suggest(name, by_name)}")
        return tuple(by_name[name] for name in names)

    @property
    def main_container(self) -> PodContainer:
        """As kubectl chooses it. An injector that puts its own container first says which was."""
        name = self.earlier_main or self.annotations.get(_DEFAULT_CONTAINER)
        return next((each for each in self.containers if each.name == name), self.containers[0])

    def profile(self, key: str) -> ProfileSpec:
        """The one that this annotation names, or an empty one."""
        name = self.annotation(key, parse.object_name)
        if name is None:
            return ProfileSpec()
        if not (found := self._find_profile(name)):
            refuse(annotation_path(key), f"there is no WorkloadProfile {quote(name)} in the pod's namespace; create it")
        return found

    def replace_scheduler(self, *names: str) -> None:
        self.takes_scheduler |= self.scheduler in names

    def warn(self, path: str, message: str) -> None:
        self.warnings.append(Problem(path, message, warning=True))

    def ignore(self, prefix: str, why: str, other_than: Iterable[str] = ()) -> None:
        """Names each annotation that starts so and has not been taken."""
        for key in self.annotations:
            if key.startswith(prefix) and key not in (*self.taken_annotations, *other_than):
                self.taken_annotations.add(key)
                self.warn(annotation_path(key), f"is ignored: {why}")
