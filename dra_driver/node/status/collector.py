"""The node's GPUs with their tenants, use and cost, as of the last health check."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from dra_driver.gpu.containerd import containerd_enables_cdi
from dra_driver.gpu.driver.root import DriverRoot
from dra_driver.gpu.limiter import ledger
from dra_driver.gpu.limiter.files import LimiterFiles
from dra_driver.gpu.nvml import sampling
from dra_driver.kube.api import PODS, Api
from dra_driver.kube.events import NodeEvents
from dra_driver.kube.informer import Informer
from dra_driver.model.api.device import UNHEALTHY, DeviceStatus, Host
from dra_driver.model.api.history import Subject
from dra_driver.model.api.usage import GpuUsage, Usage
from dra_driver.model.common.errors import DriverError
from dra_driver.model.state.tenant import ShareReport
from dra_driver.node.config.cache import NodeCache
from dra_driver.node.config.settings import Settings
from dra_driver.node.lifecycle.mode import Active, PluginMode
from dra_driver.node.limits.idle_tracker import IdleTracker
from dra_driver.node.limits.memory_meter import MemoryMeter
from dra_driver.node.limits.overruns import OverrunDetector
from dra_driver.node.limits.partition_watcher import PartitionWatcher
from dra_driver.node.limits.suspender import Suspender, WhyAwake
from dra_driver.node.monitor.health_monitor import HealthResult
from dra_driver.node.status.billing import BillingReporter
from dra_driver.node.store.resets import ResetStore
from dra_driver.planning.gpu.policy import policy_for
from dra_driver.planning.gpu.view import GpuView
from dra_driver.planning.idle.gpus import SuspendingGpu
from dra_driver.planning.idle.obstacles import NO_LIMITER
from dra_driver.planning.idle.pods import NodePod
from dra_driver.planning.idle.reports import suspension_of
from dra_driver.planning.metrics.attribution import GpuTenants, ProcessMemory, attribute, tenants_of
from dra_driver.planning.metrics.history import observation_of
from dra_driver.planning.metrics.node_metrics import CostCounters, GpuReadings, readings_of
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.claim_status import ClaimSetup, setups
from dra_driver.planning.status.device_objects import NodeFacts, device_status, out_of_service
from dra_driver.planning.status.tenancies import PodNames
from dra_driver.system.caches import Memo

_UNREADABLE = "its record cannot be read, so it offers nothing; the Node's Events say why"


@dataclass(frozen=True)
class NodeStatus:
    gpus: Sequence[GpuReadings] = ()
    setups: Mapping[str, ClaimSetup] = field(default_factory=dict)
    """By claim UID."""
    costs: CostCounters = field(default_factory=CostCounters)
    is_complete: bool = False
    """The GPUs' offers and the node's pods are known."""
    subjects: Mapping[tuple[str, str], Set[Subject]] = field(default_factory=dict)
    """By the claim's namespace and name."""
    tenants: Mapping[str, GpuTenants] = field(default_factory=dict)
    """By the UUID of each GPU and MIG device that has a share with a memory limit."""

    @property
    def usage(self) -> Usage:
        return Usage(gpus={each.status.uuid: self._with_observations(each) for each in self.gpus})

    def _with_observations(self, gpu: GpuReadings) -> GpuUsage:
        observations = (
            observation_of(gpu.status, it, gpu.usage.tenants[it.key], self.subjects[it.namespace, it.claim])
            for it in gpu.status.tenants
            if (it.namespace, it.claim) in self.subjects
        )
        return gpu.usage.model_copy(update={"observations": tuple(observations)})


