"""GPUQuota: how much of the GPUs a team is guaranteed, and the most that it may book."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, model_validator

from dra_driver.model.api.pool import LabelSelector, PoolMetadata
from dra_driver.model.common.decoding import UNQUOTED, Strict, one_of
from dra_driver.model.common.errors import quote
from dra_driver.model.common.names import API_VERSION
from dra_driver.model.common.quantity import MIB, larger_spelling, parse_quantity

_MOST_NAMESPACES = 1000
_MOST_POOLS = 256


def _bytes(value: object) -> int:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError(f"the API server refuses the number {value} here; write it like 10Gi or 512Mi")
    amount = parse_quantity(value)
    if amount and amount < MIB:
        raise ValueError(f"{quote(value)} is less than 1Mi; {larger_spelling(value)}")
    return amount


def _check_namespace(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", name):
        raise ValueError(f"{quote(name)} is not the name of a namespace; to select several, use namespaceSelector")
    return name


class QuotaAmounts(Strict):
    memory: Annotated[int, BeforeValidator(_bytes)] | None = None
    compute: Annotated[int, Field(strict=True, ge=0, le=100_000_000), UNQUOTED] | None = None
    """100 is one whole GPU."""


class QuotaSpec(Strict):
    namespaces: tuple[Annotated[str, AfterValidator(_check_namespace)], ...] = Field((), max_length=_MOST_NAMESPACES)
    namespace_selector: LabelSelector | None = None
    pools: tuple[Annotated[str, Field(max_length=63)], ...] = Field((), max_length=_MOST_POOLS)
    """Empty: all GPUs."""
    guaranteed: QuotaAmounts = Field(default_factory=QuotaAmounts)
    limit: QuotaAmounts = Field(default_factory=QuotaAmounts)
    dry_run: StrictBool = False

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if not self.namespaces and self.namespace_selector is None:
            raise ValueError("selects no namespace; give namespaces or a namespaceSelector")
        for resource, guaranteed in self.guaranteed:
            limit = getattr(self.limit, resource)
            if None not in (guaranteed, limit) and guaranteed > limit:
                raise ValueError(f"guaranteed.{resource} is more than limit.{resource}; lower it, or raise the limit")
        return self


class GpuQuota(Strict):
    api_version: Annotated[str, one_of([API_VERSION])]
    kind: Annotated[str, one_of(["GPUQuota"])]
    metadata: PoolMetadata
    spec: QuotaSpec
    status: dict[str, Any] | None = None
