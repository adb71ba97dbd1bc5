"""The queue's planner and the webhook for allocations, in a cluster made up of plain objects.

Its scheduler takes the nodes in order and the first devices that fit. Pods end at once unless `is_slow` is set.
"""

import itertools
from dataclasses import dataclass, field
from datetime import UTC, datetime

from dra_driver.controller.cache.cluster import trimmed_pod
from dra_driver.model.api.teams.admission import ADMISSION_ANNOTATION, ADMISSION_GATE, COUNTED_LABEL, admission_of
from dra_driver.model.common.objects import timestamp
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.planning.queueing.bookings import sizes_of
from dra_driver.planning.queueing.gate import nodes_to_exclude, patch_for, status_patch_for
from dra_driver.planning.queueing.preemption.allocation import allocated_status
from dra_driver.planning.queueing.queue import plan_queue
from dra_driver.planning.queueing.quotas import gpu_quota, resource_quota
from dra_driver.planning.queueing.state import QueueState
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.scheduling.allocator import Allocator
from dra_driver.planning.scheduling.nodes import why_excluded
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.slices.withholding import OfferedModes
from dra_driver.planning.status.device_objects import NodeFacts, device_status
from dra_driver.planning.webhooks.allocation_review import AllocationContext, why_refused
from dra_driver.sandbox.preview import idle_views
from tests.support import gpus, manifests
from tests.support.dialects import container, context, hami
from tests.support.manifests import DRIVER, request
from tests.support.snapshots import CLASSES, on_node, parsed

AT_ONCE = {"enabled": True, "minRuntime": "0s"}
GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


@dataclass
class GivenLookups:
    budget_objects: list = field(default_factory=list)
    sizes: dict = field(default_factory=dict)
    finished: int = 0
    volume_selectors: tuple = ()
    are_volumes_bound: bool = True
    of_kueue: int = 0

    def budgets(self, namespace):
        return [each for each in self.budget_objects if each["metadata"]["namespace"] == namespace]

    def group_size(self, group):
        return self.sizes.get(group.name)

    def succeeded(self, _group):
        return self.finished

    def volumes(self, _pod):
        return self.volume_selectors, self.are_volumes_bound

    def admitted_by_kueue(self, _namespace):
        return self.of_kueue


