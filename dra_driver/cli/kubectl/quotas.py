"""Reading what `quota` shows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from dra_driver.cli.kubectl.cluster import Cluster, driver_of, together
from dra_driver.cli.kubectl.screen import Report
from dra_driver.cli.kubectl.snapshots import read_claims
from dra_driver.kube.api import QUOTAS, UNFINISHED, namespaced
from dra_driver.model.api.teams.admission import admission_of
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.planning.queueing.bookings import sizes_of
from dra_driver.planning.queueing.quotas import Quota, gpu_quota, resource_quota
from dra_driver.planning.queueing.state import Bookings
from dra_driver.planning.queueing.teams import Teams
from dra_driver.planning.scheduling.snapshot import Snapshot
from dra_driver.views.quota import QuotaTable, of_gpu_quota, of_resource_quota


def quota_report(cluster: Cluster, name: str | None, namespace: str | None) -> Report:
    read_resource_quotas = partial(cluster.within, "/api/v1", "resourcequotas", namespace)
    of_teams, others, settings = together(
        partial(cluster.optional, "GPUQuotas are left out", partial(cluster.items, QUOTAS)),
        partial(cluster.optional, "ResourceQuotas are left out", read_resource_quotas),
        cluster.translation_settings,
    )
    labels = _labels_of(cluster, namespace) if namespace else {}
    teams = ((gpu_quota(each), each.get("status", {})) for each in of_teams or ())
    quotas = [of_gpu_quota(it, status) for it, status in teams if not namespace or it.covers(namespace, labels)]
    counted = list(filter(None, (resource_quota(each, settings) for each in others or ())))
    quotas += _counted(cluster, counted, namespace) if counted else ()
    table = QuotaTable([each for each in quotas if name in (None, each["name"])])
    nothing = f"No quota on GPUs{f' named {name}' * bool(name)} found{f' for {namespace}' * bool(namespace)}."
    return Report(table.as_json, lambda _: table.lines(), None if table.quotas else nothing)


def _labels_of(cluster: Cluster, namespace: str) -> Object:
    read = partial(cluster.api.get, namespaced("/api/v1", namespace, ""))
    found = cluster.optional("GPUQuotas that select it by label are left out", read)
    return dict(found["metadata"].get("labels", {})) if found else {}


def _counted(cluster: Cluster, quotas: Sequence[Quota], namespace: str | None) -> Iterator[Object]:
    """A ResourceQuota's own status has only what Kubernetes charges."""
    read_pods = partial(cluster.within, "/api/v1", "pods", namespace, fieldSelector=UNFINISHED)
    devices, claims, stored = together(
        cluster.devices,
        partial(read_claims, cluster, namespace),
        partial(cluster.optional, "waiting pods and quotas' scopes are left out", read_pods),
    )
    pods = [*map(Pod.of, stored or ())]
    sizes = {key: size for each in devices for key, size in sizes_of(each).items()}
    used = Bookings(Snapshot(driver_of(devices), claims=claims, pods=pods), Teams(quotas, sizes=sizes)).used()
    waiting = Counter(each.quota for each in filter(None, (admission_of(pod) for pod in pods if not pod.node_name)))
    return (of_resource_quota(each, used, waiting[each.key]) for each in quotas)
