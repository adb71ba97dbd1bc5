"""The node's GPUs with their tenants, use and cost, as of the last round."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from dra_driver.gpu.containerd import containerd_enables_cdi
from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.nvml import sampling
from dra_driver.kube.api import PODS, Api
from dra_driver.kube.events import NodeEvents
from dra_driver.kube.informer import Informer
from dra_driver.model.api.device import DeviceStatus, Host
from dra_driver.model.api.history import Subject
from dra_driver.model.api.pool import PoolSpec
from dra_driver.model.api.share_config import QOS_LEVELS
from dra_driver.model.api.usage import GpuUsage, Usage
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.objects import Object
from dra_driver.node.config.pools import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.mode import PluginMode
from dra_driver.node.limits.memory_meter import MemoryMeter
from dra_driver.node.limits.overruns import OverrunDetector
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.prepare.preparer import ClaimPreparer
from dra_driver.node.status.claim_statuses import ClaimSetup
from dra_driver.planning.gpu.policy import policy_for
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.metrics.attribution import attribute
from dra_driver.planning.metrics.cost import charge_for, hourly_price
from dra_driver.planning.metrics.history import observation_of, subjects_of
from dra_driver.planning.metrics.node_metrics import CostCounters, GpuReadings
from dra_driver.planning.metrics.overruns import GpuTenants, ProcessMemory, tenants_of
from dra_driver.planning.prepare.cdi import cdi_name
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.claim_status import setups
from dra_driver.planning.status.device_objects import NodeFacts, device_status, out_of_service
from dra_driver.system.memo import Memo

_UNREADABLE = "its record cannot be read, so it offers nothing; the Node's Events say why"


@dataclass(frozen=True)
class NodeStatus:
    accounts: Sequence[GpuReadings] = ()
    setups: Mapping[str, ClaimSetup] = field(default_factory=dict)
    """By claim UID."""
    costs: CostCounters = field(default_factory=CostCounters)
    is_complete: bool = False
    """The GPUs' offers and the node's pods are known."""
    subjects: Mapping[tuple[str, str], Set[Subject]] = field(default_factory=dict)
    """By the claim's namespace and name."""
    holders: Mapping[str, GpuTenants] = field(default_factory=dict)
    """By the UUID of each GPU and MIG device that has a share with a memory limit."""

    @property
    def usage(self) -> Usage:
        return Usage(gpus={each.status.uuid: self._with_observations(each) for each in self.accounts})

    def _with_observations(self, account: GpuReadings) -> GpuUsage:
        observations = (
            observation_of(account.status, tenant, account.usage.tenants[tenant.key], subjects)
            for tenant in account.status.tenants
            if (subjects := self.subjects.get((tenant.namespace, tenant.claim)))
        )
        return account.usage.model_copy(update={"observations": tuple(observations)})


def _trimmed(pod: Object) -> Object:
    has_ended = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    metadata = {key: pod["metadata"][key] for key in ("uid", "namespace", "name")}
    return {"metadata": metadata, "claims": {} if has_ended else subjects_of(pod)}


def _account(status: DeviceStatus, usage: GpuUsage, pool: PoolSpec) -> GpuReadings:
    charges = {it.key: charge_for(status, it, pool.pricing, usage.tenants[it.key]) for it in status.tenants}
    has_price = any(hourly_price(status, pool.pricing, qos) is not None for qos in QOS_LEVELS)
    return GpuReadings(status, usage, charges, has_price)


