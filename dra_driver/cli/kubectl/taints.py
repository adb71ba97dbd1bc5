"""Reading DeviceTaintRules, and the slices that they may cover."""

from collections.abc import Sequence
from functools import partial

from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.kube.api import CLASSES, SLICES
from dra_driver.kube.taint_rules import taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.objects import Object
from dra_driver.planning.scheduling.taints import TaintRule, taint_rules, with_taints
from dra_driver.planning.slices.resource_slices import pool_name

_FEW_NODES = 8


def read_rules(cluster: Cluster, driver: str) -> tuple[TaintRule, ...]:
    """Raises ApiError if the cluster has that kind and the user may not list it."""
    path = taint_rule_path(cluster.api)
    objects = cluster.items(path) if path else []
    return taint_rules(objects, cluster.items(CLASSES), driver) if objects else ()


def tainted_slices(cluster: Cluster, devices: Sequence[DeviceStatus]) -> list[Object]:
    """With the rules' taints, and at least those of the nodes of `devices` that a rule may cover."""
    driver = driver_of(list(devices))
    rules = read_rules(cluster, driver)
    nodes = {each.node_name for each in devices}
    covered = [node for node in nodes if any(rule.covers_pool(driver, pool_name(node, driver)) for rule in rules)]
    parts = [f",spec.nodeName={node}" for node in covered] if len(covered) <= _FEW_NODES else [""]
    lists = together(*(partial(cluster.items, SLICES, fieldSelector=f"spec.driver={driver}{it}") for it in parts))
    return with_taints((each for listed in lists for each in listed), rules)


def slices_for(cluster: Cluster, rules: Sequence[TaintRule], driver: str) -> list[Object]:
    """With the rules' taints. Other drivers' too if a rule names no driver, since it may be meant for one of them."""
    if not rules:
        return []
    fields = f"spec.driver={driver}" if all(rule.driver for rule in rules) else None
    return with_taints(cluster.each(SLICES, fieldSelector=fields), rules)
