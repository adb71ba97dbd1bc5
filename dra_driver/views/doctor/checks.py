"""The checks of the cluster, the install and each node."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from dra_driver.model.api.device import (
    CORDONED,
    FAILED,
    HEALTHY,
    PASSED,
    REBOOT,
    REPLACE,
    RESET,
    STANDING_BY,
    UNHEALTHY,
    DeviceStatus,
)
from dra_driver.model.common.errors import DriverError
from dra_driver.model.common.names import EXTENDED_RESOURCE, GPU_CLASS, MIG_CLASS, SHARE_CLASS
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.cluster import DEVICE_TAINTS, parse_version
from dra_driver.model.kube.pod import container_statuses
from dra_driver.planning.gpu.layout import layout_for
from dra_driver.planning.gpu.shutdown_request import requested_shutdown
from dra_driver.planning.scheduling.nodes import is_ready
from dra_driver.planning.scheduling.taints import tainted_gpus
from dra_driver.views.doctor import controller, idle, neighbours, quotas, taints, versions
from dra_driver.views.doctor.findings import ClusterState, Finding, with_remedy
from dra_driver.views.fleet import as_tainted
from dra_driver.views.text import capitalised

_GPU_LABELS = re.compile(
    r"nvidia\.com/gpu\.present=true|feature\.node\.kubernetes\.io/pci-(03.._)?10de\.present=true"
    r"|cloud\.google\.com/gke-accelerator=.*|(kubernetes\.azure\.com/accelerator|.*/instance-gpu-manufacturer)=nvidia"
)
_OF_THE_CLUSTER = ("Kubernetes", "kubelet", "Gates", "Install", "Controller")
_OF_THE_GPUS = (
    "Plugins",
    "Conflicts",
    "Driver root",
    "Runtime",
    "GPUs",
    "Limiter",
    "Idle",
    "Taints",
    "Pools",
    "Quotas",
)
_OF_NEIGHBOURS = ("Handover", "Operator", "Fabric", "Topology", "DCGM", "Kueue", "Autoscaling")
_TOPICS = (*_OF_THE_CLUSTER, *_OF_THE_GPUS, *_OF_NEIGHBOURS)
_READ_EVENTS = "Read the Node's Events."
_REMEDIES = {
    RESET: "Drain it with kubectl gpu drain and reset it, or turn on its pool's remediation.",
    REBOOT: "Drain the node and reboot it.",
    REPLACE: "A reboot has not helped. Have the GPU checked or replaced.",
}
_BOTH = "on the API server, the scheduler, the controller manager and kubelet"


def examine(state: ClusterState) -> list[Finding]:
    """What several nodes have in common is said once."""
    found = [*_of_kubernetes(state), *_of_install(state), *_of_nodes(state), *_of_pools(state.pools)]
    found += [*taints.of_rules(state), *quotas.of_quotas(state.quotas, state.settings)]
    found += [*quotas.of_limit_ranges(state.limit_ranges, state.settings), *controller.of_controller(state)]
    found += neighbours.of_kueue(state.kueue, state.snapshot.class_selectors.keys())
    found += neighbours.of_autoscaling(state)
    nodes: dict[Finding, list[str]] = defaultdict(list)
    for each in found:
        nodes[replace(each, nodes=())] += each.nodes
    merged = (replace(each, nodes=tuple(dict.fromkeys(names))) for each, names in nodes.items())
    return sorted(merged, key=lambda each: _TOPICS.index(each.topic))


def _of_kubernetes(state: ClusterState) -> Iterator[Finding]:
    try:
        version = parse_version(state.version)
    except DriverError as error:
        yield Finding("fail", "Kubernetes", str(error), "Upgrade Kubernetes.")
        return
    yield from versions.of_scheduler(state, version)
    if state.gates is None:
        yield Finding("warn", "Gates", "unknown", "Run this with the right to create ResourceSlices, for a dry run.")
        return
    layout = layout_for(versions.features_of(state, version))
    no_taints = None if layout.has_taints else f"the cluster's {DEVICE_TAINTS} feature gate is off"
    for ability, why_not, instead in (
        ("shares of any size", layout.why_no_capacity, "set a pool's share.slots"),
        ("any MIG profile on demand", layout.why_no_counters, "set a pool's mig.layout"),
        ("shares and partitions on one GPU", layout.why_not_both_at_once, "give each mode a pool of its own"),
        ("taints on sick GPUs", no_taints, "let them be withdrawn"),
    ):
        if why_not:
            cure = f"Turn it on {_BOTH}" if "gate is off" in why_not else "Upgrade Kubernetes"
            if "schedulerVersion" in why_not:
                cure = "Once every scheduler is upgraded, set the chart's schedulerVersion"
            yield Finding("warn", "Gates", f"no {ability}: {why_not}", f"{cure}, or {instead}.")
        else:
            yield Finding("ok", "Gates", ability)


def _of_install(state: ClusterState) -> Iterator[Finding]:
    if state.devices is None:
        yield Finding("fail", "Install", "the cluster has no GPUDevice kind", "Install or upgrade the chart.")
        return
    missing = sorted({GPU_CLASS, SHARE_CLASS, MIG_CLASS} - state.snapshot.class_selectors.keys())
    if missing and state.knows_classes:
        yield Finding("fail", "Install", f"no DeviceClass {', '.join(missing)}", "Set deviceClasses.create=true.")
    if state.usage is None:
        remedy = "Check the controller's pods and controller.metrics, and that the API server may reach that port."
        yield Finding("warn", "Install", f"no live usage: {state.why_no_usage}", remedy)
    else:
        yield Finding("ok", "Install", "the controller answers")


def _of_nodes(state: ClusterState) -> Iterator[Finding]:
    gpus = defaultdict(list)
    pods = defaultdict(list)
    tainted = tainted_gpus(state.own_slices)
    for gpu in state.devices or ():
        gpus[gpu.node_name].append(as_tainted(gpu, tainted))
    for pod in state.plugin_pods or ():
        pods[pod["spec"].get("nodeName")].append(pod)
    in_order = sorted(state.standbys, key=lambda event: event.get("lastTimestamp") or "")
    standbys = {event["involvedObject"].get("name"): event for event in in_order}
    seen = False
    for node in state.snapshot.node_objects:
        name = node["metadata"]["name"]
        labels = node["metadata"].get("labels", {})
        is_labelled = any(_GPU_LABELS.fullmatch(f"{key}={value}") for key, value in labels.items())
        if is_labelled or name in gpus or name in pods or name in standbys:
            seen = True
            found = _of_node(state, node, gpus[name], pods[name], standbys.get(name))
            yield from (replace(each, nodes=(name,)) for each in found)
    if not seen:
        remedy = "kubectl label node NODE nvidia.com/gpu.present=true"
        yield Finding("fail", "Plugins", "no node has a plugin, or is labelled as having NVIDIA GPUs", remedy)


def _of_node(
    state: ClusterState, node: Object, gpus: Sequence[DeviceStatus], pods: Sequence[Object], standby: Object | None
) -> Iterator[Finding]:
    has_slices = state.serving is None or node["metadata"]["name"] in state.serving
    serves = has_slices and any(gpu.state != STANDING_BY for gpu in gpus)
    is_by_label = any("--only-labelled" in pod["spec"]["containers"][0].get("args", ()) for pod in pods)
    if not is_ready(node):
        yield Finding("fail", "Plugins", "the node is not ready", "kubectl describe node shows why.")
    elif request := requested_shutdown(node["metadata"].get("labels", {}), only_labelled=is_by_label):
        yield neighbours.of_shutdown(request, node, gpus)
        return
    elif unwritable := {it.message for gpu in gpus for it in gpu.withheld.values() if it.reason == "Disk"}:
        yield with_remedy("fail", "Plugins", min(unwritable))
    elif serves:
        yield from _of_serving(state, gpus)
        yield from _of_limiter(gpus)
        yield from idle.of_serving_node(state, gpus)
        yield from neighbours.of_serving_node(state, node, gpus)
    elif why := next(filter(None, map(_why_stopped, pods)), None):
        yield Finding("fail", "Plugins", f"the plugin's pod is {why}", "Read its events and its log.")
    elif standby:
        yield _of_standby(standby)
    elif state.plugin_pods is not None and not pods and not gpus:
        remedy = "Check kubeletPlugin.tolerations, affinity and nodeSelector against the node."
        yield Finding("fail", "Plugins", "a GPU node has no plugin", remedy)
    else:
        yield Finding("fail", "Plugins", "the plugin offers nothing", "Check that it runs, and read its log.")
    if not serves and not standby and node.get("status", {}).get("allocatable", {}).get(EXTENDED_RESOURCE, "0") != "0":
        yield Finding("warn", "Conflicts", f"a device plugin serves {EXTENDED_RESOURCE}", "Take it off the node.")
    yield from versions.of_kubelet(node, gpus)
    yield from versions.of_extended_resource(state, node)
    yield _of_runtime(node.get("status", {}).get("nodeInfo", {}).get("containerRuntimeVersion", ""), gpus)


def _why_stopped(pod: Object) -> str | None:
    status = pod.get("status", {})
    waiting = (each.get("state", {}).get("waiting", {}).get("reason") for each in container_statuses(status))
    return next(filter(None, waiting), None if status.get("phase") == "Running" else status.get("phase"))


def _of_standby(event: Object) -> Finding:
    """Its reasons end in their own remedies."""
    reasons = event.get("message", "").split(": ", 1)[-1]
    if event.get("action") == "Yield":
        return with_remedy("warn", "Conflicts", f"the plugin stands by: {reasons}")
    if event.get("action") in ("Retire", "Pause"):
        return with_remedy("warn", "Handover", f"the plugin last stood by because {reasons}")
    return with_remedy("fail", "Plugins" if reasons.startswith("kubelet") else "Driver root", reasons)


def _of_serving(state: ClusterState, gpus: Sequence[DeviceStatus]) -> Iterator[Finding]:
    host = gpus[0].host
    if state.usage is not None and not any(gpu.uuid in state.usage.gpus for gpu in gpus):
        remedy = "Check that it runs, kubeletPlugin.metrics, and that the controller may reach that port."
        yield Finding("warn", "Plugins", "the plugin offers GPUs, but reports no usage", remedy)
    else:
        yield Finding("ok", "Plugins", "the plugin serves")
    yield Finding("ok", "Conflicts", "no other driver has the GPUs")
    yield Finding("ok", "Driver root", f"NVIDIA's driver {host.driver_version} is in {host.driver_root}")
    sick = [gpu for gpu in gpus if gpu.state == UNHEALTHY]
    for gpu in sick:
        remedy = _REMEDIES.get(next((each.remedy for each in gpu.faults or () if each.remedy), ""), _READ_EVENTS)
        yield Finding("fail", "GPUs", gpu.message or f"{gpu.name} is unhealthy", remedy)
    for gpu in (each for each in gpus if each.state == CORDONED):
        remedy = "kubectl gpu uncordon lifts an administrator's cordon, and that of a failing GPU."
        yield Finding("warn", "GPUs", f"{gpu.name}: {gpu.message}", remedy)
    if all(gpu.state == HEALTHY for gpu in gpus):
        yield Finding("ok", "GPUs", "all are healthy")


def _of_limiter(gpus: Sequence[DeviceStatus]) -> Iterator[Finding]:
    for gpu in gpus:
        check = gpu.limiter_check
        if check and check.result == FAILED:
            message = (
                f"{gpu.model} takes no new enforced shares: with NVIDIA's driver {gpu.host.driver_version}, a CUDA "
                f"program works without the limiter and fails with it ({check.message})"
            )
            remedy = (
                "Run dra-driver selftest on the node. Until it passes, use whole GPUs or a pool's share.enforce: []."
            )
            yield Finding("fail", "Limiter", message, remedy)
        elif check and check.result == PASSED:
            where = f" on {check.profile}" if check.profile else ""
            cost = f", and a context takes {check.context_mib}Mi{where}" if check.context_mib else ""
            yield Finding("ok", "Limiter", f"it works on {gpu.model}{cost}")
        elif check and "Share" in gpu.offers:
            cause, _, remedy = (check.message or "").partition("; ")
            remedy = capitalised(remedy) or "The plugin tries again by itself"
            yield Finding("warn", "Limiter", f"the check has not run on {gpu.model}: {cause}", f"{remedy}.")


def _of_runtime(runtime: str, gpus: Sequence[DeviceStatus]) -> Finding:
    match = re.match(r"(containerd|cri-o)://v?([0-9]+)\.([0-9]+)", runtime)
    if not match:
        remedy = "Check that it reads CDI specs in /var/run/cdi, as containerd 1.7 and CRI-O 1.28 do."
        return Finding("warn", "Runtime", f"{runtime or 'the runtime'} is not known to support CDI", remedy)
    version = (int(match[2]), int(match[3]))
    name = f"{match[1]} {match[2]}.{match[3]}"
    if version < ((1, 7) if match[1] == "containerd" else (1, 28)):
        return Finding("fail", "Runtime", f"{name} is too old for CDI", "Use containerd 1.7 or CRI-O 1.28, or later.")
    enabled = gpus[0].host.containerd_enables_cdi if gpus and match[1] == "containerd" else None
    remedy = "Set enable_cdi = true for containerd's CRI plugin, and restart it."
    if enabled is False:
        return Finding("fail", "Runtime", f"{name} has CDI turned off, so pods get no GPU", remedy)
    if enabled is None and match[1] == "containerd" and version < (2, 0):
        return Finding("warn", "Runtime", f"{name} has CDI off by default, and no setting was found for it", remedy)
    return Finding("ok", "Runtime", f"{name} reads CDI specs")


def _of_pools(pools: Sequence[Object]) -> Iterator[Finding]:
    for pool in pools:
        name = pool["metadata"]["name"]
        conditions = pool.get("status", {}).get("conditions", ())
        ready = next((each for each in conditions if each["type"] == "Ready"), None)
        if ready and ready["status"] == "True":
            yield Finding("ok", "Pools", f"{name} is ready")
        elif ready:
            yield Finding("warn", "Pools", f"{name}: {ready['message']}", f"kubectl describe gpupool {name}")
        else:
            yield Finding("warn", "Pools", f"{name} has no status", "Check the controller's pods.")
        if trouble := pool.get("status", {}).get("maintenanceWindow", {}).get("message"):
            yield with_remedy("warn", "Pools", f"{name}: {trouble}")
        remediation = pool.get("status", {}).get("remediation", {})
        settings = pool["spec"].get("remediation", {})
        if remediation.get("waiting") and settings.get("enabled") and not settings.get("dryRun"):
            message = f"{name}: faulty GPUs wait for their repair, since remediation.maxUnavailable are out already"
            yield Finding("warn", "Pools", message, "Repair those, or take them over with kubectl gpu cordon.")
