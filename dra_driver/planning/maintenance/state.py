"""All that maintenance is planned from."""

import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Protocol

from dra_driver.model.api.device import CORDONED, DETACHED, STANDING_BY, DeviceStatus, GpuFault, ResetStatus, Tenancy
from dra_driver.model.api.maintenance.device_spec import DeviceSpec, spec_of
from dra_driver.model.api.pool import GpuPool, NodeReport, PoolSpec
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.maintenance.loads import Load
from dra_driver.planning.maintenance.tenants import GpuHolders
from dra_driver.planning.maintenance.windows import windows_at
from dra_driver.planning.scheduling.eviction.obstacles import EvictionRules
from dra_driver.planning.scheduling.eviction.search import Search
from dra_driver.planning.scheduling.snapshot import Snapshot

_DEFAULTS = PoolSpec()


class ClaimOnGpu(NamedTuple):
    """All that a prepared claim has of one GPU. Its limits are those that it was prepared with, and 0 for none."""

    uid: str
    qos: str
    """As it is now."""
    is_share: bool = False
    memory_mib: int = 0
    compute: int = 0
    memory_limit_mib: int = 0
    compute_limit: int = 0
    device_mib: int = 0
    """Of the GPU or the partition."""
    is_partition: bool = False
    is_under_mps: bool = False

    @classmethod
    def of(cls, gpu: DeviceStatus, tenants: Sequence[Tenancy]) -> "ClaimOnGpu":
        first = tenants[0]
        limits = [each.resized_from or each for each in tenants]
        partition = next((each for each in gpu.mig_profiles if each.name == first.profile), None)
        return cls(
            first.claim_uid,
            sys.intern(first.qos),
            # One limit could not be divided between several partitions.
            first.mode == "Share" and (not first.profile or len(tenants) == 1),
            sum(each.memory_mib for each in tenants),
            round(sum(each.compute_percent for each in tenants)),
            sum(each.memory_limit_mib or 0 for each in limits),
            round(sum(each.compute_limit_percent or 0 for each in limits)),
            partition.memory_mib if partition else gpu.usable_mib or 0,
            bool(first.profile),
            first.strategy == "MPS",
        )

    @property
    def most_compute(self) -> int:
        return max(self.compute, self.compute_limit)


class Idle(NamedTuple):
    since: datetime
    seconds: int
    is_advancing: bool = True
    """Since the scrape before. A plugin whose polls are stuck goes on serving its last reading."""


class GpuDevice(NamedTuple):
    """As little of one as will do, since the controller holds them all."""

    object_name: str
    resource_version: str
    generation: int
    node: str
    name: str
    uuid: str
    pool: str | None
    state: str
    spec: DeviceSpec
    boot_id: str | None = None
    faults: tuple[GpuFault, ...] = ()
    faulty_claims: tuple[tuple[str, str], ...] = ()
    """The UID of each, with its fault."""
    reset: ResetStatus | None = None
    tenant_count: int = 0
    is_withdrawn: bool = False
    """Its node withholds its offers for a cordon, or has let go of it."""
    claims: tuple[ClaimOnGpu, ...] = ()
    """Only of a GPU that has a pool."""
    tflops: float | None = None

    @classmethod
    def of(cls, device: Object, status: DeviceStatus) -> "GpuDevice":
        metadata = device["metadata"]
        by_claim = defaultdict(list)
        for tenant in status.tenants if status.pool else ():
            by_claim[tenant.claim_uid].append(tenant)
        return cls(
            metadata["name"],
            metadata["resourceVersion"],
            metadata["generation"],
            status.node_name,
            status.name,
            status.uuid,
            status.pool,
            sys.intern(status.state),
            spec_of(device),
            status.host.boot_id,
            status.faults or (),
            tuple(sorted({each.claim_uid: each.fault for each in status.tenants if each.fault}.items())),
            status.reset,
            status.tenant_count,
            any(each.reason in (CORDONED, DETACHED) for each in status.withheld.values()),
            tuple(ClaimOnGpu.of(status, each) for each in by_claim.values()),
            status.capacity.tflops,
        )

    def __str__(self) -> str:
        return f"{self.node}/{self.name}"


class MaintenanceLookups(Protocol):
    """Objects that only the pods to be moved need. Each method may raise DriverError."""

    def budgets(self, namespace: str) -> Sequence[Object]: ...

    def whole_pod(self, pod: Pod) -> Pod | None:
        """With all that the controller's cache leaves out."""

    def recreators(self, pods: Sequence[Pod]) -> set[str]:
        """The UIDs of those of their controllers that would replace them."""

    def templates(self, namespace: str) -> Sequence[ResourceClaim]: ...


@dataclass(frozen=True)
class MaintenanceState:
    now: datetime
    gpus: Sequence[GpuDevice]
    pools: Mapping[str, GpuPool]
    """By name."""
    reports: Mapping[str, NodeReport]
    """By node. One that has none has no plugin running."""
    snapshot: Snapshot
    lookups: MaintenanceLookups
    unevictable: Mapping[str, str] = field(default_factory=dict)
    """By UID, why a pod's eviction has just failed."""
    loads: Mapping[str, Load] = field(default_factory=dict)
    """By UUID. Empty where no reservation could be kept."""
    idle: Mapping[str, Mapping[str, Idle]] = field(default_factory=dict)
    """By UUID and claim UID."""
    idle_age: float = 0
    """The seconds since that was read."""
    warned_at: Mapping[str, datetime] = field(default_factory=dict)
    """By the name of each Event that this leader has written."""
    holds: Mapping[str, int] = field(default_factory=dict)
    """By pool, the priority below which it holds back new pods."""

    @cached_property
    def holders(self) -> GpuHolders:
        return GpuHolders(self.snapshot)

    @cached_property
    def search(self) -> Search:
        return Search(self.snapshot, EvictionRules(frozenset()), most_moves=1)

    @cached_property
    def by_pool(self) -> dict[str | None, list[GpuDevice]]:
        found = defaultdict(list)
        for gpu in sorted(self.gpus, key=lambda each: (each.node, len(each.name), each.name)):
            found[gpu.pool].append(gpu)
        return dict(found)

    @cached_property
    def open_pools(self) -> Set[str]:
        """Those that are in a maintenance window, or have none."""
        return {name for name, it in self.pools.items() if windows_at(it.spec.maintenance_windows, self.now).is_open}

    def spec_of(self, pool: str | None) -> PoolSpec:
        return self.pools[pool].spec if pool and pool in self.pools else _DEFAULTS

    def is_current(self, gpu: GpuDevice) -> bool:
        """Whether a plugin keeps its status."""
        return gpu.node in self.reports and gpu.state != STANDING_BY
