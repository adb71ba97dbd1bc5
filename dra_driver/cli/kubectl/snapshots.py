"""Reading what the scheduler sees."""

from collections.abc import Collection, Sequence
from functools import partial

from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.kube.api import CLASSES, NODES, PODS, RESOURCE_API, SLICES, UNFINISHED
from dra_driver.kube.features import taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.common.errors import DriverError, some
from dra_driver.model.common.objects import nodes_with_slices
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.maintenance.tenants import GpuHolders
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import TaintRule, taint_rules, with_taints
from dra_driver.planning.slices.resource_slices import pool_name
from dra_driver.system.concurrency.waiting import wait_for

WITHDRAWAL_SECONDS = 30

_FEW_NODES = 8
_POLL_SECONDS = 0.25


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
    return with_taints(_slices_of(cluster, driver, covered), rules)


def await_withdrawal(cluster: Cluster, driver: str, gpus: Sequence[tuple[str, str]], seconds: float) -> None:
    """Until then, a replacement could get the GPU that its pod has just left. Raises DriverError.

    `gpus` has the node and the name of each.
    """

    def offered() -> list[str]:
        holders = GpuHolders(Snapshot(driver, slices=_slices_of(cluster, driver, {node for node, _ in gpus})))
        return [f"{node}/{gpu}" for node, gpu in gpus if holders.is_offered(node, gpu)]

    if not wait_for(lambda: not offered(), seconds, every=_POLL_SECONDS):
        raise DriverError(f"the plugin has not withdrawn {some(offered())}; kubectl gpu doctor says why")


def nodes_to_list(nodes: Collection[str]) -> Sequence[str | None]:
    """One by one, or None for all at once."""
    return sorted(nodes) if len(nodes) <= _FEW_NODES else [None]


def _slices_of(cluster: Cluster, driver: str, nodes: Collection[str]) -> list[ResourceSlice]:
    """At least those of these nodes."""
    lists = together(*(partial(read_slices, cluster, driver, node) for node in nodes_to_list(nodes)))
    return [each for listed in lists for each in listed]
