"""Never two drivers on one GPU, and no crash while NVIDIA's driver is not there."""

import os
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import ExitStack

import pytest

from dra_driver.kube.api import NODES, SLICES
from dra_driver.node.protocol import dra_pb2, pod_resources_pb2
from dra_driver.sandbox.control_plane import free_port
from dra_driver.system.serving import rpc
from tests.support import eventually
from tests.support.driver_roots import install_hook
from tests.support.manifests import time_slicing
from tests.support.node import listening

QUICKLY = "--poll-seconds=0.2"
PARTITION = "gpu-0-mig-1g10gb-19-6"


def reasons(node):
    return " ".join(reason for entry in node.events("standing by")[-1:] for reason in entry["reasons"])


def pools(node):
    return {each["spec"]["pool"]["name"] for each in node.sandbox.slices(node.name)}


def publish_as_nvidia(node):
    pool = {"name": node.name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": node.driver, "nodeName": node.name, "pool": pool, "devices": [{"name": "gpu-0"}]}
    node.api.request("POST", SLICES, {"metadata": {"name": f"{node.name}-theirs"}, "spec": spec})


def write_nvidias_spec(node, uid):
    node.paths.cdi.mkdir(parents=True, exist_ok=True)
    (node.paths.cdi / f"k8s.gpu.nvidia.com-claim_{uid}.yaml").write_text("{}")


def advertise(node, resources):
    status = {"capacity": resources, "allocatable": resources}
    node.api.request("PATCH", f"{NODES}/{node.name}/status", {"status": status})


def probe(port, path):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}{path}") as ok:
            return ok.status, ok.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


@pytest.mark.parametrize(
    "name", ["gpu.nvidia.com-reg.sock", "gpu.nvidia.com-0f8fad5b-d9cb-469f-a165-70867728950e-reg.sock"]
)
def test_leaves_the_node_and_its_slices_to_nvidias_plugin_until_that_is_gone(make_node, name):
    node = make_node("h100:1", start=False)
    publish_as_nvidia(node)
    with listening(node.paths.registry / name):
        node.launch(QUICKLY, f"--probe-port={(port := free_port())}")
        eventually(
            lambda: "NVIDIA's DRA plugin serves this node" in node.sandbox.kubectl("describe", "node", node.name).stdout
        )
        assert pools(node) == {node.name}
        assert [path.name for path in node.paths.registry.iterdir()] == [name]
        assert (node.events("found GPUs"), probe(port, "/readyz")[0]) == ([], 200)
    eventually(lambda: pools(node) == {f"{node.name}/{node.driver}"})
    assert "waiting to see that it stays away" in reasons(node)


def test_gives_way_to_nvidias_plugin_when_that_comes_later_and_takes_its_socket(make_node):
    node = make_node("l4:1")
    node.offered()
    theirs = [node.paths.registry / "gpu.nvidia.com-reg.sock", node.paths.state / "dra.sock"]
    with listening(theirs[0]), listening(theirs[1]):
        files = [path.stat().st_ino for path in theirs]
        eventually(lambda: not pools(node))
        node.plugin.terminate()
        assert node.plugin.wait() == 0
        assert [path.stat().st_ino for path in theirs] == files


@pytest.mark.parametrize("sign", ["socket", "resource", "nvidia under another name"])
def test_changes_nothing_beside_another_driver_and_catches_up_afterwards(make_node, sign):
    node = make_node("h100:2", modes=["Whole", "MIG"], start=False)
    if sign == "nvidia under another name":
        node.driver = "gpu.example.com"
    node.start(QUICKLY, f"--driver-name={node.driver}")
    found, ours, offered = node.hardware(), node.allocate(PARTITION), node.offered()
    node.prepare(ours)
    with ExitStack() as other_driver:
        if sign == "socket":
            other_driver.enter_context(listening(node.paths.plugins.parent / "device-plugins/nvidia-gpu.sock"))
        elif sign == "resource":
            advertise(node, {"nvidia.com/mig-1g.10gb": "7"})
            other_driver.callback(advertise, node, {"nvidia.com/mig-1g.10gb": "0"})
        else:
            other_driver.enter_context(listening(node.paths.registry / "gpu.nvidia.com-reg.sock"))
        eventually(lambda: not pools(node))
        assert "serves this node" in node.refuse(node.allocate("gpu-1", config=[time_slicing("Long")]))
        node.unprepare(ours)
        assert node.partitions() == [("1g.10gb", 6)]
    assert node.offered() == offered
    eventually(lambda: (node.hardware(), node.leftovers()) == (found, {}))


