"""Reading what the scheduler sees."""

from collections.abc import Sequence
from functools import partial

from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.kube.api import CLASSES, NODES, PODS, RESOURCE_API, SLICES, UNFINISHED
from dra_driver.kube.features import taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.objects import nodes_with_slices
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import TaintRule, taint_rules, with_taints
from dra_driver.planning.slices.resource_slices import pool_name

_FEW_NODES = 8


def read_snapshot(cluster: Cluster, driver: str, node: str | None = None) -> Snapshot:
    """Of one node or all, and without pods, rules and templates, which not every user may list."""
    parts = together(
        partial(cluster.items, NODES, fieldSelector=node and f"metadata.name={node}"),
        partial(read_slices, cluster, driver, node),
        partial(cluster.items, CLASSES),
        partial(read_claims, cluster),
    )
    return Snapshot(driver, *parts)


def read_slices(cluster: Cluster, driver: str | None, node: str | None = None) -> list[ResourceSlice]:
    return [*map(ResourceSlice.of, cluster.each(SLICES, fieldSelector=_slice_fields(driver, node)))]


def read_claims(cluster: Cluster, namespace: str | None = None, kind: str = "resourceclaims") -> list[ResourceClaim]:
    return [*map(ResourceClaim.of, cluster.within(RESOURCE_API, kind, namespace))]


def read_pods(cluster: Cluster) -> list[Pod]:
    return [*map(Pod.of, cluster.each(PODS, fieldSelector=UNFINISHED))]


def read_rules(cluster: Cluster, driver: str) -> tuple[TaintRule, ...]:
    """Raises ApiError if the cluster has that kind and the user may not list it."""
    path = taint_rule_path(cluster.api)
    objects = cluster.items(path) if path else []
    return taint_rules(objects, cluster.items(CLASSES), driver) if objects else ()


def nodes_with(cluster: Cluster, labels: str | None) -> set[str] | None:
    if not labels:
        return None
    return {each["metadata"]["name"] for each in cluster.each(NODES, metadata_only=True, labelSelector=labels)}


def serving_nodes(cluster: Cluster, loss: str, driver: str, node: str | None = None) -> set[str] | None:
    """Those that have slices. None if the user may not list them."""
    read = partial(cluster.items, SLICES, metadata_only=True, fieldSelector=_slice_fields(driver, node))
    slices = cluster.optional(loss, read)
    return None if slices is None else nodes_with_slices(slices)


def _slice_fields(driver: str | None, node: str | None) -> str:
    return ",".join(f"spec.{name}={value}" for name, value in (("driver", driver), ("nodeName", node)) if value)


def tainted_slices(cluster: Cluster, devices: Sequence[DeviceStatus]) -> list[ResourceSlice]:
    """With the rules' taints, and at least those of the nodes of `devices` that a rule may cover."""
    driver = driver_of(devices)
    rules = read_rules(cluster, driver)
    nodes = {each.node_name for each in devices}
    covered = [node for node in nodes if any(rule.covers_pool(driver, pool_name(node, driver)) for rule in rules)]
    parts = covered if len(covered) <= _FEW_NODES else [None]
    lists = together(*(partial(read_slices, cluster, driver, node) for node in parts))
    return with_taints((each for listed in lists for each in listed), rules)
