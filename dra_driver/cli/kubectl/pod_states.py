"""Reading what `why` needs to know of a pod and its cluster."""

from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from dra_driver.cli.kubectl import neighbours
from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.snapshots import read_claims, read_pods, read_rules, read_snapshot
from dra_driver.kube.api import NODES, POOLS, UNFINISHED, ApiError, namespaced
from dra_driver.kube.profiles import find_profile
from dra_driver.kube.webhook_probe import why_webhook_fails
from dra_driver.model.common.errors import DriverError, quote
from dra_driver.model.kube.cluster import parse_version
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.scheduling.device_classes import DeviceClasses
from dra_driver.planning.scheduling.nodes import kubelet_version
from dra_driver.planning.scheduling.quota import Quotas, limits_of
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.planning.translation.fleet import fleet_of, kind_of
from dra_driver.planning.translation.pods import TranslationContext
from dra_driver.views.why.pod_state import PodState
from dra_driver.views.why.queue import is_queued

_SCHEDULER_LEASE = namespaced("/apis/coordination.k8s.io/v1", "kube-system", "leases", "kube-scheduler")


def read_pod_state(cluster: Cluster, name: str, namespace: str) -> PodState:
    if not (pod := cluster.api.find(namespaced("/api/v1", namespace, "pods", name))):
        raise DriverError(f"there is no pod {quote(name)} in the namespace {namespace}")
    about = f"involvedObject.uid={pod['metadata']['uid']}"
    claims, templates, events, version, settings, now = together(
        partial(read_claims, cluster, namespace),
        partial(read_claims, cluster, namespace, "resourceclaimtemplates"),
        partial(cluster.within, "/api/v1", "events", namespace, fieldSelector=about),
        lambda: parse_version(cluster.api.get("/version")["gitVersion"]),
        cluster.translation_settings,
        cluster.api.server_time,
    )
    state = PodState(pod, events, version, Snapshot("", claims=claims, templates=templates), now=now, settings=settings)
    if not state.pod.node_name:
        return _of_unscheduled(cluster, state)
    state = replace(state, devices=cluster.optional(None, partial(cluster.devices, state.pod.node_name)) or ())
    if state.pod.phase != "Pending":
        return replace(state, usage=cluster.usage_if_any()) if any(it.suspend_check for it in state.devices) else state
    node = cluster.optional(None, partial(cluster.api.get, f"{NODES}/{state.pod.node_name}"))
    snapshot = replace(state.snapshot, claims=cluster.optional(None, partial(read_claims, cluster)) or claims)
    return replace(state, snapshot=snapshot, kubelet=kubelet_version(node or {}))


def _of_unscheduled(cluster: Cluster, state: PodState) -> PodState:
    devices = cluster.devices()
    driver = driver_of(devices)
    read_quotas = partial(cluster.within, "/api/v1", "resourcequotas", state.pod.namespace)
    snapshot, rules, quotas, lease, pods, autoscalers = together(
        partial(read_snapshot, cluster, driver),
        partial(cluster.optional, None, partial(read_rules, cluster, driver)),
        partial(cluster.optional, "quotas are left out", read_quotas),
        partial(cluster.optional, None, partial(cluster.api.get, _SCHEDULER_LEASE)),
        lambda: cluster.optional(None, partial(read_pods, cluster)) if state.lacks_room_somewhere else None,
        partial(neighbours.autoscalers, cluster),
    )
    state = replace(
        state,
        snapshot=replace(snapshot, rules=rules or (), templates=state.snapshot.templates, pods=pods or ()),
        knows_rules=rules is not None,
        knows_pods=pods is not None,
        devices=devices,
        quotas=quotas or (),
        autoscalers=autoscalers,
        scheduler_lease=lease,
    )
    state = _with_line(cluster, state) if is_queued(state) else state
    return replace(state, translation=_translation(cluster, state)) if state.translated_claims else state


def _with_line(cluster: Cluster, state: PodState) -> PodState:
    namespace = state.pod.namespace
    read = partial(cluster.within, "/api/v1", "pods", fieldSelector=f"spec.nodeName=,{UNFINISHED}")
    everywhere = cluster.optional(None, partial(read, None))
    line = [*map(Pod.of, everywhere or cluster.optional(None, partial(read, namespace)) or ())]
    failure = None
    with suppress(ApiError):
        failure = why_webhook_fails(cluster.api, namespace, state.snapshot.driver)
    return replace(state, line=line, knows_line=everywhere is not None, why_webhook_fails=failure)


def _translation(cluster: Cluster, state: PodState) -> TranslationContext:
    snapshot = state.snapshot
    settings = state.settings
    # A viewer may not probe the gate. Without it no device is shared, and no request keeps its amounts.
    requests = (each for claim in state.own_claims for request in claim.requests for each in request.alternatives)
    devices = (device for each in snapshot.slices for device in each.devices)
    has_capacity = any(each.capacity for each in requests) or any(device.is_shared for device in devices)
    kinds = [kind_of(each) for each in state.devices if each.driver == snapshot.driver]
    pools = cluster.optional(None, partial(cluster.items, POOLS)) or ()
    limits = tuple(limit for quota in state.quotas for limit in limits_of(quota, settings.resource_names))
    return TranslationContext(
        snapshot.driver,
        settings,
        fleet_of(kinds, pools, settings.models, has_capacity=has_capacity),
        cache(partial(find_profile, cluster.api, state.pod.namespace)),
        quotas=Quotas(limits, DeviceClasses.of(snapshot.classes, snapshot.driver), state.version >= (1, 35, 0)),
    )
