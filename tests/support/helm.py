"""The real helm, and the chart."""

import json
import os
import subprocess
import tempfile

import yaml

from dra_driver.kube.api import namespaced
from dra_driver.sandbox.binaries import conda_packages
from tests.support import REPOSITORY

CHART = REPOSITORY / "charts/gpu-dra-driver"
NAME = NAMESPACE = "gpu-dra-driver"
VERSIONS = {3: "3.19.0", 4: "4.2.0"}


def helm(*arguments, values=None, cluster=None, major=4, check=True):
    """Without `cluster` it is offline, whatever the user's own kubeconfig says."""
    program = conda_packages(f"helm-{VERSIONS[major]}", [f"kubernetes-helm=={VERSIONS[major]}"]) / "bin/helm"
    with tempfile.TemporaryDirectory() as home:
        result = subprocess.run(
            [program, *arguments, "--namespace", NAMESPACE, *([] if values is None else ["--values", "-"])],
            input=json.dumps(values),
            env={"HOME": home, "GOGC": "400", "KUBECONFIG": cluster.paths.kubeconfig if cluster else os.devnull},
            capture_output=True,
            text=True,
            check=False,
        )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def install(cluster, values=None, *arguments, chart=CHART, **options):
    """Installs or upgrades, and gives what helm printed."""
    command = ["upgrade", "--install", "--create-namespace", NAME, chart, *arguments]
    return helm(*command, values=values or {}, cluster=cluster, **options).stdout


def render(values=None, *arguments, **options):
    return helm("template", NAME, CHART, *arguments, values=values or {}, **options).stdout


def objects(values=None, *arguments):
    """By kind and by name, less the release's."""
    found = filter(None, yaml.load_all(render(values, *arguments), yaml.CSafeLoader))
    return {(each["kind"], each["metadata"]["name"].removeprefix(f"{NAME}-")): each for each in found}


def bound_pod(cluster, component, node):
    """The name of a new pod of that component's account, on that node. Nothing runs it."""
    spec = {
        "nodeName": node,
        "serviceAccountName": f"{NAME}-{component}",
        "containers": [{"name": "c", "image": "none"}],
    }
    pod = {"metadata": {"generateName": "pod-"}, "spec": spec}
    return cluster.api.request("POST", namespaced("/api/v1", NAMESPACE, "pods"), pod)["metadata"]["name"]


def pod_token(cluster, component, node):
    binding = ["--bound-object-kind=Pod", f"--bound-object-name={bound_pod(cluster, component, node)}"]
    return cluster.kubectl("create", "token", "-n", NAMESPACE, f"{NAME}-{component}", *binding).stdout
