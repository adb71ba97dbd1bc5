"""The checks of the versions of the control plane and of each node's kubelet."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import EXTENDED_RESOURCE
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import PARTITIONABLE_DEVICES, Features, Version, parse_version
from dra_driver.model.kube.request import expressions
from dra_driver.planning.scheduling.nodes import kubelet_version
from dra_driver.views import known_bugs, text
from dra_driver.views.doctor.findings import ClusterState, Finding, Level
from dra_driver.views.known_bugs import KnownBug

_STATED_SCHEDULER = "--scheduler-version="
_OLDEST_KUBELET = re.compile(r"kubeletVersion.compareTo\(semver\(.([0-9]+)\.([0-9]+)")


def features_of(state: ClusterState, version: Version) -> Features:
    """Those that the plugin with the oldest kubelet goes by."""
    gpu_nodes = state.gpu_nodes
    kubelets = (kubelet_version(node.node) for name, node in state.snapshot.nodes.items() if name in gpu_nodes)
    arguments = (it for pod in state.plugin_pods or () for it in pod["spec"]["containers"][0].get("args", ()))
    stated = []
    for argument in (each for each in arguments if each.startswith(_STATED_SCHEDULER)):
        with suppress(DriverError):  # that plugin does not start, which another check says
            stated.append(parse_version(argument.removeprefix(_STATED_SCHEDULER)))
    return Features(
        version,
        frozenset(state.gates or ()),
        min_compatibility=state.min_compatibility,
        stated_scheduler=min(stated, default=None),
        kubelet=min(filter(None, kubelets), default=None),
    )


def of_scheduler(state: ClusterState, version: Version) -> Iterator[Finding]:
    """Only the bugs that the cluster's GPUs, claims and rules can meet. The API server's version stands for its own."""
    yield Finding("ok", "Kubernetes", f"version {version}")
    has_gate = state.gates is None or PARTITIONABLE_DEVICES in state.gates
    has_counters = has_gate and any("MIG" in gpu.offers for gpu in state.devices or ())
    requests = (request for claim in state.snapshot.claims for request in claim.requests)
    ours = [it for it in requests if any(each.device_class in state.snapshot.gpu_classes for each in it.alternatives)]
    is_admin = any(each.admin_access for request in ours for each in request.alternatives)
    kept_apart = [each for it in ours if any(tie.is_distinct for tie in it.constraints) for each in it.alternatives]
    devices = (device for each in state.own_slices for device in each.devices)
    effects = {taint.effect for device in devices for taint in device.taints if taint.rule}
    at_risk = {
        known_bugs.DOUBLE_BOOKING: True,
        known_bugs.LEAKED_COUNTERS: has_counters,
        known_bugs.ADMIN_ACCESS_COUNTERS: has_counters and is_admin,
        known_bugs.DISTINCT_DEVICES: bool(kept_apart),
        known_bugs.DISTINCT_COUNT: any(each.count != 1 for each in kept_apart),
        known_bugs.LOST_TOLERATION: "NoExecute" in effects,
        known_bugs.TAINT_RULE_CRASH: state.serves_rules,
    }
    for bug in (bug for bug, applies in at_risk.items() if applies and bug.affects(version)):
        is_grave = bug is known_bugs.TAINT_RULE_CRASH and state.rules
        yield _finding("fail" if is_grave else "warn", "Kubernetes", bug, version)


def of_kubelet(node: Object, gpus: Sequence[DeviceStatus]) -> Iterator[Finding]:
    if not (version := kubelet_version(node)):
        return
    if version < (1, 34, 0):
        remedy = f"Upgrade kubelet to {known_bugs.SKIPPED_CLAIM.fixed_in[0]} or later."
        yield Finding("fail", "kubelet", f"kubelet {version} is too old for the driver", remedy)
        return
    at_risk = {
        known_bugs.IDLE_DEADLOCK: True,
        known_bugs.SKIPPED_CLAIM: True,
        known_bugs.EARLY_UNPREPARE: any(len(tenant.pods) > 1 for gpu in gpus for tenant in gpu.tenants),
    }
    bugs = [bug for bug, applies in at_risk.items() if applies and bug.affects(version)]
    for bug in bugs:
        yield _finding("fail" if bug is known_bugs.IDLE_DEADLOCK else "warn", "kubelet", bug, version)
    if not bugs:
        yield Finding("ok", "kubelet", f"version {version}")


def of_extended_resource(state: ClusterState, node: Object) -> Iterator[Finding]:
    """Before 1.36 kubelet has DRAExtendedResource off by default, and no API tells whether it was turned on."""
    version = kubelet_version(node)
    if not (state.snapshot.extended_class and version) or version >= (1, 36, 0):
        return
    oldest = _OLDEST_KUBELET.search(" ".join(expressions(state.snapshot.extended_class["spec"])))
    pods = f"pods that ask for {EXTENDED_RESOURCE}"
    if oldest and version < (int(oldest[1]), int(oldest[2]), 0):
        remedy = f"Upgrade kubelet to {oldest[1]}.{oldest[2]}, or use claims."
        yield Finding("warn", "kubelet", f"{pods} do not go to kubelet {version}", remedy)
    elif not oldest:
        message = f"on kubelet {version}, {pods} start with no GPU unless its DRAExtendedResource gate is on"
        remedy = "Turn it on, upgrade kubelet to 1.36, or use the chart's classes without extendedResourceOnAllNodes."
        yield Finding("warn", "kubelet", message, remedy)


def _finding(level: Level, topic: str, bug: KnownBug, version: Version) -> Finding:
    return Finding(level, topic, bug.description(version), f"{text.capitalised(bug.remedy(version))}.")
