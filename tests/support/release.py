"""The chart as it is installed in the guest, and pods that use it. Also the code of the first release."""

import subprocess
import uuid
from collections import Counter

import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.sandbox.control_plane import free_port
from tests.support import REPOSITORY, eventually, helm, images
from tests.support.guest import API_ADDRESS, API_PORT, NODE, PATIENCE
from tests.support.manifests import pool

FIRST_RELEASE = "2ea183c"

# There is no kube-proxy.
_API = [
    {"name": "KUBERNETES_SERVICE_HOST", "value": API_ADDRESS},
    {"name": "KUBERNETES_SERVICE_PORT", "value": API_PORT},
]
_WEBHOOK_PORT = free_port()
_POOL = pool(["Share"], gpus={"models": ["*L4"], "indices": [3]}, share={"strategy": "MPS"})


def unpack_first_release(directory, *paths):
    """Those of its files, or all, as git has them."""
    command = ["git", "-C", REPOSITORY, "archive", FIRST_RELEASE, *paths]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    directory.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x", "-C", directory], input=archive.stdout, check=True)
    return directory


def of_first_release(command, directory):
    """The same `python -m dra_driver` command, run from that release's package."""
    unpack_first_release(directory, "dra_driver")
    return ["env", f"--chdir={directory}", *command]


def pod(name, *claims, image=images.DEBIAN, user=0, **container):
    """One container, with all of these claims and the probes in /tools."""
    main = {
        "name": "main",
        "image": image,
        "command": ["/tools/busybox", "nc", "-ll", "-p", "2222", "-e", "/tools/busybox", "sh"],
        "securityContext": {"runAsUser": user},
        "resources": {"claims": [{"name": claim} for claim in claims]},
        "volumeMounts": [{"name": "tools", "mountPath": "/tools", "readOnly": True}],
    }
    spec = {
        "containers": [main | container],
        "resourceClaims": [{"name": claim, "resourceClaimName": claim} for claim in claims],
        "volumes": [{"name": "tools", "hostPath": {"path": "/mnt/tools"}}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def is_ready(found):
    return any((each["type"], each["status"]) == ("Ready", "True") for each in found["status"].get("conditions", ()))


def restarts(found):
    return sum(each["restartCount"] for each in found["status"]["containerStatuses"])


def _refuse_shared_claim_before_another(new, existing):
    """kubelet 1.34.3 never starts a pod if one of its claims is prepared already and a later one is not."""

    def claims(found):
        return [each.get("resourceClaimName") for each in found["spec"].get("resourceClaims", ())]

    users = Counter(name for each in (*new, *existing) for name in claims(each) if name)
    for each in new:
        shared = [name for name in claims(each)[:-1] if users[name] > 1]
        assert not shared, f"{each['metadata']['name']} may never start (kubernetes#135901): list {shared} last"


class Release:
    def __init__(self, guest):
        self.guest = guest
        self.cluster = guest.cluster
        self.api = guest.cluster.api

    def install(self, *arguments, tag="1", labelled=True, controller=False, chart=helm.CHART):
        """Each Python process takes a long time to start in the guest, so the controller runs only when asked for."""
        label = "nvidia.com/gpu.present" + ("=true" if labelled else "-")
        self.cluster.kubectl("label", "--overwrite", "node", NODE, label)
        values = {
            "image": {"repository": images.DRIVER, "tag": tag, "pullPolicy": "Never"},
            "kubeletPlugin": {"containers": {"gpus": {"env": _API}}},
            "controller": {"env": _API, "replicas": 2 * controller},
            "webhook": {"enabled": controller, "servicePort": _WEBHOOK_PORT},
        }
        values |= {"selftest": {"timeoutSeconds": PATIENCE}} if chart == helm.CHART else {}
        printed = helm.install(self.cluster, values, "--timeout=5m", *arguments, chart=chart)
        # Before the plugin has started, so that no test waits for a GPU to change its offers.
        eventually(lambda: self.cluster.apply(_POOL, check=False).returncode == 0)
        return printed

    def install_if_absent(self):
        if not self.pods("plugin"):
            self.install()

    def pods(self, component):
        path = namespaced("/api/v1", helm.NAMESPACE, "pods")
        return self.api.get(path, labelSelector=f"app.kubernetes.io/component={component}")["items"]

    def only(self, component, tag="1"):
        """Waits until the component has one pod, which is ready and has that image."""

        def settled():
            found = self.pods(component)
            images_run = [each["spec"]["containers"][0]["image"] for each in found]
            return images_run == [f"{images.DRIVER}:{tag}"] and is_ready(found[0]) and found[0]

        return eventually(settled, PATIENCE)

    def wait_until_serving(self):
        for component in ("plugin", "mps-supervisor"):
            eventually(lambda component=component: any(map(is_ready, self.pods(component))), PATIENCE)
        eventually(lambda: self.cluster.slices(NODE), PATIENCE)

    def standing_by(self, because):
        """Waits until the newest Event about the node gives that reason, and gives all that it says."""

        def said():
            events = self.api.get("/api/v1/events", fieldSelector="reason=GPUDriverStandingBy")["items"]
            events.sort(key=lambda each: int(each["metadata"]["resourceVersion"]))
            return events and because in events[-1]["message"] and events[-1]["message"]

        return eventually(said, PATIENCE)

    def run(self, *objects):
        """The pods among them by name, once all run."""
        pods = [each for each in objects if each["kind"] == "Pod"]
        _refuse_shared_claim_before_another(pods, self.cluster.pods())
        self.cluster.apply(*objects)
        names = [each["metadata"]["name"] for each in pods]
        eventually(lambda: all(is_ready(self.workload(name)) for name in names), PATIENCE)
        return {name: self.workload(name) for name in names}

    def workload(self, name):
        return self.api.get(namespaced("/api/v1", "default", "pods", name))

    def reader_token(self):
        """Of a new account that has the chart's role for reading metrics."""
        name = f"reader-{uuid.uuid4().hex[:8]}"
        self.cluster.kubectl("create", "serviceaccount", name)
        role = f"--clusterrole={helm.NAME}-metrics-reader"
        account = f"--serviceaccount=default:{name}"
        self.cluster.kubectl("create", "clusterrolebinding", name, role, account)
        return self.cluster.kubectl("create", "token", name).stdout.strip()

    def allocated(self, claim):
        """The attributes of the claim's one device."""
        found = self.api.get(namespaced(RESOURCE_API, "default", "resourceclaims", claim))
        (result,) = found["status"]["allocation"]["devices"]["results"]
        attributes = self.cluster.offered(NODE)[result["device"]]["attributes"]
        return {name: next(iter(value.values())) for name, value in attributes.items()}

    def clear(self):
        self.cluster.kubectl("delete", "pods,resourceclaims,resourceclaimtemplates", "--all")

    def describe(self):
        print(self.cluster.kubectl("get", "pods,events,resourceslices", "--all-namespaces").stdout)
        for found in self.cluster.pods():
            print(f"== {found['metadata']['name']}\n{self.guest.log(found)}")
        print(self.guest.shell("tail -n 40 /var/log/kubelet.log"))
