"""For each command, what it reads and which view it hands that to."""

import time
from contextlib import suppress
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus

from dra_driver.cli.kubectl import neighbours, taints
from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.screen import Picture
from dra_driver.kube.api import CLASSES, NODES, PODS, POOLS, RESOURCE_API, SLICES, ApiError, namespaced
from dra_driver.kube.features import probe_features
from dra_driver.kube.taint_rules import taint_rule_path
from dra_driver.model.api.device import DeviceStatus
from dra_driver.model.api.pool import GpuPool
from dra_driver.model.api.rightsizing import Recipe
from dra_driver.model.common.decoding import decode
from dra_driver.model.common.errors import DriverError, InvalidError, quote, suggest
from dra_driver.model.common.objects import Object
from dra_driver.model.common.owners import nodes_with_slices
from dra_driver.model.kube.claim import ResourceClaim
from dra_driver.model.kube.cluster import min_compatibility_of, parse_version
from dra_driver.planning.scheduling.nodes import kubelet_version
from dra_driver.planning.scheduling.taints import TaintRule, tainted_gpus
from dra_driver.views.cost import Bill
from dra_driver.views.doctor.checks import examine
from dra_driver.views.doctor.findings import Facts
from dra_driver.views.doctor.findings import lines as findings_lines
from dra_driver.views.fleet import FleetGpu, as_of_now, as_tainted, fleet_of, node_state
from dra_driver.views.requests import by_name, claims_of, extended_resource_class, gpu_classes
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
        tainted = tainted_gpus(cluster.optional(loss, partial(taints.tainted_slices, cluster, found)) or ())
        found = [as_tainted(each, tainted) for each in found]
        fields = f"spec.driver={driver_of(found)}" + (f",spec.nodeName={name}" if name else "")
        read = partial(cluster.items, SLICES, metadata_only=True, fieldSelector=fields)
        if (slices := cluster.optional("a GPU whose plugin has stopped shows as it last was", read)) is None:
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
        partial(cluster.within, RESOURCE_API, "resourceclaims", namespace),
        partial(cluster.optional, None, partial(cluster.within, RESOURCE_API, "resourceclaimtemplates", namespace)),
        partial(cluster.optional, None, partial(cluster.items, CLASSES)),
        cluster.devices,
        cluster.usage_if_any,
        *(partial(owners, *kind) for kind in OWNER_KINDS.values()),
    )
    fleet = fleet_of(devices, map(ResourceClaim.of, claims), usage)
    ours = gpu_classes(classes or (), driver_of(devices))
    return gpu_pods(pods, claims, templates or (), (it for each in parents for it in each), ours, fleet), fleet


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
    pricing = {}
    for pool in pools:
        with suppress(InvalidError):  # the nodes ignore it too
            pricing[pool["metadata"]["name"]] = decode(GpuPool, pool).spec.pricing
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
        partial(cluster.within, RESOURCE_API, "resourceclaims", namespace),
        partial(cluster.within, RESOURCE_API, "resourceclaimtemplates", namespace),
        partial(cluster.within, "/api/v1", "events", namespace, fieldSelector=about),
        lambda: parse_version(cluster.api.get("/version")["gitVersion"]),
    )
    case = Case(pod, claims_of(pod, by_name(claims), by_name(templates)), events, version, "", claims)
    every_claim = partial(cluster.within, RESOURCE_API, "resourceclaims", None)
    if not pod["spec"].get("nodeName"):
        driver = driver_of(devices := cluster.devices())
        claims, rules, slices, classes, nodes, quotas = together(
            every_claim,
            partial(cluster.optional, None, partial(taints.read_rules, cluster, driver)),
            partial(cluster.items, SLICES, fieldSelector=f"spec.driver={driver}"),
            partial(cluster.items, CLASSES),
            partial(cluster.items, NODES),
            partial(
                cluster.optional, "quotas are left out", partial(cluster.within, "/api/v1", "resourcequotas", namespace)
            ),
        )
        case = replace(
            case,
            driver=driver,
            claims=claims,
            slices=slices,
            rules=rules,
            classes=classes,
            nodes=nodes,
            devices=devices,
            quotas=quotas or (),
            autoscalers=neighbours.autoscalers(cluster),
        )
    elif pod.get("status", {}).get("phase") == "Pending":
        node = cluster.optional(None, partial(cluster.api.get, f"{NODES}/{pod['spec']['nodeName']}"))
        case = replace(case, claims=cluster.optional(None, every_claim) or claims, kubelet=kubelet_version(node or {}))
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

    def rules_and_slices() -> tuple[tuple[TaintRule, ...], list[Object]]:
        rules = taints.read_rules(cluster, driver)
        return rules, taints.slices_for(cluster, rules, driver)

    def claim_specs() -> list[Object]:
        return [claim["spec"] for claim in cluster.each(f"{RESOURCE_API}/resourceclaims")]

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
    rule_path, tainting, specs, quotas = together(
        partial(taint_rule_path, cluster.api),
        partial(cluster.optional, None, rules_and_slices),
        partial(cluster.optional, "claims are left out", claim_specs),
        maybe("/api/v1/resourcequotas"),
    )
    rules, tainted_slices = tainting or (None, [])
    facts = Facts(
        version=info["gitVersion"],
        min_compatibility=min_compatibility,
        extended_class=extended_resource_class(classes or ()),
        driver=driver,
        serves_rules=bool(rule_path),
        rules=rules,
        tainted_slices=tainted_slices,
        claim_specs=specs or (),
        gpu_classes=gpu_classes(classes or (), driver),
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
