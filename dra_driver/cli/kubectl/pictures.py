"""For each command, what it reads and which view it hands that to."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from dra_driver.cli.kubectl import neighbours
from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.screen import Picture
from dra_driver.cli.kubectl.snapshots import read_claims, read_rules, read_slices, read_snapshot, tainted_slices
from dra_driver.kube.api import CLASSES, NODES, PODS, POOLS, RESOURCE_API, SLICES, ApiError, namespaced
from dra_driver.kube.features import probe_features, taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.pool import valid_pools
from dra_driver.model.api.rightsizing import Recipe
from dra_driver.model.common.errors import DriverError, quote, suggest
from dra_driver.model.common.objects import Object, nodes_with_slices
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import min_compatibility_of, parse_version
from dra_driver.model.kube.resource_slice import ResourceSlice
from dra_driver.planning.scheduling.nodes import kubelet_version
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.scheduling.taints import TaintRule, tainted_gpus, with_taints
from dra_driver.views.cost import Bill
from dra_driver.views.doctor.checks import examine
from dra_driver.views.doctor.findings import Facts
from dra_driver.views.doctor.findings import lines as findings_lines
from dra_driver.views.fleet import FleetGpu, as_of_now, as_tainted, fleet_of, node_state
from dra_driver.views.rightsize import Advice
from dra_driver.views.rightsize import lines as advice_lines
from dra_driver.views.top_node import TopNode
from dra_driver.views.top_pods import TopPods
from dra_driver.views.workloads import OWNER_KINDS, GpuPod, gpu_pods


def top_node(
    cluster: Cluster, name: str | None, labels: str | None, namespace: str | None, *, details: bool, wide: bool
) -> Picture:
    def states() -> dict[str, str]:
        nodes = cluster.each(NODES, labelSelector=labels, fieldSelector=name and f"metadata.name={name}")
        return {node["metadata"]["name"]: node_state(node) for node in nodes}

    def allocations() -> list[ResourceClaim]:
        claims = cluster.each(f"{RESOURCE_API}/resourceclaims")
        return [ResourceClaim.of(claim | {"spec": {}}) for claim in claims if "allocation" in claim.get("status", ())]

    def devices_now() -> list[DeviceStatus]:
        found = cluster.devices(name)
        loss = "a GPU that a DeviceTaintRule taints shows as healthy"
        tainted = tainted_gpus(cluster.optional(loss, partial(tainted_slices, cluster, found)) or ())
        found = [as_tainted(each, tainted) for each in found]
        fields = f"spec.driver={driver_of(found)}" + (f",spec.nodeName={name}" if name else "")
        read = partial(cluster.items, SLICES, metadata_only=True, fieldSelector=fields)
        slices = cluster.optional("a GPU whose plugin has stopped shows as it last was", read)
        if slices is None:
            return found
        serving = nodes_with_slices(slices)
        return [as_of_now(each, serving) for each in found]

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
    return Picture(view.as_json, lines, None if fleet else nothing)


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
        *(partial(owners, *kind) for kind in OWNER_KINDS.values()),
    )
    fleet = fleet_of(devices, claims, usage)
    snapshot = Snapshot(driver_of(devices), classes=classes or (), claims=claims, templates=templates or ())
    return gpu_pods(pods, snapshot, (it for each in parents for it in each), fleet), fleet


def _nothing(what: str, namespace: str | None) -> str:
    return f"No {what} found" + (f" in the namespace {namespace}." if namespace else ".")


def top_pods(
    cluster: Cluster, name: str | None, labels: str | None, namespace: str | None, *, by_owner: bool, wide: bool
) -> Picture:
    pods, _ = _workloads(cluster, namespace, labels)
    if name:

        def names(pod: GpuPod) -> tuple[str, ...]:
            return (pod.owner.name, str(pod.owner).lower()) if by_owner else (pod.name, f"pod/{pod.name}")

        if not (pods := [pod for pod in pods if name.lower() in names(pod)]):
            raise DriverError(
                f"no {'job' if by_owner else 'pod'} {quote(name)} asks for a GPU in {namespace or 'any namespace'}"
            )
    view = TopPods(pods, by_owner)
    lines = partial(view.lines, datetime.now(UTC), namespaces=not namespace, wide=wide)
    return Picture(view.as_json, lambda _: lines(), None if pods else _nothing("pods that ask for GPUs", namespace))


def cost(cluster: Cluster, labels: str | None, namespace: str | None, *, wide: bool) -> Picture:
    (pods, fleet), pools = together(partial(_workloads, cluster, namespace, labels), partial(cluster.items, POOLS))
    pricing = {pool.metadata.name: pool.spec.pricing for pool in valid_pools(pools)}
    bill = Bill.of(fleet, pods, pricing, namespace, only_pods=bool(labels))
    return Picture(
        bill.as_json, lambda _: bill.lines(wide=wide), None if bill.items else _nothing("GPUs in use", namespace)
    )


def rightsize(cluster: Cluster, name: str | None, namespace: str | None, recipe: Recipe, *, wide: bool) -> Picture:
    records = {each.subject: each for each in cluster.history() if namespace in (None, each.subject.namespace)}
    if name:
        records = {
            it: each for it, each in records.items() if name.lower() in (it.name, f"{it.kind.lower()}/{it.name}")
        }
        if not records:
            raise DriverError(f"no workload {quote(name)} has held a GPU lately in {namespace or 'any namespace'}")
    advice = [Advice.of(records[subject], recipe, time.time()) for subject in sorted(records)]
    return Picture(
        lambda: {"workloads": [each.as_json() for each in advice]},
        lambda _: advice_lines(advice, recipe, namespaces=not namespace, wide=wide),
        None if advice else _nothing("workloads that held GPUs lately", namespace),
    )


def why(cluster: Cluster, name: str, namespace: str) -> Picture:
    from dra_driver.views.why.case import Case
    from dra_driver.views.why.diagnosis import diagnose

    try:
        pod = cluster.api.get(namespaced("/api/v1", namespace, "pods", name))
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        raise DriverError(f"there is no pod {quote(name)} in the namespace {namespace}") from None
    about = f"involvedObject.uid={pod['metadata']['uid']}"
    claims, templates, events, version = together(
        partial(read_claims, cluster, namespace),
        partial(read_claims, cluster, namespace, "resourceclaimtemplates"),
        partial(cluster.within, "/api/v1", "events", namespace, fieldSelector=about),
        lambda: parse_version(cluster.api.get("/version")["gitVersion"]),
    )
    case = Case(pod, events, version, Snapshot("", claims=claims, templates=templates))
    if not case.pod.node_name:
        devices = cluster.devices()
        driver = driver_of(devices)
        read_quotas = partial(cluster.within, "/api/v1", "resourcequotas", namespace)
        snapshot, rules, quotas = together(
            partial(read_snapshot, cluster, driver),
            partial(cluster.optional, None, partial(read_rules, cluster, driver)),
            partial(cluster.optional, "quotas are left out", read_quotas),
        )
        case = replace(
            case,
            snapshot=replace(snapshot, rules=rules or (), templates=templates),
            knows_rules=rules is not None,
            devices=devices,
            quotas=quotas or (),
            autoscalers=neighbours.autoscalers(cluster),
        )
    elif case.pod.phase == "Pending":
        node = cluster.optional(None, partial(cluster.api.get, f"{NODES}/{case.pod.node_name}"))
        snapshot = replace(case.snapshot, claims=cluster.optional(None, partial(read_claims, cluster)) or claims)
        case = replace(case, snapshot=snapshot, kubelet=kubelet_version(node or {}))
    answer = diagnose(case)
    whole_name = f"{namespace}/{name}"
    return Picture(partial(answer.as_json, whole_name), partial(answer.lines, whole_name))


def doctor(cluster: Cluster, labels: str | None, *, wide: bool) -> tuple[Picture, bool]:
    """With whether all is well enough."""
    info = cluster.api.get("/version")
    min_compatibility = None
    with suppress(DriverError):  # the checks say what is wrong with the version
        min_compatibility = min_compatibility_of(info)
    try:
        devices = cluster.devices()
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        devices = None
    driver = driver_of(devices or [])

    def gates() -> frozenset[str] | None:
        with suppress(DriverError):
            return probe_features(cluster.api, driver=driver, node="probe").gates
        return None

    def usage() -> tuple[set[str] | None, str]:
        try:
            return set(cluster.usage().gpus), ""
        except DriverError as error:
            return None, str(error)

    def maybe(path: str, loss: str | None = None, **query: str) -> partial[list[Object] | None]:
        return partial(cluster.optional, loss, partial(cluster.items, path, metadata_only=path == SLICES, **query))

    def rules_and_slices() -> tuple[tuple[TaintRule, ...], list[ResourceSlice]]:
        """Other drivers' slices too if a rule names no driver, since it may be meant for one of them."""
        rules = read_rules(cluster, driver)
        slices = read_slices(cluster, driver if all(rule.driver for rule in rules) else None) if rules else []
        return rules, with_taints(slices, rules)

    standbys = namespaced("/api/v1", "default", "events")
    on, (answering, why_not), nodes, classes, pools, pods, slices, events = together(
        gates,
        usage,
        partial(cluster.items, NODES, labelSelector=labels),
        maybe(CLASSES),
        maybe(POOLS),
        maybe(PODS, "the plugins' pods are left out", labelSelector="app.kubernetes.io/component=plugin"),
        maybe(SLICES, "slices are left out", fieldSelector=f"spec.driver={driver}"),
        maybe(standbys, "why a plugin stands by is left out", fieldSelector="reason=GPUDriverStandingBy"),
    )
    readers = (neighbours.autoscalers, neighbours.waiting_pods, neighbours.kueue_settings, neighbours.dcgm_nodes)
    autoscalers, waiting, kueue, dcgm_nodes = together(*(partial(read, cluster) for read in readers))
    rule_path, tainting, claims, quotas = together(
        partial(taint_rule_path, cluster.api),
        partial(cluster.optional, None, rules_and_slices),
        partial(cluster.optional, "claims are left out", partial(read_claims, cluster)),
        maybe("/api/v1/resourcequotas"),
    )
    rules, tainted = tainting or (None, [])
    snapshot = Snapshot(driver, classes=classes or ())
    facts = Facts(
        version=info["gitVersion"],
        min_compatibility=min_compatibility,
        extended_class=snapshot.extended_class,
        driver=driver,
        serves_rules=bool(rule_path),
        rules=rules,
        tainted_slices=tainted,
        requests=[request for claim in claims or () for request in claim.requests],
        gpu_classes=snapshot.gpu_classes,
        quotas=quotas or (),
        gates=on,
        devices=devices,
        nodes=nodes,
        classes=None if classes is None else {each["metadata"]["name"] for each in classes},
        pools=pools or (),
        plugin_pods=pods and [pod for pod in pods if pod["spec"]["containers"][0].get("args", [""])[0] == "node"],
        serving=None if slices is None else nodes_with_slices(slices),
        standbys=events or (),
        answering=answering,
        why_no_usage=why_not,
        autoscalers=autoscalers,
        waiting_pods=waiting,
        kueue=kueue,
        dcgm_nodes=dcgm_nodes,
    )
    findings = examine(facts)
    picture = Picture(lambda: {"findings": [*map(asdict, findings)]}, partial(findings_lines, findings, wide=wide))
    return picture, all(each.level != "fail" for each in findings)
