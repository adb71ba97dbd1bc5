"""ResourceQuotas in the default namespace."""

from tests.support import eventually


def devices_of(device_class):
    return f"{device_class}.deviceclass.resource.k8s.io/devices"


def resource_quota(hard, name="q", **spec):
    return {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": name}, "spec": {"hard": hard} | spec}


def quota(cluster, hard, name="q"):
    """Returns once Kubernetes has counted it."""
    cluster.apply(resource_quota(hard, name))
    eventually(lambda: used(cluster, name).keys() == hard.keys())


def used(cluster, name="q"):
    return cluster.api.get(f"/api/v1/namespaces/default/resourcequotas/{name}")["status"].get("used", {})


def events(cluster, reason, pod=""):
    found = cluster.api.get("/api/v1/events", fieldSelector=f"reason={reason}")["items"]
    return " ".join(each["message"] for each in found if each["involvedObject"]["name"].startswith(pod))