@dataclass
class StatusCollector:
    """One thread calls `collect`, and any may read `latest`."""

    settings: Settings
    api: Api
    cache: NodeCache
    mode: PluginMode
    events: NodeEvents
    on_pods: Callable[[], object]

    def __post_init__(self) -> None:
        self._limiter = LimiterFiles(self.settings.state_directory)
        self.resets = ResetStore(self.settings)
        self._overruns = OverrunDetector(self.settings, self.events, self.api.clock)
        self.meter = MemoryMeter(self.settings.state_directory, self._memory_on, self.api.clock)
        self._idle = IdleTracker(self.api.clock)
        self.partitions = PartitionWatcher(self.api.clock)
        self._suspender: Suspender | None = None
        self._memo = Memo()
        self.pods = Informer(
            self.api, PODS, self.on_pods, fields=f"spec.nodeName={self.settings.node}", trim=NodePod.of
        )
        self.billing = BillingReporter(self.settings, lambda: self.pods.objects, self.cache.spec_of, self.api.clock)
        self.usage_address: str | None = None
        self.offered: Mapping[str, OfferedModes] | None = None
        """By UUID, as last published."""
        self.latest = NodeStatus()

    def stand_by(self) -> None:
        self.offered = None
        self.partitions.watch(None, set())
        self.billing.stand_by()
        if self._suspender:
            self._suspender.offer((), ())
        self.latest = NodeStatus(costs=self.latest.costs.until(self.api.clock.monotonic(), ()))

    def collect(self, active: Active, results: Sequence[HealthResult], read_at: float) -> None:
        """`read_at` is when the health check began."""
        root = active.gpus.nvml.root
        self._suspender = suspender = active.suspender
        pods = self.pods.objects
        pending = {each.uid for each in pods if each.is_pending}
        names = defaultdict(list)
        subjects = defaultdict[tuple[str, str], set[Subject]](set)
        uids = {}
        for pod in pods:
            uids[pod.namespace, pod.name] = pod.uid
            for claim, whose in pod.subjects.items():
                names[pod.namespace, claim].append(pod.name)
                subjects[pod.namespace, claim].update(whose)
        offered = self.offered
        facts = self._node_facts(root)
        gpus = []
        suspending = []
        watched = set()
        by_claim = dict[str, ClaimSetup]()
        by_device = dict[str, GpuTenants]()
        for result in results:
            view = result.view
            uuid = view.gpu.uuid
            status = self._status(result, (offered or {}).get(uuid), facts, names)
            tenants = self._memo.of(uuid, tenants_of, view, status.tenants, uids)
            by_device |= dict.fromkeys(tenants.limited_devices, tenants)
            reports = self._reports(tenants)
            ledgers = _ledgers(tenants, reports)
            usage = self._memo.of(uuid, attribute, tenants, result.sample, ledgers)
            usage = self._overruns.mark(usage, tenants, result.sample, ledgers, root)
            spec = self.cache.spec_of(status.pool)
            activity = result.activity
            if activity and view.state.mig_enabled and not activity.by_instance and spec.evicts_idle_pods:
                watched.add(uuid)
                activity = replace(activity, listed_at=self.partitions.listed_at(uuid))
            usage = self._idle.mark(usage, tenants, (result.sample, activity), reports, pending)
            if spec.suspends or view.record.margin_mib:
                is_oversold = (status.virtual.memory_mib or 0) > (status.usable_mib or 0)
                suspending.append(
                    SuspendingGpu(view, spec, usage, is_oversold, result.is_known and not result.conditions)
                )
                status = status.model_copy(update={"suspend_check": suspender.checker.check_of(view.gpu)})
                usage = self._with_suspensions(usage, tenants, reports, suspender)
            gpus.append(self._memo.of(uuid, readings_of, status, usage, spec))
            for uid, by_label in self._memo.of(uuid, setups, view).items():
                prepared = view.record.claims[uid]
                by_claim.setdefault(uid, ClaimSetup(prepared.namespace, prepared.name, {})).by_label.update(by_label)
        before = self.latest
        costs = before.costs.until(self.api.clock.monotonic(), gpus)
        is_complete = offered is not None and self.pods.synced.is_set()
        self.latest = NodeStatus(gpus, by_claim, costs, is_complete, subjects, by_device)
        if before.tenants != by_device:
            self.meter.review()
        self.partitions.watch(active.gpus, watched)
        if is_complete:
            self.billing.observed(read_at, gpus)
            suspender.offer(suspending, pods)

    def _with_suspensions(
        self, usage: GpuUsage, gpu: GpuTenants, reports: Mapping[str, ShareReport], suspender: Suspender
    ) -> GpuUsage:
        """A claim's slots of one GPU have one ledger, which counts for the first."""
        now = self.api.clock.monotonic_ns()
        why_awake = suspender.why_awake.get(gpu.gpu, {})
        tenants = dict(usage.tenants)
        for tenant in (each for each in gpu.tenants if each.use.is_share and each.stands_for_its_share):
            why = why_awake.get(tenant.share) or WhyAwake()
            obstacle = why.obstacle if tenant.use.bounds else NO_LIMITER
            suspension = suspension_of(reports.get(tenant.share) or ShareReport(), now, obstacle, why.exemption)
            tenants[tenant.tenancy.key] = tenants[tenant.tenancy.key].model_copy(update={"suspension": suspension})
        return usage.model_copy(update={"tenants": tenants})

    def _memory_on(self, device: str) -> list[ProcessMemory]:
        """By what NVML says now, and the pods of the last collection."""
        current = self.mode.current
        tenants = self.latest.tenants.get(device)
        if not tenants or not isinstance(current, Active):
            return []
        nvml = current.gpus.nvml
        processes = current.gpus.ask(tenants.gpu, partial(sampling.holders, nvml, tenants.gpu))
        return tenants.memory_of(processes, partial(sampling.mounted_shares, nvml.root))

    def _status(
        self, result: HealthResult, modes: OfferedModes | None, facts: NodeFacts, names: PodNames
    ) -> DeviceStatus:
        view = result.view
        if not (modes and result.is_known):
            modes = self._without_offers(view)
        tflops = self.cache.spec_of(modes.policy.pool).tflops
        claims = ((each.namespace, each.name) for each in view.record.claims.values())
        here = {claim: names[claim] for claim in claims if claim in names}
        reset = self.resets.status_of(view.gpu.uuid)
        status = self._memo.of(view.gpu.uuid, device_status, view, result.conditions, modes, facts, here, tflops, reset)
        if result.is_known:
            return status
        remedy = status.faults[0].remedy if status.faults else None
        return out_of_service(status, UNHEALTHY, status.message or _UNREADABLE, remedy)

    def _without_offers(self, view: GpuView) -> OfferedModes:
        with suppress(DriverError):
            if self.cache.synced:
                return OfferedModes(policy_for(view.gpu, *self.cache.snapshot()))
        return OfferedModes()

    def _node_facts(self, root: DriverRoot) -> NodeFacts:
        host = Host(
            boot_id=self.resets.boot_id,
            driver_root=str(root.host_path),
            containerd_enables_cdi=containerd_enables_cdi(root.host),
            usage_address=self.usage_address,
        )
        return NodeFacts(self.settings.node, self.settings.driver, self.cache.internal_ip(), host)

    def _reports(self, gpu: GpuTenants) -> dict[str, ShareReport]:
        """By the name of each share that has the limiter."""
        names = {each.share for each in gpu.tenants if each.use.bounds}
        return {name: ledger.report(self._limiter.ledger(name), self.api.clock.monotonic_ns()) for name in names}


def _ledgers(gpu: GpuTenants, reports: Mapping[str, ShareReport]) -> dict[str, int]:
    """Bytes, by the key of each tenancy. A claim's slots of one GPU have one ledger, which counts for the first."""
    used = {each.tenancy.key: 0 for each in gpu.tenants if each.limit_mib}
    return used | {tenant.tenancy.key: reports[name].resident for name, tenant in gpu.limited.items()}
