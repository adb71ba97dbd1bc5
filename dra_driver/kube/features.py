"""Finding out what the cluster can do."""

from dra_driver.kube.api import RESOURCE_API, SLICES, Api, namespaced
from dra_driver.model.common.objects import Object
from dra_driver.model.kube import cluster

_RESOURCE = "devicetaintrules"
# Of Kubernetes 1.37, of 1.36, and of 1.34 and 1.35.
_APIS = tuple(f"/apis/resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1alpha3"))

TAINT_RULE_PATHS = tuple(f"{api}/{_RESOURCE}" for api in _APIS)


def probe_features(api: Api, *, driver: str, node: str) -> cluster.Features:
    """The API server drops a field in silence when its gate is off, so a dry run shows which gates are on."""

    def kept(spec: Object) -> Object:
        pool = {"name": node, "generation": 0, "resourceSliceCount": 1}
        probe = {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"generateName": "probe-"},
            "spec": {"driver": driver, "nodeName": node, "pool": pool, **spec},
        }
        result: Object = api.request("POST", SLICES, probe, {"dryRun": "All"})["spec"]
        return result

    info = api.get("/version")
    version = cluster.parse_version(info["gitVersion"])
    counters = kept({"sharedCounters": [{"name": "probe", "counters": {"probe": {"value": "1"}}}]})
    optional = {"allowMultipleAllocations": True, "taints": [{"key": "probe", "effect": "NoSchedule"}]}
    (device,) = kept({"devices": [{"name": "probe", **optional}]})["devices"]
    gates = {
        cluster.PARTITIONABLE_DEVICES: "sharedCounters" in counters,
        cluster.CONSUMABLE_CAPACITY: "allowMultipleAllocations" in device,
        cluster.DEVICE_TAINTS: "taints" in device,
    }
    return cluster.Features(
        version, frozenset(gate for gate, on in gates.items() if on), cluster.min_compatibility_of(info)
    )


def keeps_capacity(api: Api, namespace: str) -> bool:
    """The one gate that decides how a share is asked for. This needs no right to slices."""
    # On a class of ours, it would wait for the webhook, which waits for this answer.
    request = {"name": "probe", "exactly": {"deviceClassName": "probe", "capacity": {"requests": {"probe": "1"}}}}
    probe = {"metadata": {"generateName": "probe-"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    kept = api.request("POST", namespaced(RESOURCE_API, namespace, "resourceclaimtemplates"), probe, {"dryRun": "All"})
    return "capacity" in kept["spec"]["spec"]["devices"]["requests"][0]["exactly"]


def taint_rule_path(api: Api) -> str | None:
    """None if no version is served. By discovery, since a user who may not list them gets a 403 either way."""
    for group_version in _APIS:
        served = api.find(group_version) or {}
        if any(each["name"] == _RESOURCE for each in served.get("resources", ())):
            return f"{group_version}/{_RESOURCE}"
    return None