def test_after_a_reboot_another_driver_that_was_there_gets_time_to_return(make_node):
    node = make_node("l4:1", start=False)
    with listening(node.paths.plugins.parent / "device-plugins/nvidia-gpu.sock"):
        node.start()
        node.kill()
    node.start()
    assert "waiting to see that it stays away" in node.refuse(node.allocate("gpu-0"))
    node.kill()
    node.start("--poll-seconds=0.1")
    assert list(node.offered()) == ["gpu-0"]
    node.restart()
    node.prepare(node.allocate("gpu-0"))


def test_an_mps_daemon_that_nvidias_plugin_left_still_has_the_gpu(make_node, tools):
    node = make_node("l4:1", tools=tools, start=False)
    pipe = node.paths.state / "mps/0f8fad5b-d9cb-469f-a165-70867728950e-1a2b3/pipe"
    pipe.mkdir(parents=True)
    pipe.chmod(0o777)
    program = node.paths.driver_root / "usr/bin/nvidia-cuda-mps-control"
    place = {"CUDA_MPS_PIPE_DIRECTORY": "/proc/self/cwd", "CUDA_MPS_LOG_DIRECTORY": "/proc/self/cwd"}
    with subprocess.Popen([program, "-f"], cwd=pipe, env=place) as daemon:
        try:
            eventually((pipe / "control").exists)
            node.start(QUICKLY)
            assert f"mps-control-daemon-{pipe.parent.name}" in node.try_prepare(node.allocate("gpu-0")).error
            assert daemon.poll() is None
        finally:
            daemon.kill()
    assert list(node.offered()) == ["gpu-0"]


def test_other_plugins_and_dead_ones_cause_no_standby(make_node):
    node = make_node("l4:1", start=False)
    advertise(node, {"nvidia.com/hostdev": "8", "nvidia.com/gpu": "0"})
    kubelet = node.paths.plugins.parent
    for dead in ("device-plugins/nvidia-gpu.sock", "plugins_registry/gpu.nvidia.com-0123abcd-reg.sock"):
        with listening(kubelet / dead):
            pass
    with (
        listening(node.paths.registry / "compute-domain.nvidia.com-reg.sock"),
        listening(kubelet / "device-plugins/rdma.sock"),
    ):
        node.launch()
        assert list(node.offered()) == ["gpu-0"]
    assert not node.events("standing by")
    assert not (node.paths.registry / "gpu.nvidia.com-0123abcd-reg.sock").exists()


def test_lets_the_pods_that_nvidias_plugin_prepared_end_and_then_takes_over(make_node):
    node = make_node("l4:1", start=False)
    publish_as_nvidia(node)
    write_nvidias_spec(node, "theirs")
    node.start(QUICKLY)
    eventually(lambda: not pools(node))
    assert "still in use (theirs)" in node.refuse(node.allocate("gpu-0"))
    node.unprepare(dra_pb2.Claim(uid="theirs"))
    assert list(node.offered()) == ["gpu-0"]
    assert not node.leftovers()


def test_a_spec_that_nvidias_plugin_leaked_holds_nothing_up(make_node):
    node = make_node("l4:1", start=False)
    claim = node.allocate("gpu-0", pool=node.name)
    write_nvidias_spec(node, claim.uid)
    service = pod_resources_pb2.DESCRIPTOR.services_by_name["PodResourcesLister"]
    no_pods = {"List": lambda *_: pod_resources_pb2.ListPodResourcesResponse()}
    with rpc.serve([node.paths.plugins.parent / "pod-resources/kubelet.sock"], [rpc.service_of(service, no_pods)], 1):
        node.start()
        node.prepare(claim)
    assert [path.suffix for path in node.paths.cdi.iterdir()] == [".json"]


def test_does_not_guess_while_kubelet_has_never_answered(make_node):
    node = make_node("l4:1", start=False)
    with listening(node.paths.plugins.parent / "pod-resources/kubelet.sock"):
        pass
    node.start()
    assert "kubelet does not say which pods hold GPUs" in node.refuse(node.allocate("gpu-0"))


