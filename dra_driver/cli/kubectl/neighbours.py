"""Finding the other tools that a cluster runs. What the user may not read counts as absent."""

from contextlib import suppress
from functools import partial

import yaml

from dra_driver.cli.kubectl.cluster import Cluster, together
from dra_driver.kube.api import PODS
from dra_driver.model.common.objects import Object
from dra_driver.model.kube.pod import Pod
from dra_driver.views.autoscaling import HOLDER_LABEL, Autoscalers

_DEPLOYMENTS = "/apis/apps/v1/deployments"
_CONFIG_MAPS = "/api/v1/configmaps"
_EXPORTERS = ("app in (nvidia-dcgm-exporter,nvidia-dcgm-exporter-dra)", "app.kubernetes.io/name=dcgm-exporter")


def _found(cluster: Cluster, path: str, **query: str) -> list[Object]:
    return cluster.optional(None, partial(cluster.items, path, metadata_only=False, **query)) or []


def has_group(cluster: Cluster, name: str) -> bool:
    return bool(cluster.optional(None, partial(cluster.api.get, f"/apis/{name}")))


def autoscalers(cluster: Cluster) -> Autoscalers:
    has_karpenter, karpenters, statuses, holders = together(
        partial(has_group, cluster, "karpenter.sh"),
        partial(_found, cluster, _DEPLOYMENTS, labelSelector="app.kubernetes.io/name=karpenter"),
        partial(_found, cluster, _CONFIG_MAPS, fieldSelector="metadata.name=cluster-autoscaler-status"),
        partial(_found, cluster, _DEPLOYMENTS, labelSelector=HOLDER_LABEL),
    )
    containers = [container for each in karpenters for container in each["spec"]["template"]["spec"]["containers"]]
    heeds = any(
        {"name": "IGNORE_DRA_REQUESTS", "value": "false"} in each.get("env", ())
        or "--ignore-dra-requests=false" in each.get("args", ())
        for each in containers
    )
    return Autoscalers(has_karpenter, heeds, bool(statuses), bool(holders))


def kueue_settings(cluster: Cluster) -> Object | None:
    """None without Kueue, and empty if they cannot be read."""
    if not has_group(cluster, "kueue.x-k8s.io"):
        return None
    for each in _found(cluster, _CONFIG_MAPS, fieldSelector="metadata.name=kueue-manager-config"):
        with suppress(yaml.YAMLError, KeyError):
            settings = yaml.safe_load(each["data"]["controller_manager_config.yaml"])
            if isinstance(settings, dict):
                return settings
    return {}


def dcgm_nodes(cluster: Cluster) -> set[str]:
    pods = (pod for labels in _EXPORTERS for pod in _found(cluster, PODS, labelSelector=labels))
    return {pod["spec"].get("nodeName", "") for pod in pods}


def waiting_pods(cluster: Cluster) -> list[Pod]:
    return [*map(Pod.of, _found(cluster, PODS, fieldSelector="spec.nodeName=,status.phase=Pending"))]
