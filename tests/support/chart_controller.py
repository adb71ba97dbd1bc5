"""The chart's release, with controller processes that run under its account."""

import json
import ssl
import subprocess
import sys
from base64 import b64decode, b64encode
from contextlib import contextmanager, suppress

from dra_driver.kube.api import NODES, RESOURCE_API, WEBHOOKS, namespaced
from dra_driver.sandbox.control_plane import free_port
from tests.support import helm
from tests.support.helm import NAME, NAMESPACE
from tests.support.manifests import DRIVER, claim, gpu_config, mps, opaque, share

SECRET = namespaced("/api/v1", NAMESPACE, "secrets", f"{NAME}-tls")
TWO_ERRORS = [opaque(gpu_config({"strategy": "mps"})), opaque(mps(threads=150))]
# It must get past a webhook that fails closed, to be refused by one that fails open.
PROBE = claim("bad", [share("1Gi")], TWO_ERRORS)


class Release:
    def __init__(self, cluster, log):
        self.cluster, self.log = cluster, log
        self.values = {"webhook": {"servicePort": free_port()}}
        cluster.api.request("POST", NODES, {"metadata": {"name": "node"}})
        self.install()

    def install(self):
        cluster = self.cluster
        helm.install(cluster, self.values)
        service = cluster.api.get(namespaced("/api/v1", NAMESPACE, "services", f"{NAME}-webhook"))["spec"]
        self.address = service["clusterIP"]
        self.service_port = service["ports"][0]["port"]
        self.kubeconfig = cluster.kubeconfig_for(helm.pod_token(cluster, "controller", "node"))

    @contextmanager
    def controller(self, port=None, values=None):
        """As the Deployment would run it, but on the Service's own address, in kube-proxy's place."""
        (container,) = helm.objects(values)["Deployment", "controller"]["spec"]["template"]["spec"]["containers"]
        port = port or self.service_port
        local = [f"--kubeconfig={self.kubeconfig}", f"--namespace={NAMESPACE}", f"--address={self.address}"]
        command = [sys.executable, "-m", "dra_driver", *container["args"], *local, f"--port={port}"]
        command += [f"--probe-port={free_port()}", "--metrics-port=0"]
        with self.log.open("a") as log, subprocess.Popen(command, stderr=log) as process:
            try:
                yield port
            finally:
                process.terminate()
        assert process.returncode == 0

    def create(self, manifest):
        return self.cluster.kubectl("create", "--dry-run=server", "-f", "-", input=json.dumps(manifest), check=False)

    def refuses(self):
        return "denied the request" in self.create(PROBE).stderr

    def trusted(self):
        client = self.cluster.api.get(f"{WEBHOOKS}/{NAME}-webhook")["webhooks"][0]["clientConfig"]
        return b64decode(client.get("caBundle", "")).decode()

    def served(self, port):
        with suppress(OSError):
            return ssl.get_server_certificate((self.address, port), timeout=10)

    def store(self, credentials, path=SECRET):
        values = {"tls.crt": credentials.certificate, "tls.key": credentials.key, "ca.crt": credentials.trusted}
        self.cluster.api.request("PATCH", path, {"data": {key: b64encode(v).decode() for key, v in values.items()}})


def allocating(name, driver=DRIVER):
    """A dry run of what the scheduler would write."""
    result = {"request": "gpu", "driver": driver, "pool": f"node/{DRIVER}", "device": "gpu-0"}
    path = namespaced(RESOURCE_API, "default", "resourceclaims", name)
    return "PATCH", f"{path}/status", {"status": {"allocation": {"devices": {"results": [result]}}}}, {"dryRun": "All"}
