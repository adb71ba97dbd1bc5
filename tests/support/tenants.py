"""Pods with shares on a node whose kubelet the test plays, and CUDA programs in them."""

from contextlib import ExitStack, contextmanager
from pathlib import Path

from dra_driver.kube.api import NODES, RESOURCE_API, namespaced
from dra_driver.planning.prepare.cdi import LIMITER_DIRECTORY
from tests.support import eventually
from tests.support.limiter import Rig
from tests.support.manifests import share_config
from tests.support.node import booked

PODS = namespaced("/api/v1", "default", "pods")
CLAIMS = namespaced(RESOURCE_API, "default", "resourceclaims")
BUDGETS = namespaced("/apis/policy/v1", "default", "poddisruptionbudgets")
OVERSOLD = {"modes": ["Share"], "share": {"oversubscription": {"memory": 300}}}


@contextmanager
def with_tenants(node):
    """Gives the node a `rig`, and a `stack` for what the test starts."""
    ready = {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    node.api.request("PATCH", f"{NODES}/{node.name}/status", ready)
    with ExitStack() as node.stack:
        rig = Rig(node.paths.state, node.paths.driver_root / "usr/lib64", [], context_mib=0)
        node.rig = node.stack.enter_context(rig)
        yield node
    node.api.request("DELETE", PODS, {"gracePeriodSeconds": 0}, {"fieldSelector": f"spec.nodeName={node.name}"})
    node.api.request("DELETE", BUDGETS)


def share(node, device="gpu-0", memory="4Gi", config=()):
    """A prepared claim, and the name of its files."""
    claim = node.allocate(booked(device, memory=memory), config=config)
    mounts = map(Path, node.prepare(claim)["mounts"])
    return claim, next(path.name for path in mounts if path.parent == Path(LIMITER_DIRECTORY, "shares"))


def pod(node, name, *claims, annotations=None, **resources):
    """Its UID. Its container's id is its name."""
    entries = [{"name": each.name, "resourceClaimName": each.name} for each in claims]
    resources["claims"] = [{"name": each.name} for each in claims]
    container = {"name": "c", "image": "none", "resources": resources}
    spec = {"nodeName": node.name, "resourceClaims": entries, "containers": [container]}
    metadata = {"name": name, "labels": {"app": name}, "annotations": annotations or {}}
    uid = node.api.request("POST", PODS, {"metadata": metadata, "spec": spec})["metadata"]["uid"]
    running = {"name": "c", "containerID": f"containerd://{name}", "state": {"running": {}}}
    node.api.request("PATCH", f"{PODS}/{name}/status", {"status": {"phase": "Running", "containerStatuses": [running]}})
    for each in claims:
        eventually(lambda path=f"{CLAIMS}/{each.name}": uid in str(node.api.get(path)["status"].get("reservedFor")))
    return uid


def events(node, name, reason):
    selector = f"involvedObject.name={name},reason={reason}"
    return [each["message"] for each in node.api.get("/api/v1/events", fieldSelector=selector)["items"]]


def leaving(node):
    pods = node.api.get(PODS, fieldSelector=f"spec.nodeName={node.name}")["items"]
    return [each["metadata"]["name"] for each in pods if "deletionTimestamp" in each["metadata"]]


class Tenant:
    """A pod with a share of gpu-0, and one process, which has taken nothing yet."""

    def __init__(self, node, name, gib, *, qos=None, **options):
        self.node = node
        self.name = f"{name}-{node.name}"
        self.claim, self.files = share(node, memory=f"{gib}Gi", config=[share_config(qos)] if qos else [])
        self.uid = pod(node, self.name, self.claim, **options)
        self.start()

    def start(self):
        self.client = self.node.rig.client(self.files, CUDA_VISIBLE_DEVICES="0")

    @property
    def report(self):
        return self.node.rig.report(self.files)

    @property
    def state(self):
        return " ".join(self.node.rig.states(self.files))

    def reaches(self, state):
        eventually(lambda: self.state == state, every=0.01)

    def events(self, reason):
        return events(self.node, self.name, reason)

    def annotate(self, annotations):
        self.node.api.request("PATCH", f"{PODS}/{self.name}", {"metadata": {"annotations": annotations}})


def may_suspend(*tenants):
    """Waits until the node's check has passed, and the plugin has told these shares."""
    eventually(lambda: all(each.node.rig.files.tenant(each.files).margin_mib for each in tenants))
