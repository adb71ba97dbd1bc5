"""Teams with quotas, and their pods, in a sandbox."""

from dra_driver.kube.api import QUOTAS, namespaced
from dra_driver.model.common.names import TRANSLATE_LABEL
from tests.support import eventually
from tests.support.cluster import refusal
from tests.support.dialects import deployment
from tests.support.manifests import template, workload

PRIORITIES = {"low": -10, "high": 100, "urgent": 1000}
TEAMS = ("a", "b", "c")


def gpu_quota(name, limit=None, guaranteed=None, **spec):
    amounts = {key: value for key, value in {"limit": limit, "guaranteed": guaranteed}.items() if value}
    spec = ({} if "namespaceSelector" in spec else {"namespaces": [name]}) | amounts | spec
    return {"apiVersion": "gpu.dra-driver.dev/v1alpha1", "kind": "GPUQuota", "metadata": {"name": name}, "spec": spec}


def budget(name, labels, **spec):
    spec |= {"selector": {"matchLabels": labels}}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": spec}


def job(name, request, priority=None, labels=None, **spec):
    """A template and its pod."""
    made_of, pod = workload(name, request)
    pod["metadata"] |= {"labels": labels} if labels else {}
    pod["spec"] |= spec | ({"priorityClassName": priority} if priority else {})
    return [made_of, pod]


def replicas(name, request, count, priority=None):
    return [template(name, [request]), deployment(job(name, request, priority)[1], count, name)]


def set_up(cluster):
    """The namespaces of TEAMS, and the PriorityClasses."""
    for name, value in PRIORITIES.items():
        cluster.api.request(
            "POST", "/apis/scheduling.k8s.io/v1/priorityclasses", {"metadata": {"name": name}, "value": value}
        )
    for name in TEAMS:
        labels = {TRANSLATE_LABEL: "true", "team": name}
        cluster.api.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
    for name in TEAMS:
        eventually(lambda name=name: cluster.api.find(namespaced("/api/v1", name, "serviceaccounts", "default")))


def set_quotas(cluster, *quotas):
    """Returns once the leader has counted them."""
    cluster.apply(*quotas)
    eventually(lambda: all("status" in each for each in cluster.api.get(QUOTAS)["items"]))


def status(cluster, name):
    return cluster.api.get(f"{QUOTAS}/{name}")["status"]


def running(cluster, namespace=None):
    pods = (each for each in cluster.pods() if namespace in (None, each["metadata"]["namespace"]))
    staying = (each for each in pods if "deletionTimestamp" not in each["metadata"])
    return {each["metadata"]["name"] for each in staying if each["status"]["phase"] == "Running"}


def unschedulable(cluster):
    """The pods that a node autoscaler acts on."""
    wanted = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}.items()
    pods = (it for it in cluster.pods() if any(wanted <= each.items() for each in it["status"].get("conditions", ())))
    return {each["metadata"]["name"] for each in pods}


def told(cluster, reason):
    """By the name of each pod with such an Event, its messages."""
    found = {}
    for event in cluster.api.get("/api/v1/events", fieldSelector=f"reason={reason}")["items"]:
        name = event["involvedObject"]["name"]
        found[name] = f"{found.get(name, '')} {event['message']}".strip()
    return found


def tenant(cluster, namespace):
    """A client with all rights to the namespace's pods and claims, and no other."""
    rules = [{"apiGroups": ["", "resource.k8s.io"], "resources": ["*"], "verbs": ["*"]}]
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "tenant"}}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": namespace}]
    binding = {
        "kind": "RoleBinding",
        "roleRef": {"apiGroup": "", "kind": "Role", "name": "tenant"},
        "subjects": subjects,
    }
    cluster.apply(rbac | {"kind": "Role", "rules": rules}, rbac | binding, namespace=namespace)
    api = cluster.api_as(cluster.kubectl("create", "token", "default", "-n", namespace).stdout)
    eventually(lambda: not refusal(api, "GET", namespaced("/api/v1", namespace, "pods")))
    return api
