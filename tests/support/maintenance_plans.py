"""A made-up fleet that takes the controller's maintenance plans, as the API server would."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from dra_driver.model.api.device import HEALTHY, UNHEALTHY, GpuFault
from dra_driver.model.api.maintenance.device_spec import NO_SPEC, DeviceSpec
from dra_driver.model.api.pool import GpuReport, NodeReport, valid_pools
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.planning.maintenance.idle_pods import plan_idle_evictions
from dra_driver.planning.maintenance.plan import MaintenancePlan
from dra_driver.planning.maintenance.rebalancing import plan_rebalancing
from dra_driver.planning.maintenance.remediation import plan_remediation
from dra_driver.planning.maintenance.state import GpuDevice, MaintenanceState
from dra_driver.planning.maintenance.updates import plan_updates
from tests.support.manifests import pool, share
from tests.support.snapshots import MadeUpCluster

NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)


@dataclass
class _Lookups:
    cluster: MadeUpCluster
    all_budgets: list

    def budgets(self, _):
        return self.all_budgets

    def whole_pod(self, pod):
        return pod

    def recreators(self, pods):
        return {each.controller.uid for each in pods if each.controller}

    def templates(self, _):
        return [*map(ResourceClaim.of, self.cluster.templates)]


def _merged(stored, patch):
    if not isinstance(patch, dict):
        return patch
    merged = {key: _merged((stored or {}).get(key), value) for key, value in patch.items()}
    return {key: value for key, value in ((stored or {}) | merged).items() if value is not None}


@dataclass
class Fleet:
    """One node and one pool. GPUs are named by their indices."""

    size: int
    spec: dict
    now: datetime = NOON
    outdated: set = field(default_factory=set)
    loads: dict = field(default_factory=dict)
    budgets: list = field(default_factory=list)
    has_plugin: bool = True
    idle: dict = field(default_factory=dict)
    idle_age: float = 0
    warned_at: dict = field(default_factory=dict)
    holds: dict = field(default_factory=dict)

    def __post_init__(self):
        self.cluster = MadeUpCluster().add_node("a", f"l4:{self.size}")
        self.gpus = [
            GpuDevice(str(it), "1", 1, "a", f"gpu-{it}", str(it), "pool", HEALTHY, NO_SPEC, "first")
            for it in range(self.size)
        ]
        self._slices = self.cluster.slices

    def change(self, index, **fields):
        self.gpus[index] = self.gpus[index]._replace(**fields)

    def patch(self, index, patch):
        self.change(index, spec=DeviceSpec.model_validate(_merged(self.gpus[index].spec.as_json(), patch)))

    def set_fault(self, index, *remedies):
        faults = tuple(GpuFault(message="it is faulty", remedy=each) for each in remedies)
        self.change(index, faults=faults, state=UNHEALTHY if faults else HEALTHY)

    def add_pod(self, name, index, **spec):
        place = {"node": "a", "device": f"gpu-{index}", "consumed": {"usableMemory": "1Gi"}}
        pod = self.cluster.add_pod(name, share("1Gi"), **place, **spec)
        pod["metadata"]["creationTimestamp"] = f"{self.now - timedelta(seconds=1):%FT%TZ}"
        pod["metadata"]["ownerReferences"][0]["uid"] = name.partition("-")[0]
        pod["status"]["phase"] = "Running"
        self.change(index, tenant_count=self.gpus[index].tenant_count + 1)
        return pod

    def end_pod(self, name):
        (claim,) = (each for each in self.cluster.claims if each["metadata"]["name"] == name)
        index = int(claim["status"]["allocation"]["devices"]["results"][0]["device"].removeprefix("gpu-"))
        self.cluster.claims.remove(claim)
        self.cluster.pods = [each for each in self.cluster.pods if each["metadata"]["name"] != name]
        self.change(index, tenant_count=self.gpus[index].tenant_count - 1)

    def publish(self):
        """As the plugin does, some time after a cordon."""
        out = {each.name for each in self.gpus if each.spec.why_cordoned}
        self.cluster.slices = [
            it | {"spec": it["spec"] | {"devices": [each for each in it["spec"]["devices"] if each["name"] not in out]}}
            for it in self._slices
        ]
        self.gpus = [each._replace(is_withdrawn=each.name in out) for each in self.gpus]

    def cordoned(self, by):
        return {index: gpu.spec.cordons[by] for index, gpu in enumerate(self.gpus) if by in gpu.spec.cordons}

    def reconcile(self):
        """One pass. Gives the pods that it evicts."""
        stored = pool(**self.spec)
        stored["metadata"] |= {"uid": "u", "generation": 1, "creationTimestamp": "2026-01-01T00:00:00Z"}
        (decoded,) = valid_pools([stored])
        reported = {it.name: GpuReport(pools=("pool",), waits=int(it.uuid) in self.outdated) for it in self.gpus}
        reports = {"a": NodeReport(generations={"pool": 1}, gpus=reported)} if self.has_plugin else {}
        lookups = _Lookups(self.cluster, self.budgets)
        loads = {str(index): load for index, load in self.loads.items()}
        snapshot = self.cluster.snapshot()
        state = MaintenanceState(self.now, list(self.gpus), {"pool": decoded}, reports, snapshot, lookups, loads=loads)
        state = replace(state, idle=self.idle, idle_age=self.idle_age, warned_at=self.warned_at, holds=self.holds)
        self.plan = MaintenancePlan()
        for planner in (plan_remediation, plan_updates, plan_idle_evictions, plan_rebalancing):
            planner(state, self.plan)
        self.warned_at = {name: self.warned_at.get(name, self.now) for name in self.plan.warnings}
        for name, (_, patch) in self.plan.patches.items():
            self.patch(int(name), patch)
        return {pod.name for pod, purpose in self.plan.evictions.values() if not purpose.is_dry_run}

    def settle(self):
        """Passes with the plugin's answers between them. Evicted pods end at once, and it gives their names."""
        evicted = set()
        for _ in range(4):
            self.now += timedelta(seconds=1)
            for name in self.reconcile():
                evicted.add(name)
                self.end_pod(name)
            self.publish()
        return evicted
