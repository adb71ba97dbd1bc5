"""For each command, what it reads and which view it hands that to."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from dra_driver.cli.kubectl import neighbours, snapshots
from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.screen import Report
from dra_driver.cli.kubectl.snapshots import read_claims, read_rules, read_slices, serving_nodes
from dra_driver.kube.api import CLAIMS, CLASSES, NODES, PODS, POOLS, UNFINISHED, ignoring, namespaced
from dra_driver.kube.features import probe_features, taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.pool import valid_pools
from dra_driver.model.api.rightsizing import Recipe
from dra_driver.model.api.usage import Usage
from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import min_compatibility_of
from dra_driver.model.kube.pod import Pod
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.metrics.history import subjects_of
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import TaintRule, tainted_gpus
from dra_driver.views.cost import Bill
from dra_driver.views.doctor.checks import examine
from dra_driver.views.doctor.findings import ClusterState
from dra_driver.views.doctor.findings import lines as findings_lines
from dra_driver.views.fleet import FleetGpu, as_of_now, as_tainted, fleet_of, node_state
from dra_driver.views.rightsize import Advice
from dra_driver.views.rightsize import lines as advice_lines
from dra_driver.views.top_node import TopNode
from dra_driver.views.top_pods import TopPods
from dra_driver.views.workloads import OWNER_KINDS, GpuPod, gpu_pods


def top_node(
    cluster: Cluster, name: str | None, labels: str | None, namespace: str | None, *, details: bool, wide: bool
) -> Report:
    def states() -> dict[str, str]:
        nodes = cluster.each(NODES, labelSelector=labels, fieldSelector=name and f"metadata.name={name}")
        return {node["metadata"]["name"]: node_state(node) for node in nodes}

    def allocations() -> list[ResourceClaim]:
        claims = cluster.each(CLAIMS)
        return [ResourceClaim.of(claim | {"spec": {}}) for claim in claims if "allocation" in claim.get("status", ())]

    def devices_now() -> list[DeviceStatus]:
        found = cluster.devices(name)
        loss = "a GPU that a DeviceTaintRule taints shows as healthy"
        tainted = tainted_gpus(cluster.optional(loss, partial(snapshots.tainted_slices, cluster, found)) or ())
        serving = serving_nodes(cluster, "a GPU whose plugin has stopped shows as it last was", driver_of(found), name)
        return [as_of_now(as_tainted(each, tainted), serving) for each in found]

    devices, nodes, claims, usage = together(
        devices_now,
        states if labels else partial(cluster.optional, None, states),
        partial(cluster.optional, "claims that are not yet prepared are left out", allocations),
        cluster.usage_if_any,
    )
    if name and not devices and not labels:
        if nodes is None or name in nodes:
            raise DriverError(f"node {quote(name)} reports no GPU; kubectl gpu doctor says why")
        known = sorted({each.node_name for each in cluster.devices()})
        raise DriverError(f"there is no node {quote(name)}" + (f"; {suggest(name, known[:20])}" if known else ""))
    fleet = fleet_of((each for each in devices if not labels or each.node_name in nodes), claims or (), usage)
    view = TopNode(fleet, nodes or {}, namespace)
    nothing = "No GPUs found on those nodes." if labels else "No GPUs found. kubectl gpu doctor says why."
    lines = (lambda _: view.wide()) if wide and not details else partial(view.lines, details=details)
    return Report(view.as_json, lines, None if fleet else nothing)


def _workloads(cluster: Cluster, namespace: str | None, labels: str | None) -> tuple[list[GpuPod], list[FleetGpu]]:
    def owners(api: str, resource: str) -> list[Object]:
        return cluster.optional(None, partial(cluster.within, api, resource, namespace, metadata_only=True)) or []

    pods, claims, templates, classes, devices, usage, *parents = together(
        partial(cluster.within, "/api/v1", "pods", namespace, labelSelector=labels),
        partial(read_claims, cluster, namespace),
        partial(cluster.optional, None, partial(read_claims, cluster, namespace, "resourceclaimtemplates")),
        partial(cluster.optional, None, partial(cluster.items, CLASSES)),
        cluster.devices,
        cluster.usage_if_any,
        *(partial(owners, api, kind) for api, kinds in OWNER_KINDS.items() for kind in kinds),
    )
    fleet = fleet_of(devices, claims, usage)
    snapshot = Snapshot(driver_of(devices), classes=classes or (), claims=claims, templates=templates or ())
    return gpu_pods(pods, snapshot, (it for each in parents for it in each), fleet), fleet


def _nothing(what: str, namespace: str | None) -> str:
    return f"No {what} found" + (f" in the namespace {namespace}." if namespace else ".")


def top_pods(
    cluster: Cluster,
    name: str | None,
    labels: str | None,
    namespace: str | None,
    *,
    by_owner: bool,
    wide: bool,
    sort_by: str | None = None,
) -> Report:
    pods, _ = _workloads(cluster, namespace, labels)

    def names(pod: GpuPod) -> tuple[str, ...]:
        return (pod.owner.name, str(pod.owner).lower()) if by_owner else (pod.name, f"pod/{pod.name}")

    pods = [pod for pod in pods if not name or name.lower() in names(pod)]
    if name and not pods:
        what = "job" if by_owner else "pod"
        raise DriverError(f"no {what} {quote(name)} asks for a GPU in {namespace or 'any namespace'}")
    view = TopPods(pods, by_owner, sort_by)
    lines = partial(view.lines, datetime.now(UTC), namespaces=not namespace, wide=wide)
    return Report(view.as_json, lambda _: lines(), None if pods else _nothing("pods that ask for GPUs", namespace))


def cost(cluster: Cluster, labels: str | None, namespace: str | None, *, wide: bool) -> Report:
    (pods, fleet), pools = together(partial(_workloads, cluster, namespace, labels), partial(cluster.items, POOLS))
    pricing = {pool.metadata.name: pool.spec.pricing for pool in valid_pools(pools)}
    bill = Bill.of(fleet, pods, pricing, namespace, only_pods=bool(labels))
    if_empty = None if bill.items else _nothing("GPUs in use", namespace)
    return Report(bill.as_json, lambda _: bill.lines(wide=wide), if_empty)


def rightsize(cluster: Cluster, name: str | None, namespace: str | None, recipe: Recipe, *, wide: bool) -> Report:
    records = {each.subject: each for each in cluster.history() if namespace in (None, each.subject.namespace)}
    subjects = [it for it in records if not name or name.lower() in (it.name, f"{it.kind.lower()}/{it.name}")]
    if name and not subjects:
        raise DriverError(f"no workload {quote(name)} has held a GPU lately in {namespace or 'any namespace'}")
    read = partial(cluster.within, "/api/v1", "pods", namespace, fieldSelector=UNFINISHED)
    pods = cluster.optional("pods that are gone are not marked", read) if subjects else None
    live = Counter(it for pod in pods or () for it in set().union(*subjects_of(Pod.of(pod)).values()))
    advice = [
        Advice.of(records[it], recipe, time.time(), None if pods is None else live[it]) for it in sorted(subjects)
    ]
    return Report(
        lambda: {"workloads": [each.as_json() for each in advice]},
        lambda _: advice_lines(advice, recipe, namespaces=not namespace, wide=wide),
        None if advice else _nothing("workloads that held GPUs lately", namespace),
    )


def why(cluster: Cluster, name: str, namespace: str) -> Report:
    from dra_driver.cli.kubectl.pod_states import read_pod_state
    from dra_driver.views.why.diagnosis import diagnose

    answer = diagnose(read_pod_state(cluster, name, namespace))
    whole_name = f"{namespace}/{name}"
    return Report(partial(answer.as_json, whole_name), partial(answer.lines, whole_name))


def doctor(cluster: Cluster, labels: str | None, *, wide: bool) -> tuple[Report, bool]:
    """With whether all is well enough."""
    found = examine(_read_state(cluster, labels))
    report = Report(lambda: {"findings": [*map(asdict, found)]}, partial(findings_lines, found, wide=wide))
    return report, all(each.level != "fail" for each in found)


def _read_state(cluster: Cluster, labels: str | None) -> ClusterState:
    from dra_driver.kube.webhook_probe import why_webhook_fails

    info = cluster.api.get("/version")
    min_compatibility = None
    with suppress(DriverError):  # the checks say what is wrong with the version
        min_compatibility = min_compatibility_of(info)
    devices = None
    with ignoring(HTTPStatus.NOT_FOUND):
        devices = cluster.devices()
    driver = driver_of(devices or ())

    def gates() -> frozenset[str] | None:
        with suppress(DriverError):
            return probe_features(cluster.api, driver=driver, node="probe").gates
        return None

    def usage() -> tuple[Usage | None, str]:
        try:
            return cluster.usage(), ""
        except DriverError as error:
            return None, str(error)

    def webhook() -> tuple[str | None, str]:
        try:
            return why_webhook_fails(cluster.api, cluster.namespace, driver), ""
        except DriverError as error:
            return None, str(error).rpartition(": ")[2]

    def listed(path: str, loss: str | None = None, **query: str) -> list[Object] | None:
        return cluster.optional(loss, partial(cluster.items, path, metadata_only=False, **query))

    def plugin_pods() -> list[Object] | None:
        pods = listed(PODS, "the plugins' pods are left out", labelSelector="app.kubernetes.io/component=plugin")
        return pods and [pod for pod in pods if pod["spec"]["containers"][0].get("args", [""])[0] == "node"]

    def standbys() -> list[Object]:
        path = namespaced("/api/v1", "default", "events")
        return listed(path, "why a plugin stands by is left out", fieldSelector="reason=GPUDriverStandingBy") or []

    def rules_and_slices() -> tuple[tuple[TaintRule, ...], list[ResourceSlice]]:
        """Other drivers' slices too if a rule names no driver, since it may be meant for one of them."""
        rules = read_rules(cluster, driver)
        return rules, read_slices(cluster, driver if all(rule.driver for rule in rules) else None) if rules else []

    readers: dict[str, Callable[[], object]] = {
        "gates": gates,
        "plugin_pods": plugin_pods,
        "standbys": standbys,
        "pools": lambda: listed(POOLS) or (),
        "quotas": lambda: listed("/api/v1/resourcequotas") or (),
        "limit_ranges": lambda: listed("/api/v1/limitranges") or (),
        "settings": cluster.translation_settings,
        "now": cluster.api.server_time,
        "serving": lambda: serving_nodes(cluster, "slices are left out", driver),
        "serves_rules": lambda: bool(taint_rule_path(cluster.api)),
        "autoscalers": lambda: neighbours.autoscalers(cluster),
        "waiting_pods": lambda: neighbours.waiting_pods(cluster),
        "kueue": lambda: neighbours.kueue_settings(cluster),
        "dcgm_nodes": lambda: neighbours.dcgm_nodes(cluster),
    }
    (used, why_no_usage), (why_failing, why_untried), nodes, classes, claims, tainting, *values = together(
        usage,
        webhook,
        partial(cluster.items, NODES, labelSelector=labels),
        partial(listed, CLASSES),
        partial(cluster.optional, "claims are left out", partial(read_claims, cluster)),
        partial(cluster.optional, None, rules_and_slices),
        *readers.values(),
    )
    rules, slices = tainting or (None, [])
    return ClusterState(
        version=info["gitVersion"],
        min_compatibility=min_compatibility,
        devices=devices,
        snapshot=Snapshot(driver, nodes, slices, classes or (), claims or ()),
        knows_classes=classes is not None,
        rules=rules,
        usage=used,
        why_no_usage=why_no_usage,
        why_webhook_fails=why_failing,
        why_webhook_untried=why_untried,
        **dict(zip(readers, values, strict=True)),
    )