def test_waits_alive_and_unready_for_the_driver_and_then_for_its_kernel_module(make_node):
    node, port = make_node("l4:1", start=False), free_port()
    libraries, state = node.paths.driver_root / "usr/lib64", node.machine.path
    for path in (libraries, state):
        path.rename(path.with_name("away"))
    node.start(QUICKLY, f"--probe-port={port}")
    claim = node.allocate("gpu-0")
    for path, missing in [(libraries, "libnvidia-ml.so.1 is not under the driver root"), (state, "Driver Not Loaded")]:
        eventually(lambda missing=missing: missing in probe(port, "/readyz")[1])
        assert (probe(port, "/readyz")[0], probe(port, "/livez")[0], pools(node)) == (503, 200, set())
        assert missing in node.try_prepare(claim).error
        node.unprepare(claim)
        path.with_name("away").rename(path)
    eventually(lambda: probe(port, "/readyz") == (200, "ok\n"))
    assert list(node.offered()) == ["gpu-0"]
    assert "/dev/nvidia0" in node.prepare(claim)["deviceNodes"]
    assert len(node.events("standing by")) == 2
    node.plugin.terminate()
    assert node.plugin.wait() == 0


def test_a_successor_that_cannot_work_does_not_get_in_the_way(make_node, workspace):
    node = make_node("l4:1", start=False)
    node.start("--instance=old")
    slices = eventually(lambda: node.sandbox.slices(node.name))
    node.launch(QUICKLY, "--instance=new", f"--driver-root={workspace}/nowhere")
    eventually(lambda: node.events("standing by"))
    node.prepare(node.allocate("gpu-0"))
    assert (len(list(node.paths.registry.iterdir())), node.sandbox.slices(node.name)) == (1, slices)


def test_a_fresh_node_offers_nothing_until_nvidia_uvm_is_loaded_and_then_needs_no_device_nodes(make_node, workspace):
    node = make_node("h100+mig:1", start=False)
    root = node.paths.driver_root
    nodes, devices = (root / "dev").rename(workspace / "dev"), (root / "proc/devices").read_text()
    (root / "proc/devices").write_text("195 nvidia\n511 nvidia-caps\n")
    node.start(f"--host-root={workspace}/host")
    claim = node.allocate(PARTITION)
    assert "nvidia-uvm is not loaded" in node.refuse(claim)
    assert "nvidia-modprobe -u" in eventually(lambda: node.reported("GPUDriverStandingBy"))[0]
    assert not node.sandbox.slices(node.name)

    (root / "proc/devices").write_text(devices)
    assert PARTITION in node.offered()
    by_number = node.prepare(claim)["deviceNodes"]
    assert {path: (each["major"], each["minor"]) for path, each in by_number.items() if "caps" not in path} == {
        "/dev/nvidia0": (195, 0),
        "/dev/nvidiactl": (195, 255),
        "/dev/nvidia-uvm": (509, 0),
        "/dev/nvidia-uvm-tools": (509, 1),
    }
    nodes.rename(root / "dev")
    assert set(node.prepare(claim)["deviceNodes"]) - set(by_number) == {
        "/dev/nvidia-modeset",
        "/dev/dri/card0",
        "/dev/dri/renderD128",
    }


def test_a_driver_root_that_is_emptied_and_refilled_is_used_without_a_restart(make_node, workspace):
    node = make_node("l4:2")
    root, config = node.paths.driver_root, [time_slicing("Long")]
    old = node.prepare(node.allocate("gpu-0"))["mounts"]
    kept = shutil.copytree(root / "usr", workspace / "usr", symlinks=True)
    shutil.rmtree(root / "usr")
    claim = node.allocate("gpu-1", config=config)
    assert "is not under the driver root" in node.refuse(claim)

    for link in [path for path in (kept / "lib64").iterdir() if path.is_symlink()]:
        newer = link.resolve().rename(link.with_name(f"{link.name.partition('.so')[0]}.so.590.1.02"))
        link.unlink()
        link.symlink_to(newer.name)
    install_hook(kept / "bin/nvidia-cdi-hook", "1.18.0")
    kept.rename(root / "usr")
    new = node.prepare(claim)
    libraries = {os.path.basename(each["hostPath"]) for each in new["mounts"].values() if ".so." in each["hostPath"]}
    assert {name.partition(".so.")[2] for name in libraries} == {"590.1.02"}
    assert (len(new["mounts"]), len(new["hooks"]), node.hardware()[1]["timeSlice"]) == (len(old), 1, "Long")


def test_an_error_while_it_looks_for_other_drivers_leaves_it_serving(make_node):
    node = make_node("l4:1", start=False)
    node.start(QUICKLY)
    (node.paths.state / "rival-seen").mkdir()
    eventually(lambda: len(node.events("cannot read the node's files")) > 1)
    assert node.prepare(node.allocate("gpu-0"))
