"""The checks of DeviceTaintRules."""

import re
from collections.abc import Iterator

from dra_driver.model.common.errors import quote
from dra_driver.model.kube.cluster import DEVICE_TAINTS
from dra_driver.planning.scheduling.taints import TaintRule, tainted_gpus
from dra_driver.planning.slices.resource_slices import pool_name
from dra_driver.views import text
from dra_driver.views.doctor.findings import Facts, Finding
from dra_driver.views.fleet import rules_named

_TOPIC = "Taints"


def of_rules(facts: Facts) -> Iterator[Finding]:
    if facts.rules is None:
        remedy = "Run this with the right to list DeviceTaintRules, DeviceClasses and ResourceSlices."
        yield Finding("warn", _TOPIC, "unknown", remedy)
        return
    ours = [each for each in facts.tainted_slices if each.driver == facts.driver]
    if ours and facts.gates is not None and DEVICE_TAINTS not in facts.gates:
        message = f"the scheduler heeds no DeviceTaintRule: the cluster's {DEVICE_TAINTS} feature gate is off"
        yield Finding("warn", _TOPIC, message, "Turn it on, or delete the rules.")
    matching = {taint.rule for each in facts.tainted_slices for device in each.devices for taint in device.taints}
    for rule in facts.rules:
        if not rule.is_readable:
            message = f"DeviceTaintRule {rule.name} has a selector that this tool cannot evaluate, and takes as met"
            yield Finding("warn", _TOPIC, message, "Select by driver, pool and device, as Kubernetes 1.35 requires.")
        elif rule.name not in matching and _is_meant_for_gpus(rule, facts):
            yield Finding("warn", _TOPIC, f"DeviceTaintRule {rule.name} matches no device", _remedy(rule, facts))
    chosen = {node["metadata"]["name"] for node in facts.nodes}
    for (node, gpu), tainted in sorted(tainted_gpus(ours).items()):
        if node not in chosen:
            continue
        if tainted.untainted:
            left = text.some(tainted.untainted, 2)
            message = f"only part of {gpu} is tainted, by {rules_named(tainted.rules)}; pods can still get {left}"
            remedy = (
                "To take the GPU out of service, make a rule for each of its devices (docs/tasks/device-taints.md)."
            )
        else:
            message = f"{gpu} is out of service, by {rules_named(tainted.rules)}"
            remedy = "To put it back, delete what taints it."
        yield Finding("warn", _TOPIC, message, remedy, (node,))


def _is_meant_for_gpus(rule: TaintRule, facts: Facts) -> bool:
    """For one that matches no device of any driver."""
    if rule.driver:
        return True
    if rule.pool is not None:
        return rule.pool.endswith(f"/{facts.driver}") or rule.pool in _gpu_nodes(facts) | _gpu_pools(facts)
    is_gpu_name = re.match(r"gpu-[0-9]|GPU-|MIG-", rule.device or "")
    return bool(is_gpu_name) or any(facts.driver in each for each in rule.expressions)


def _gpu_nodes(facts: Facts) -> set[str]:
    return {gpu.node_name for gpu in facts.devices or ()}


def _gpu_pools(facts: Facts) -> set[str]:
    return {pool["metadata"]["name"] for pool in facts.pools}


def _remedy(rule: TaintRule, facts: Facts) -> str:
    pools = {node: pool_name(node, facts.driver) for node in _gpu_nodes(facts)}
    if rule.missing_class:
        return f"There is no DeviceClass {quote(rule.missing_class)}. Correct its deviceClassName."
    if rule.pool in pools:
        return f"Write pool: {pools[rule.pool]}, which is that node's pool."
    if rule.pool is not None and rule.pool not in pools.values():
        return f"Its pool must be that of a node's ResourceSlices, NODE/{facts.driver}, and is never a GPUPool."
    ours = (each for each in facts.tainted_slices if each.driver == facts.driver)
    names = dict.fromkeys(it.name for each in ours if rule.covers_pool(facts.driver, each.pool) for it in each.devices)
    if not names:
        return "No device is on offer there now. Delete the rule, or keep it for when one is."
    return f"Correct its selector, or delete it. On offer there: {text.some(names, 4)}."
