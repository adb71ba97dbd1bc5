"""The checks of how the driver gets on with the cluster's other tools."""

from collections.abc import Iterator, Sequence, Set
from typing import Any

from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.errors import some
from dra_driver.model.common.names import EXTENDED_CLASS, GPU_CLASS, IN_USE_LABEL, MIG_CLASS, SHARE_CLASS, STARTUP_TAINT
from dra_driver.model.common.objects import Object
from dra_driver.planning.gpu import shutdown_request
from dra_driver.views import text
from dra_driver.views.autoscaling import REMEDY
from dra_driver.views.doctor.findings import ClusterState, Finding, with_remedy


def of_shutdown(request: shutdown_request.ShutdownRequest, node: Object, gpus: Sequence[DeviceStatus]) -> Finding:
    topic = "Operator" if request.kind == "Pause" else "Handover"
    if holders := sorted({f"{it.namespace}/{it.claim}" for gpu in gpus for it in gpu.tenants}):
        message = f"{request.reason.partition(';')[0]}, but claims remain: {some(holders, 4)}"
        return Finding("warn", topic, message, "Let their pods end, or drain the node.")
    if request.kind == "Retire" and IN_USE_LABEL in node["metadata"].get("labels", {}):
        remedy = f"Read the Node's Events. If the plugin is gone, remove the label {IN_USE_LABEL}."
        return Finding("warn", topic, "the node is retired, but the plugin has not let go of it yet", remedy)
    return with_remedy("warn" if request.kind == "Pause" else "ok", topic, request.reason)


def of_serving_node(state: ClusterState, node: Object, gpus: Sequence[DeviceStatus]) -> Iterator[Finding]:
    labels = node["metadata"].get("labels", {})
    if shutdown_request.mig_manager_rules(labels) and any(gpu.mig_profiles for gpu in gpus):
        remedy = f"For partitions on demand, label the node {shutdown_request.MIG_MANAGER_LABEL}=false."
        yield Finding("ok", "Operator", "its MIG manager owns the layout, which is offered as it is", remedy)
    elif any(key.startswith(shutdown_request.OPERATOR_PREFIX) for key in labels):
        yield Finding("ok", "Operator", "the plugin follows its pause labels")
    early = {it.message for gpu in gpus for it in gpu.withheld.values() if it.reason == "Fabric"}
    yield from (with_remedy("fail", "Fabric", message) for message in sorted(early))
    if not early and any(each["key"] == STARTUP_TAINT for each in node["spec"].get("taints", ())):
        remedy = "Set the chart's startupTaint.remove=true, and check that a GPU is offered."
        yield Finding("warn", "Fabric", f"the start-up taint {STARTUP_TAINT} is still there", remedy)
    yield _of_topology(gpus)
    if node["metadata"]["name"] in state.dcgm_nodes:
        yield _of_dcgm(gpus, on_demand=not shutdown_request.mig_manager_rules(labels))


def _of_topology(gpus: Sequence[DeviceStatus]) -> Finding:
    lacks = {"pcieRoot": any(it.pcie_root is None for it in gpus), "numaNode": any(it.numa_node is None for it in gpus)}
    unknown = [name for name, is_lacking in lacks.items() if is_lacking]
    if unknown:
        remedy = "A virtual machine may hide that. Use no constraint or selector on it."
        message = f"a claim that needs {' or '.join(unknown)} would wait: the kernel gives none"
        return Finding("warn", "Topology", message, remedy)
    groups = len({gpu.nvlink_group for gpu in gpus})
    links = "no NVLink" if groups == len(gpus) else text.counted(groups, "NVLink group")
    return Finding("ok", "Topology", f"PCIe roots and NUMA nodes are known; {links}")


def _of_dcgm(gpus: Sequence[DeviceStatus], *, on_demand: bool) -> Finding:
    if on_demand and any("MIG" in gpu.offers for gpu in gpus):
        message = "dcgm-exporter finds partitions only when it starts or reloads, and can block a switch of MIG mode"
        return Finding("warn", "DCGM", message, "Keep those GPUs in MIG mode, and use gpu_dra_pod_* for partitions.")
    return Finding("ok", "DCGM", "join its metrics to pods with gpu_dra_pod_device")


def of_kueue(settings: Object | None, classes: Set[str]) -> Iterator[Finding]:
    if settings is None:
        return
    remedy = "Add examples/kueue/settings.yaml to its configuration, and restart it."
    if not settings:
        yield Finding("warn", "Kueue", "its ConfigMap kueue-manager-config cannot be read", remedy)
        return
    mapped = {name: each for each in _mappings(settings) for name in each.get("deviceClassNames") or ()}
    wanted = [GPU_CLASS, SHARE_CLASS, MIG_CLASS, *(classes & {EXTENDED_CLASS})]
    if missing := [name for name in wanted if name not in mapped]:
        yield Finding("warn", "Kueue", f"it admits no job that asks for {', '.join(missing)}", remedy)
    elif counted := [name for name in (SHARE_CLASS, MIG_CLASS) if not mapped[name].get("sources")]:
        yield Finding("warn", "Kueue", f"it charges for {', '.join(counted)} by number, whatever the size", remedy)
    else:
        yield Finding("ok", "Kueue", "it charges for each class")


def _mappings(settings: Object) -> list[Object]:
    resources: Any = settings.get("resources")
    listed = resources.get("deviceClassMappings") if isinstance(resources, dict) else None
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def of_autoscaling(state: ClusterState) -> Iterator[Finding]:
    found = state.autoscalers
    if why := found.why_none_would(has_gpu_nodes=bool(state.devices)):
        waiting = [str(pod) for pod in state.waiting_pods if pod.claims and (pod.needs_nodes or not pod.gates)]
        message = f"no node will come for {some(waiting, 4) if waiting else 'a pod with a claim'}: {why}"
        yield Finding("warn", "Autoscaling", message, f"{text.capitalised(REMEDY)}.")
    elif found.holders:
        yield Finding("ok", "Autoscaling", "node holders bring nodes for pods with claims")
    elif found.karpenter or found.cluster_autoscaler:
        yield Finding("ok", "Autoscaling", "the autoscaler heeds claims, for nodes like those that it knows")
