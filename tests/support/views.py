"""`kubectl gpu` and Prometheus' own checker."""

import json
import os
import shutil
import subprocess
import tarfile
import warnings

import pytest
import urllib3
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from dra_driver.cli.kubectl.main import app, commands_first
from dra_driver.kube.api import DEVICE_CRD, DEVICES
from dra_driver.model.api.usage import CONTROLLER_ANNOTATION
from dra_driver.sandbox.binaries import cache_directory
from tests.support import eventually


def gpu(cluster, words, kubeconfig=None):
    """In this process, which saves a second."""
    arguments = commands_first([*words.split(), f"--kubeconfig={kubeconfig or cluster.paths.kubeconfig}"])
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def gpu_json(cluster, words, **options):
    return json.loads(gpu(cluster, f"{words} -o json", **options).stdout)


def members(bundle):
    with tarfile.open(bundle) as archive:
        return {each.name.partition("/")[2]: archive.extractfile(each).read().decode() for each in archive}


def of_prometheus(name):
    program = shutil.which(name) or cache_directory() / name
    if not os.path.exists(program):
        pytest.skip(f"needs {name}, which `make test-views` fetches")
    return program


def promtool(*arguments, **options):
    result = subprocess.run(
        [of_prometheus("promtool"), *arguments], capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def device(cluster, name):
    """Its status. A plugin writes its GPUDevices a moment after it has registered."""
    return eventually(lambda: cluster.api.find(f"{DEVICES}/{name}"))["status"]


def metrics_address(cluster, node=None):
    """That of the node's plugin, or of the controller."""
    if node:
        return device(cluster, f"{node}-gpu-0")["host"]["usageAddress"]
    return cluster.api.get(DEVICE_CRD)["metadata"]["annotations"][CONTROLLER_ANNOTATION].removeprefix("https://")


def admin_token(cluster):
    return json.loads(cluster.paths.kubeconfig.read_text())["users"][0]["user"]["token"]


def scrape(cluster, node=None):
    return fetch(f"https://{metrics_address(cluster, node)}/metrics", admin_token(cluster)).data.decode()


def fetch(url, token=None):
    """From a server that signs its own certificate."""
    with warnings.catch_warnings(action="ignore"), urllib3.PoolManager(cert_reqs="CERT_NONE", retries=False) as pool:
        return pool.request("GET", url, headers={"Authorization": f"Bearer {token.strip()}"} if token else {})


def values(page, name, **labels):
    samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
    return [each.value for each in samples if each.name == name and labels.items() <= each.labels.items()]


def findings(cluster, topic):
    """Those of `doctor`, each as one line."""
    found = gpu_json(cluster, "doctor")["findings"]
    return [f"{it['level']} {it['message']} {' '.join(it['nodes'])}".strip() for it in found if it["topic"] == topic]


def unstyled(text, _style):
    return text