class QueuedCluster:
    def __init__(self, *quotas):
        self.quotas = [
            gpu_quota(it) if it["kind"] == "GPUQuota" else resource_quota(it, context().settings) for it in quotas
        ]
        self.lookups = GivenLookups()
        self.now = 1_800_000_000.0
        self.is_slow = False
        self.idle = set()
        self.evicted = []
        self.preferred = {}
        """The node that each pod was steered to as it lost its gate."""
        self.nodes = []
        self.namespaces = {}
        self.pods = {}
        """By name, which is also the UID of the pod and the name of its claim."""
        self.claims = {}
        self._parsed_pods = {}
        self._parsed_claims = {}
        self._slices = []
        self._sizes = {}
        self._pools = {}
        self._ids = itertools.count()

    def add_node(self, name, models, modes=None, pool="pool", labels=None, preemption=AT_ONCE, **spec):
        labels = {"kubernetes.io/hostname": name} | (labels or {})
        allocatable = {"cpu": "64", "memory": "1Ti"}
        self.nodes.append(
            {"metadata": {"name": name, "labels": labels}, "spec": {}, "status": {"allocatable": allocatable}}
        )
        spec |= {"preemption": preemption} if preemption else {}
        self._pools[pool] = manifests.pool(modes, name=pool, **spec)
        self._slices += parsed(on_node(gpus.slices(models, modes=modes, name=pool, **spec), name))
        states = gpus.states(models) if isinstance(models, str) else models
        for view in idle_views(states, {}, gpus.pools(modes, name=pool, **spec)):
            self._sizes |= sizes_of(
                device_status(view, (), OfferedModes(view.policy), NodeFacts(name, DRIVER), {}, None)
            )
        return self

    def set_over_budget(self, pool, is_over=True):
        self._pools[pool]["status"] = {"conditions": [{"type": "OverBudget", "status": str(is_over)}]}
        return self

    def add(self, name, *requests, team="a", priority=0, labels=None, cpu=0, constraints=(), **spec):
        """Each pod is a second younger than the last."""
        self.now += 1
        metadata = {"namespace": team, "name": name, "uid": name, "creationTimestamp": self._timestamp()}
        spec |= {
            "priority": priority,
            "containers": [{"name": "main", "resources": {"requests": {"cpu": str(cpu)}}}],
            "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}],
            "schedulingGates": [{"name": ADMISSION_GATE}],
        }
        status = {"phase": "Pending", "resourceClaimStatuses": [{"name": "gpu", "resourceClaimName": name}]}
        self.pods[name] = {"metadata": metadata | {"labels": labels or {}}, "spec": spec, "status": status}
        self.claims[name] = manifests.claim(name, requests, (), constraints) | {
            "metadata": dict(metadata),
            "status": {},
        }
        self.changed(name)
        return self

    def add_extended(self, name, **fields):
        """A pod that requests nvidia.com/gpu, which this scheduler does not place."""
        pod = self.add(name, request(), **fields).pods[name]
        pod["spec"] |= {"resourceClaims": [], "containers": [container(limits=hami(gpu=1))]}
        pod["status"] = {}
        self.changed(name)
        return self

    def add_group(self, name, size, asked=None, present=None, **fields):
        """Its pods are that name and a number."""
        self.lookups.sizes[name] = size
        for number in range(present or size):
            self.add(f"{name}{number}", asked or request(), labels={GROUP_LABEL: name}, **fields)
        return self

    def start(self, name, *requests, **fields):
        self.add(name, *requests, **fields).settle()
        assert name in self.running, self.said(name)
        return self

    def end(self, *names):
        for name in names:
            for objects in (self.pods, self.claims, self._parsed_pods, self._parsed_claims):
                del objects[name]
        return self

    def changed(self, name):
        self._parsed_pods[name] = trimmed_pod(self.pods[name]).pod
        self._parsed_claims[name] = ResourceClaim.of(self.claims[name])

    @property
    def running(self):
        return {name for name, pod in self._parsed_pods.items() if pod.node_name and not pod.is_terminating}

    @property
    def unschedulable(self):
        """As a node autoscaler tells them."""
        conditions = ((name, it) for name, pod in self.pods.items() for it in pod["status"].get("conditions", ()))
        return {name for name, it in conditions if (it["type"], it["reason"]) == ("PodScheduled", "Unschedulable")}

    def said(self, name):
        return admission_of(self._parsed_pods[name]).message

    def state(self, **fields):
        pods = list(self._parsed_pods.values())
        snapshot = Snapshot(DRIVER, self.nodes, self._slices, CLASSES, list(self._parsed_claims.values()), pods)
        teams = Teams.of(self.quotas, self.namespaces, self._sizes, list(self._pools.values()))
        placements = {name: it["spec"]["placement"] for name, it in self._pools.items() if "placement" in it["spec"]}
        return QueueState(
            snapshot, teams, self.lookups, self.now, idle_claims=self.idle, placements=placements, **fields
        )

    def settle(self, *, schedules=True):
        for _ in range(200):
            state = self.state()
            plan = plan_queue(state)
            self.apply(plan, state)
            is_busy = plan.decisions or plan.to_label or plan.to_allocate or plan.stale_conditions or plan.is_hurried
            has_evicted = any(not each.is_dry_run for each in plan.preemptions)
            if not ((schedules and self.schedule()) or is_busy or has_evicted):
                return plan
            self.now += 0.2
        raise AssertionError("the queue does not come to rest")

    def step(self):
        """One pass of the controller."""
        state = self.state()
        self.apply(plan_queue(state), state)
        self.now += 0.1

    def apply(self, plan, state):
        for decision in plan.decisions:
            pending, admission, ungates, *_ = decision
            pod = self.pods[pending.pod.name]
            self.preferred |= {pending.pod.name: decision.node} if decision.node else {}
            if excluded := nodes_to_exclude(decision, state):
                affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
                pod["spec"]["affinity"] = patch_for(decision, affinity, excluded)["spec"]["affinity"]
            others = {
                key: it for key, it in pod["metadata"].get("annotations", {}).items() if key != ADMISSION_ANNOTATION
            }
            pod["metadata"]["annotations"] = others | ({ADMISSION_ANNOTATION: admission.text} if admission else {})
            pod["spec"]["schedulingGates"] *= not ungates
            self.changed(pending.pod.name)
        for pending in plan.stale_conditions:
            status = self.pods[pending.pod.name]["status"]
            status |= status_patch_for(pending, status.get("conditions", ()))["status"]
            self.changed(pending.pod.name)
        for pending in plan.to_label:
            self.claims[pending.pod.name]["metadata"]["labels"] = {COUNTED_LABEL: pending.admission.label}
            self.changed(pending.pod.name)
        for each in plan.to_allocate:
            assert self._allocate(state, each.pending.pod, state.snapshot.nodes[each.node], each.choices, is_own=True)
        for pod in (pod for each in plan.preemptions if not each.is_dry_run for pod in each.victims):
            self.evicted.append(pod)
            self.pods[pod.name]["metadata"]["deletionTimestamp"] = self._timestamp()
            self.changed(pod.name)
            if not self.is_slow:
                self.end(pod.name)

    def schedule(self):
        """Whether a pod got a node or a new verdict."""
        has_changed = False
        state = None
        for pod in sorted(self._parsed_pods.values(), key=lambda each: -each.priority):
            if not (pod.node_name or pod.gates):
                state = state or self.state()
                verdict = self._try(state, pod)
                status = self.pods[pod.name]["status"]
                conditions = [
                    {"type": "PodScheduled" if verdict else "Ready", "status": str(not verdict), "reason": verdict}
                ]
                has_changed |= status.get("conditions") != conditions
                status["conditions"] = conditions
                self.changed(pod.name)
                state = state if verdict else None
        return has_changed

    def _try(self, state, pod):
        verdict = "Unschedulable"
        claim = self._parsed_claims[pod.name]
        for node in state.snapshot.nodes.values():
            if why_excluded(pod, node.node) or not node.has_resources_for([pod]):
                continue
            choices = None if claim.results else Allocator(state.snapshot).choose(node, claim.requests)
            if any(it.pool == node.pool.name for it in claim.results) or (
                choices and self._allocate(state, pod, node, choices)
            ):
                self.pods[pod.name]["spec"]["nodeName"] = node.name
                self.pods[pod.name]["status"] |= {"phase": "Running", "startTime": self._timestamp()}
                return ""
            verdict = "SchedulerError" if choices else verdict
        return verdict

    def _allocate(self, state, pod, node, choices, *, is_own=False):
        claim = self.claims[pod.name]
        classes = {each["metadata"]["name"]: each for each in CLASSES}
        status = allocated_status(claim, pod, node, choices, classes, self._ids.__next__)
        admissions = (admission_of(each) for each in self._parsed_pods.values() if not each.node_name)
        reviewing = AllocationContext(DRIVER, state.teams, [it for it in admissions if it and it.gpus], self.pods.get)
        if why_refused(claim | {"status": status}, reviewing, is_of_the_controller=is_own):
            return False
        claim["status"] = status
        self.changed(pod.name)
        return True

    def _timestamp(self):
        return timestamp(datetime.fromtimestamp(self.now, UTC))
