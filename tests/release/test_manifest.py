"""The plain manifest, applied to a real API server."""

import json
import subprocess
import sys

import pytest
import yaml

from dra_driver.kube.api import NODES, WEBHOOKS, namespaced
from dra_driver.sandbox.control_plane import free_port
from tests.release.building import MANIFEST
from tests.support import eventually, helm
from tests.support.chart_controller import SECRET
from tests.support.cluster import Sandbox
from tests.support.helm import NAME, NAMESPACE


@pytest.fixture(scope="module")
def objects(dist):
    return list(yaml.load_all((dist / MANIFEST).read_text(), yaml.CSafeLoader))


@pytest.fixture(scope="module")
def cluster(dist, tmp_path_factory):
    """A control plane that has had one `kubectl apply`. Nothing runs the pods."""
    with Sandbox(tmp_path_factory.mktemp("cluster"), []) as cluster:
        labels = {"nvidia.com/gpu.present": "true", "kubernetes.io/os": "linux"}
        cluster.api.request("POST", NODES, {"metadata": {"name": "node", "labels": labels}})
        cluster.kubectl("taint", "node", "node", "node.kubernetes.io/not-ready-")
        assert cluster.kubectl("apply", "-f", dist / MANIFEST).stderr == ""
        yield cluster


def test_it_has_no_hook_no_test_and_no_key(objects):
    assert [each["kind"] for each in objects if "helm.sh/hook" in each["metadata"].get("annotations", {})] == []
    assert [each["kind"] for each in objects if "selftest" in each["metadata"]["name"]] == ["PriorityClass"]
    assert [set(each) & {"data", "stringData"} for each in objects if each["kind"] == "Secret"] == [set()]
    assert '"Helm"' not in json.dumps(objects)


def test_it_is_safe_on_a_cluster_without_the_optional_gates(objects):
    assert "capacity.gpu.dra-driver.dev" in [hook["name"] for each in objects for hook in each.get("webhooks", ())]
    assert not any(each["spec"].get("extendedResourceName") for each in objects if each["kind"] == "DeviceClass")


def test_the_pods_are_admitted_to_its_own_namespace(cluster):
    def components():
        pods = cluster.api.get(namespaced("/api/v1", NAMESPACE, "pods"))["items"]
        return sorted(each["metadata"]["labels"]["app.kubernetes.io/component"] for each in pods)

    eventually(lambda: components() == ["controller", "controller", "mps-supervisor", "plugin"])
    labels = cluster.api.get(f"/api/v1/namespaces/{NAMESPACE}")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "privileged"


def test_the_controller_issues_a_certificate_that_applying_again_keeps(dist, objects, cluster):
    def credentials():
        webhooks = cluster.api.get(f"{WEBHOOKS}/{NAME}-webhook")["webhooks"]
        return [cluster.api.get(SECRET).get("data"), *(each["clientConfig"].get("caBundle") for each in webhooks)]

    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    kubeconfig = cluster.kubeconfig_for(helm.pod_token(cluster, "controller", "node"))
    local = [f"--kubeconfig={kubeconfig}", f"--namespace={NAMESPACE}", "--address=127.0.0.1", "--metrics-port=0"]
    ports = [f"--port={free_port()}", f"--probe-port={free_port()}"]
    with subprocess.Popen([sys.executable, "-m", "dra_driver", *container["args"], *local, *ports]) as controller:
        try:
            eventually(lambda: all(credentials()))
        finally:
            controller.terminate()
    issued = credentials()
    for options in ([], ["--server-side"]):
        cluster.kubectl("apply", *options, "-f", dist / MANIFEST)
        assert credentials() == issued
