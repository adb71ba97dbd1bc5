"""GPUPool: which GPUs are offered in which modes."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, field_validator, model_validator

from dra_driver.model.api import parse
from dra_driver.model.api.maintenance.idle import IdleRule, SomeTime
from dra_driver.model.api.maintenance.settings import (
    MaintenanceWindow,
    RebalancingSpec,
    RemediationSpec,
    UpdateStrategy,
)
from dra_driver.model.api.parameters import Strategy
from dra_driver.model.api.pricing import Budget, Price
from dra_driver.model.api.share_config import Qos
from dra_driver.model.common.decoding import UNQUOTED, Lenient, Strict, decode, one_of
from dra_driver.model.common.errors import InvalidError, quote
from dra_driver.model.common.names import API_GROUP, API_VERSION
from dra_driver.model.common.objects import matches_labels
from dra_driver.model.hardware.gpu import Gpu

Mode = Literal["Whole", "Share", "MIG"]
Resource = Literal["memory", "compute"]
Placement = Literal["Compact", "FirstFit", "LeftToRight", "RightToLeft"]
Packing = Literal["CompactFirst", "LowLoadFirst", "LeastFragmentation"]
OverrunPolicy = Literal["Report", "Evict"]
ResizePolicy = Literal["Initial", "InPlace"]

MOST_TENANTS = 1000
MOST_SLOTS = 64  # with its partitions, a GPU must fit in one slice
MOST_CONTEXT_MIB = 4096
_LONGEST_NAME = 63  # it is an attribute of each device
# On the first slice of a node: its NodeReport.
REPORT_ANNOTATION = f"{API_GROUP}/pools"


class Requirement(Strict):
    key: str
    operator: Annotated[str, one_of(["In", "NotIn", "Exists", "DoesNotExist"])]
    values: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _values_suit_the_operator(self) -> Self:
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError(f"operator {self.operator} {'takes no' if self.values else 'needs'} values")
        return self


class LabelSelector(Strict):
    match_labels: dict[str, str] = Field(default_factory=dict)
    match_expressions: tuple[Requirement, ...] = Field(default=(), max_length=64)


class GpuSelector(Strict):
    models: tuple[str, ...] = ()
    indices: tuple[Annotated[int, Field(strict=True, ge=0), UNQUOTED], ...] = ()

    def matches(self, gpu: Gpu) -> bool:
        named = not self.models or _is_named(gpu.product_name, self.models)
        return named and (gpu.index in self.indices or not self.indices)


@lru_cache(maxsize=256)
def _is_named(product_name: str, patterns: tuple[str, ...]) -> bool:
    """A pool that was stored before there were limits can have more patterns than fnmatch keeps compiled."""
    return any(fnmatchcase(product_name.lower(), pattern.lower()) for pattern in patterns)


def parse_consumable_shares(value: object) -> str | int:
    """Raises ValueError."""
    if isinstance(value, str) and value in ("memory", "unlimited"):
        return value
    if re.fullmatch(r"[1-9][0-9]{0,3}", str(value)) and int(str(value)) <= MOST_TENANTS:
        return int(str(value))
    raise ValueError(f"unknown value {quote(value)}; use memory, unlimited or a number from 1 to {MOST_TENANTS}")


def _check_profile(name: str) -> str:
    if not re.fullmatch(r"[0-9]{1,2}g\.[0-9]{1,4}gb([+-][a-z.]{1,10})?", name):
        raise ValueError(f"{quote(name)} is not the name of a MIG profile; write it like 1g.10gb")
    return name


_ProfileName = Annotated[str, AfterValidator(_check_profile)]
_Percent = Annotated[int, Field(strict=True, ge=100, le=10000), UNQUOTED]


class Oversubscription(Strict):
    compute: _Percent = 100
    memory: _Percent = 100


class Burst(Strict):
    """The highest limits that a ShareConfig may set, in percent of what its share booked."""

    memory: _Percent = 100
    compute: _Percent | None = None
    """None: up to the whole device."""
    max_qos: Qos = "critical"


class ShareSpec(Strict):
    strategy: Strategy = "TimeSlicing"
    max_tenants: Annotated[int, Field(strict=True, ge=1, le=MOST_TENANTS), UNQUOTED] | None = None
    slots: Annotated[int, Field(strict=True, ge=1, le=MOST_SLOTS), UNQUOTED] | None = None
    oversubscription: Oversubscription = Field(default_factory=Oversubscription)
    consumable_shares: Annotated[str | int, BeforeValidator(parse_consumable_shares)] | None = None
    enforce: tuple[Annotated[Resource, one_of(get_args(Resource))], ...] | None = None
    """None: memory is limited, and compute is divided only while a tenant is short of its booking."""
    context_mib: Annotated[int, Field(strict=True, ge=0, le=MOST_CONTEXT_MIB), UNQUOTED] | None = Field(
        default=None, alias="contextMiB"
    )
    """None: as the node has measured it."""
    burst: Burst = Field(default_factory=Burst)

    @property
    def hard_limits(self) -> tuple[Resource, ...]:
        return ("memory",) if self.enforce is None else self.enforce

    @property
    def yields_compute(self) -> bool:
        """Under a pool's daemon, tenants run side by side and have no turns to yield."""
        return self.enforce is None and self.strategy != "MPS"

    @property
    def books_no_memory_by_default(self) -> bool:
        return self.consumable_shares not in (None, "memory")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if isinstance(self.consumable_shares, int) and self.max_tenants not in (None, self.consumable_shares):
            raise ValueError("consumableShares and maxTenants give different numbers of tenants; remove one")
        if self.slots and self.max_tenants and self.slots > self.max_tenants:
            raise ValueError("there are more slots than maxTenants allows; lower slots, or raise maxTenants")
        if self.consumable_shares == "memory" and self.oversubscription.memory > 100:
            raise ValueError("consumableShares: memory promises exclusive GPUs, so memory cannot be oversold")
        return self


