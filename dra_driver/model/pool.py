"""GPUPool: which GPUs are offered in which modes."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from dra_driver.model.decoding import UNQUOTED, Lenient, Strict, one_of
from dra_driver.model.gpu import Gpu
from dra_driver.model.names import API_VERSION

Mode = Annotated[Literal["Whole", "MIG"], one_of(["Whole", "MIG"])]


class Requirement(Strict):
    key: str
    operator: Annotated[str, one_of(["In", "NotIn", "Exists", "DoesNotExist"])]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"operator {self.operator} {'takes no' if self.values else 'needs'} values")
        return self

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class LabelSelector(Strict):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(r.matches(labels) for r in self.match_expressions)


class GpuSelector(Strict):
    models: tuple[str, ...] = ()
    indices: tuple[Annotated[int, Field(strict=True, ge=0), UNQUOTED], ...] = ()

    def matches(self, gpu: Gpu) -> bool:
        named = any(fnmatchcase(gpu.product_name.lower(), model.lower()) for model in self.models)
        return (named or not self.models) and (gpu.index in self.indices or not self.indices)


class PoolSpec(Strict):
    node_selector: LabelSelector | None = None
    gpus: GpuSelector | None = None
    modes: tuple[Mode, ...] | None = None
    """None: as without a pool."""

    @field_validator("modes")
    @classmethod
    def _not_empty(cls, modes: tuple[Mode, ...]) -> tuple[Mode, ...]:
        if not modes:
            raise ValueError("lists no mode; give Whole, MIG or both")
        return modes


class PoolMetadata(Lenient):
    name: str
    creation_timestamp: str = ""


class GpuPool(Strict):
    api_version: Annotated[str, one_of([API_VERSION])]
    kind: Annotated[str, one_of(["GPUPool"])]
    metadata: PoolMetadata
    spec: PoolSpec
    status: dict[str, Any] | None = None

    def selects_node(self, labels: Mapping[str, str]) -> bool:
        return self.spec.node_selector is None or self.spec.node_selector.matches(labels)

    def selects_gpu(self, gpu: Gpu) -> bool:
        return self.spec.gpus is None or self.spec.gpus.matches(gpu)
