"""The checks of DeviceTaintRules."""

import re
from collections.abc import Iterator

from dra_driver.model.common.errors import quote, some
from dra_driver.model.kube.cluster import DEVICE_TAINTS
from dra_driver.planning.scheduling.taints import TaintRule, tainted_gpus
from dra_driver.planning.slices.resource_slices import pool_name
from dra_driver.views.doctor.findings import ClusterState, Finding
from dra_driver.views.fleet import rules_named

_TOPIC = "Taints"
_GUIDE = "docs/tasks/device-taints.md"


def of_rules(state: ClusterState) -> Iterator[Finding]:
    if state.rules is None:
        remedy = "Run this with the right to list DeviceTaintRules, DeviceClasses and ResourceSlices."
        yield Finding("warn", _TOPIC, "unknown", remedy)
        return
    if state.own_slices and state.gates is not None and DEVICE_TAINTS not in state.gates:
        message = f"the scheduler heeds no DeviceTaintRule: the cluster's {DEVICE_TAINTS} feature gate is off"
        yield Finding("warn", _TOPIC, message, "Turn it on, or delete the rules.")
    matching = {taint.rule for each in state.tainted_slices for device in each.devices for taint in device.taints}
    for rule in state.rules:
        if not rule.is_readable:
            message = f"DeviceTaintRule {rule.name} has a selector that this tool cannot evaluate, and takes as met"
            yield Finding("warn", _TOPIC, message, "Select by driver, pool and device, as Kubernetes 1.35 requires.")
        elif rule.name not in matching and _is_meant_for_gpus(rule, state):
            yield Finding("warn", _TOPIC, f"DeviceTaintRule {rule.name} matches no device", _remedy(rule, state))
    for (node, gpu), tainted in sorted(tainted_gpus(state.own_slices).items()):
        if node not in state.snapshot.nodes:
            continue
        if tainted.untainted:
            left = some(tainted.untainted, 2)
            message = f"only part of {gpu} is tainted, by {rules_named(tainted.rules)}; pods can still get {left}"
            remedy = f"To take the GPU out of service, make a rule for each of its devices ({_GUIDE})."
        else:
            message = f"{gpu} is out of service, by {rules_named(tainted.rules)}"
            remedy = "To put it back, delete what taints it."
        yield Finding("warn", _TOPIC, message, remedy, (node,))


def _is_meant_for_gpus(rule: TaintRule, state: ClusterState) -> bool:
    """For one that matches no device of any driver."""
    if rule.driver:
        return True
    if rule.pool is not None:
        gpu_pools = {pool["metadata"]["name"] for pool in state.pools}
        return rule.pool.endswith(f"/{state.driver}") or rule.pool in state.gpu_nodes | gpu_pools
    is_gpu_name = re.match(r"gpu-[0-9]|GPU-|MIG-", rule.device or "")
    return bool(is_gpu_name) or any(state.driver in each for each in rule.expressions)


def _remedy(rule: TaintRule, state: ClusterState) -> str:
    pools = {node: pool_name(node, state.driver) for node in state.gpu_nodes}
    if rule.missing_class:
        return f"There is no DeviceClass {quote(rule.missing_class)}. Correct its deviceClassName."
    if rule.pool in pools:
        return f"Write pool: {pools[rule.pool]}, which is that node's pool."
    if rule.pool is not None and rule.pool not in pools.values():
        return f"Its pool must be that of a node's ResourceSlices, NODE/{state.driver}, and is never a GPUPool."
    covered = (each for each in state.own_slices if rule.covers_pool(each.driver, each.pool))
    names = dict.fromkeys(device.name for each in covered for device in each.devices)
    if not names:
        return "No device is on offer there now. Delete the rule, or keep it for when one is."
    return f"Correct its selector, or delete it. On offer there: {some(names, 4)}."