class MigSpec(Strict):
    placement: Annotated[Placement, one_of(get_args(Placement))] = "Compact"
    profiles: tuple[_ProfileName, ...] = ()
    """Empty: all."""
    layout: dict[_ProfileName, Annotated[int, Field(strict=True, ge=0, le=8), UNQUOTED]] = Field(
        default_factory=dict, max_length=16
    )


class PreemptionSpec(Strict):
    enabled: StrictBool = False
    min_runtime: Annotated[int, BeforeValidator(parse.duration)] = 60
    """In seconds."""
    dry_run: StrictBool = False


class PoolSpec(Strict):
    node_selector: LabelSelector | None = None
    gpus: GpuSelector | None = None
    modes: tuple[Annotated[Mode, one_of(get_args(Mode))], ...] | None = None
    """None: as without a pool."""
    share: ShareSpec = Field(default_factory=ShareSpec)
    mig: MigSpec = Field(default_factory=MigSpec)
    placement: Annotated[Packing, one_of(get_args(Packing))] | None = None
    """None: pods are not steered."""
    pricing: tuple[Price, ...] | None = Field(default=None, max_length=5)
    budget: Budget | None = None
    tflops: Annotated[int, Field(strict=True, ge=1, le=1_000_000), UNQUOTED] | None = None
    """Of each GPU. None: by its model."""
    overrun_policy: Annotated[OverrunPolicy, one_of(get_args(OverrunPolicy))] | None = None
    """None: Report."""
    namespace_selector: LabelSelector | None = None
    """None: it is open to all."""
    preemption: PreemptionSpec | None = None
    update_strategy: UpdateStrategy | None = None
    remediation: RemediationSpec | None = None
    rebalancing: RebalancingSpec | None = None
    maintenance_windows: tuple[MaintenanceWindow, ...] | None = Field(default=None, max_length=16)
    """None or empty: always open."""
    idle: tuple[IdleRule, ...] | None = Field(default=None, max_length=5)
    turn_length: SomeTime | None = None
    """None: DEFAULT_TURN_SECONDS."""
    resize_policy: Annotated[ResizePolicy, one_of(get_args(ResizePolicy))] | None = None
    """None: Initial."""

    @property
    def suspends(self) -> bool:
        return any(rule.suspend_after for rule in self.idle or ())

    @property
    def reorders_partitions(self) -> bool:
        return self.placement == "LeastFragmentation" and self.mig.placement == "Compact"

    @property
    def evicts_idle_pods(self) -> bool:
        return any(rule.evict_after for rule in self.idle or ())

    def allows(self, mode: Mode) -> bool:
        return self.modes is None or mode in self.modes

    def lists(self, mode: Mode) -> bool:
        return mode in (self.modes or ())

    @property
    def asks_for_shares(self) -> bool:
        """By listing the mode, or with no list by any setting that is not NVIDIA's."""
        return self.lists("Share") or (self.modes is None and bool(self.share.model_fields_set - {"consumable_shares"}))

    @field_validator("modes")
    @classmethod
    def _not_empty(cls, modes: tuple[Mode, ...]) -> tuple[Mode, ...]:
        if not modes:
            raise ValueError("lists no mode; give one or more of Whole, Share and MIG")
        return modes

    @field_validator("pricing", "idle")
    @classmethod
    def _one_for_each_qos(cls, entries: tuple[Price | IdleRule, ...]) -> tuple[Price | IdleRule, ...]:
        if len({each.qos for each in entries}) < len(entries):
            raise ValueError("has two entries for one qos, or two with none; remove one")
        return entries

    @model_validator(mode="after")
    def _whole_stays_exclusive(self) -> Self:
        if self.share.oversubscription.memory > 100 and self.allows("Whole"):
            raise ValueError(
                "a pool that oversells memory cannot offer Whole, since such a claim would not be exclusive; "
                "list its modes without Whole"
            )
        return self


class PoolMetadata(Lenient):
    name: str
    uid: str = ""
    generation: int = 0
    creation_timestamp: str = ""

    @field_validator("name")
    @classmethod
    def _fits_in_an_attribute(cls, name: str) -> str:
        if len(name) > _LONGEST_NAME:
            raise ValueError(f"must have at most {_LONGEST_NAME} characters")
        return name


class GpuPool(Strict):
    api_version: Annotated[str, one_of([API_VERSION])]
    kind: Annotated[str, one_of(["GPUPool"])]
    metadata: PoolMetadata
    spec: PoolSpec
    status: dict[str, Any] | None = None

    def selects_node(self, labels: Mapping[str, str]) -> bool:
        selector = self.spec.node_selector
        return selector is None or matches_labels(selector.model_dump(by_alias=True), labels)

    def selects_gpu(self, gpu: Gpu) -> bool:
        return self.spec.gpus is None or self.spec.gpus.matches(gpu)


def valid_pools(stored: Iterable[object]) -> list[GpuPool]:
    """The nodes ignore the others."""
    pools = []
    for each in stored:
        with suppress(InvalidError):
            pools.append(decode(GpuPool, each))
    return pools


class GpuReport(Lenient):
    pools: tuple[str, ...]
    """All that select it. The first governs."""
    limitations: tuple[str, ...] = ()
    waits: bool = False
    """It is not idle yet, and so still has its earlier config."""


class NodeReport(Lenient):
    generations: dict[str, int] = Field(default_factory=dict)
    """Of the pools, as the node has seen them."""
    gpus: dict[str, GpuReport] = Field(default_factory=dict)
