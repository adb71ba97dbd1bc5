"""Use on the simulated GPU, through plugin and controller, to advice and to a profile's next pods."""

from base64 import b64decode, b64encode
from contextlib import contextmanager

import psutil
import pytest

from dra_driver.kube.api import OWN_API, namespaced
from dra_driver.model.api.history import FORMAT, unpacked
from dra_driver.model.common.names import TRANSLATE_LABEL
from dra_driver.sandbox.machine import Machine
from dra_driver.sandbox.objects import webhook_answers
from dra_driver.sandbox.processes import Processes
from tests.support import eventually
from tests.support.cluster import Sandbox
from tests.support.dialects import deployment, ours, pod, profile
from tests.support.grants import grants
from tests.support.views import gpu, gpu_json

STORE = namespaced("/api/v1", "kube-system", "configmaps", "gpu-dra-driver")


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with Sandbox(tmp_path_factory.mktemp("rightsize"), ["h100:1"]) as sandbox:
        sandbox.kubectl("label", "namespace", "default", f"{TRANSLATE_LABEL}=true")
        yield sandbox


@contextmanager
def using(cluster, manifest, mib, percent):
    cluster.apply(manifest)
    cluster.running(1)
    (found,), machine = cluster.pods(), Machine(cluster.paths.node("node-0").driver_root)
    with machine.client(0, "workload", memory_mib=mib, busy_percent=percent, pod_uid=found["metadata"]["uid"]):
        yield found


def advice(cluster, name, options="--min-history 2s"):
    gpu(cluster, "top node")  # so that the controller asks the nodes now
    listed = gpu_json(cluster, f"rightsize {options}")["workloads"]
    return next((each for each in listed if each["name"] == name and each["recommended"]["requests"]), None)


@contextmanager
def without_the_controller(cluster):
    processes = Processes(cluster.paths)
    controller = psutil.Process(processes.pid("controller"))
    command = controller.cmdline()
    controller.terminate()
    eventually(lambda: not processes.pid("controller"))
    yield
    processes.start("controller", command, cwd=cluster.paths.control_plane)
    eventually(lambda: webhook_answers(cluster.api))


def test_advice_needs_history_and_outlasts_the_pod_and_the_controller(cluster):
    with using(cluster, deployment(pod(annotations=ours(memory="40Gi", compute=80)), name="web"), 4000, 20):
        given = eventually(lambda: advice(cluster, "web"), every=0.5)
    assert (given["kind"], given["claim"]) == ("Deployment", "gpu")
    assert given["current"]["requests"] == {"memoryMiB": 40960, "computePercent": 80, "tflops": 791.2}
    assert given["recommended"]["requests"] == {"memoryMiB": 4608, "computePercent": 23, "tflops": 230}
    assert advice(cluster, "web", "--min-history 2s --buffer 0")["recommended"]["limits"]["memoryMiB"] == 4096
    assert advice(cluster, "web", "") is None
    assert "No advice is given on less than 24h" in gpu(cluster, "rightsize deployment/web").stdout
    assert "4608Mi" in gpu(cluster, "rightsize web --min-history 2s").stdout
    cluster.clear()
    with without_the_controller(cluster):
        stored = unpacked(b64decode(cluster.api.get(STORE)["binaryData"][FORMAT]))
        assert "web" in [each.subject.name for each in stored]
    assert eventually(lambda: advice(cluster, "web"))["recommended"] == given["recommended"]


def test_a_profile_that_opts_in_resizes_its_next_pods_within_bounds(cluster):
    def make(vram="40Gi", **bounds):
        switches = {"autoSetRequests": {"enable": True}, "autoSetLimits": {"enable": True}}
        config = switches | {"minHistory": "4s", "bounds": bounds}
        cluster.apply(profile(resources={"requests": {"vram": vram, "compute": 80}}, autoScalingConfig=config))

    def status():
        gpu(cluster, "top node")
        return cluster.api.get(namespaced(OWN_API, "default", "workloadprofiles", "small")).get("status", {})

    def next_pod(name):
        cluster.apply(pod(annotations=ours(profile="small"), name=name))
        path = namespaced("/api/v1", "default", "pods", name)
        eventually(lambda: cluster.api.get(path)["status"]["phase"] == "Running")
        return grants(cluster, cluster.api.get(path))

    make(min={"compute": 15})
    assert "too little history of vram and compute" in eventually(status, every=0.5)["message"]
    with using(cluster, pod(annotations=ours(profile="small")), 4000, 5) as first:
        recommended = eventually(lambda: status().get("recommended"), every=0.5)
        assert grants(cluster, first) == [(40960, 80)]
    assert recommended == {end: {"vram": "4608Mi", "compute": "15"} for end in ("requests", "limits")}
    assert (advice(cluster, "job")["pods"], advice(cluster, "job")["gone"]) == (1, False)
    cluster.clear()
    assert " gone\n" in gpu(cluster, "rightsize pod/job --min-history 2s").stdout
    assert advice(cluster, "job")["gone"] is True
    assert next_pod("second") == [(4608, 15)]
    make(max={"vram": "4Gi"})
    eventually(lambda: status()["recommended"]["limits"] == {"vram": "4Gi", "compute": "6"}, every=0.5)
    assert next_pod("third") == [(4096, 6)]
    cluster.clear()
    make("8Gi")
    assert next_pod("fourth") == [(8192, 80)]
    assert "recommended" not in eventually(lambda: "historyFrom" in status() and status(), every=0.5)
    cluster.apply(profile(resources={"requests": {"vram": "8Gi"}}))
    eventually(lambda: not status(), every=0.5)


def test_a_history_that_cannot_be_read_is_left_as_it_is(cluster):
    spoiled = {FORMAT: b64encode(b"spoiled").decode()}
    with without_the_controller(cluster):
        cluster.api.request("PATCH", STORE, {"binaryData": spoiled})
    eventually(lambda: "the history of use cannot be read" in Processes(cluster.paths).log("controller").read_text())
    with without_the_controller(cluster):
        assert cluster.api.get(STORE)["binaryData"] == spoiled
    cluster.api.request("PATCH", STORE, {"binaryData": None})
