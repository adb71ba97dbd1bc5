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


def promtool(*arguments, **options):
    program = shutil.which("promtool") or cache_directory() / "promtool"
    if not os.path.exists(program):
        pytest.skip("needs promtool, which `make test-views` fetches")
    result = subprocess.run([program, *arguments], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def device(cluster, name):
    """Its status. A plugin writes its GPUDevices a moment after it has registered."""
    return eventually(lambda: cluster.api.find(f"{DEVICES}/{name}"))["status"]


def scrape(cluster, node=None):
    """The page of that node's plugin, or of the controller."""
    if node:
        url = f"https://{device(cluster, f'{node}-gpu-0')['host']['usageAddress']}/metrics"
    else:
        url = cluster.api.get(DEVICE_CRD)["metadata"]["annotations"][CONTROLLER_ANNOTATION] + "/metrics"
    return fetch(url, json.loads(cluster.paths.kubeconfig.read_text())["users"][0]["user"]["token"]).data.decode()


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