class StatusCollector:
    """One thread takes it, and any may read `latest`."""

    def __init__(
        self,
        settings: Settings,
        api: Api,
        pools: NodeCache,
        duty: PluginMode,
        events: NodeEvents,
        on_pods: Callable[[], object],
    ) -> None:
        self._settings = settings
        self._pools = pools
        self._limiter = LimiterFiles(settings.state_directory)
        self.pods = Informer(api, PODS, on_pods, fields=f"spec.nodeName={settings.node}", trim=_trimmed)
        self.usage_address: str | None = None
        self.standings: Mapping[str, OfferedModes] | None = None
        """By UUID, as last published."""
        self.latest = NodeStatus()
        self._memo = Memo()
        self._overruns = OverrunDetector(settings, events)
        self._duty = duty
        self.meter = MemoryMeter(settings.state_directory, self._loads_on)

    def stand_by(self) -> None:
        self.standings = None
        self.latest = NodeStatus(costs=self.latest.costs.until(time.monotonic(), ()))

    def take(self, claims: ClaimPreparer, sightings: Sequence[HealthResult]) -> None:
        names = defaultdict(list)
        subjects = defaultdict[tuple[str, str], set[Subject]](set)
        uids = {}
        standings = self.standings
        for pod in self.pods.objects:
            namespace = pod["metadata"]["namespace"]
            name = pod["metadata"]["name"]
            uids[namespace, name] = pod["metadata"]["uid"]
            for claim, whose in pod["claims"].items():
                names[namespace, claim].append(name)
                subjects[namespace, claim].update(whose)
        site = self._site(claims)
        accounts = []
        by_claim = dict[str, ClaimSetup]()
        by_device = dict[str, GpuTenants]()
        for sighting in sightings:
            view = sighting.view
            standing = (standings or {}).get(sighting.view.gpu.uuid, OfferedModes())
            if not sighting.is_understood:
                standing = self._standing_without_offers(view)
            tflops = self._pools.spec_of(standing.policy.pool).tflops
            here = {key: names[key] for it in view.record.claims.values() if (key := (it.namespace, it.name)) in names}
            status = self._memo.of(
                view.gpu.uuid, device_status, view, sighting.conditions, standing, site, here, tflops
            )
            if not sighting.is_understood:
                status = out_of_service(status, status.message or _UNREADABLE, standing_by=False)
            ledgers = self._ledgers(view)
            pool = self._pools.spec_of(status.pool)
            usage = self._memo.of(view.gpu.uuid, attribute, view, sighting.sample, status.tenants, uids, ledgers)
            holders = self._memo.of(view.gpu.uuid, tenants_of, view, status.tenants, uids)
            by_device |= dict.fromkeys(holders.devices, holders)
            usage = self._overruns.mark(usage, holders, sighting.sample, ledgers, claims.gpus.nvml.root)
            accounts.append(self._memo.of(view.gpu.uuid, _account, status, usage, pool))
            for uid, by_label in self._memo.of(view.gpu.uuid, setups, view).items():
                prepared = view.record.claims[uid]
                by_claim.setdefault(uid, ClaimSetup(prepared.namespace, prepared.name, {})).by_label.update(by_label)
        costs = self.latest.costs.until(time.monotonic(), accounts)
        is_complete = standings is not None and self.pods.synced.is_set()
        before = self.latest
        self.latest = NodeStatus(accounts, by_claim, costs, is_complete, subjects, by_device)
        if before.holders != by_device:
            self.meter.review()

    def _loads_on(self, device: str) -> list[ProcessMemory]:
        """By what NVML says now, and the pods of the last round."""
        claims = self._duty.current
        holders = self.latest.holders.get(device)
        if not holders or not isinstance(claims, ClaimPreparer):
            return []
        nvml = claims.gpus.nvml
        processes = claims.gpus.ask(holders.gpu, partial(sampling.holders, nvml, holders.gpu))
        return holders.loads(processes, partial(sampling.mounted_shares, nvml.root))

    def _standing_without_offers(self, view: GpuView) -> OfferedModes:
        with suppress(DriverError):
            if self._pools.synced:
                return OfferedModes(policy_for(view.gpu, *self._pools.snapshot()))
        return OfferedModes()

    def _site(self, claims: ClaimPreparer) -> NodeFacts:
        root = claims.gpus.nvml.root
        host = Host(
            driver_root=str(root.host_path),
            containerd_enables_cdi=containerd_enables_cdi(root.host),
            usage_address=self.usage_address,
        )
        return NodeFacts(self._settings.node, self._settings.driver, self._pools.internal_ip(), host)

    def _ledgers(self, view: GpuView) -> dict[str, int]:
        """A claim's slots of one GPU have one ledger, which is put down to the first."""
        used: dict[str, int] = defaultdict(int)
        for uid, use in view.record.uses(released=False):
            if use.bounds and use.bounds.memory_mib:
                is_first = use.label == view.record.claims[uid].account_of(use)
                path = self._limiter.ledger(cdi_name(uid, use.label))
                used[f"{uid}/{use.device}"] += ledger.memory_used(path) if is_first else 0
        return used
