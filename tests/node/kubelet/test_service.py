"""The gRPC contract with kubelet."""

import json
import os
import pty
import subprocess
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from dra_driver.kube.api import RESOURCE_API, namespaced
from dra_driver.node.protocol import dra_pb2
from dra_driver.sandbox.kubelet.daemons import plugin_command
from tests.support import eventually
from tests.support.manifests import gpu_config, opaque, time_slicing
from tests.support.spelling import HERE, spelt


def field(number, payload):
    """A length-delimited field in protobuf's wire format, written without the project's .proto files."""
    payload = payload.encode() if isinstance(payload, str) else payload
    size = bytes([len(payload)]) if len(payload) < 128 else bytes([len(payload) % 128 + 128, len(payload) // 128])
    return bytes([number << 3 | 2]) + size + payload


def call(socket, method, request, authority="localhost"):
    with grpc.insecure_channel(f"unix:{socket}", [("grpc.default_authority", authority)]) as channel:
        return channel.unary_unary(method)(request, timeout=30)


def test_the_bytes_on_the_wire_are_kubelets(make_node):
    node = make_node("l4:1")
    endpoint, registration = node.paths.state / "dra.sock", node.paths.registry / "gpu.nvidia.com-reg.sock"
    # On this connection kubelet gives the socket's path, percent-encoded, as the authority.
    info = call(registration, "/pluginregistration.Registration/GetInfo", b"", str(registration).replace("/", "%2F"))
    versions = b"".join(field(4, it) for it in ("v1.DRAPlugin", "v1alpha1.DRAResourceHealth", "v1.DRAResourceHealth"))
    assert info == field(1, "DRAPlugin") + field(2, node.driver) + field(3, str(endpoint)) + versions

    claim = node.allocate(("gpu/first", "gpu-0"))
    request = field(1, field(1, claim.namespace) + field(2, claim.uid) + field(3, claim.name))
    cdi_id = f"k8s.gpu.nvidia.com/claim={claim.uid}-gpu-0"
    device = field(1, "gpu") + field(2, f"{node.name}/gpu.nvidia.com") + field(3, "gpu-0") + field(4, cdi_id)
    service = "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"
    for method, answer in [("NodePrepareResources", field(1, device)), ("NodeUnprepareResources", b"")]:
        assert call(endpoint, f"{service}/{method}", request) == field(1, field(1, claim.uid) + field(2, answer))


def test_calls_can_be_repeated_and_overlap(make_node):
    node = make_node("h100+mig:1")
    claim = node.allocate("gpu-0-mig-3g40gb-9-4")
    node.machine.inject("nvmlDeviceCreateGpuInstanceWithPlacement", delay_ms=200)
    with ThreadPoolExecutor() as threads:
        first, *others = threads.map(node.prepare, [claim] * 4)
    node.restart()
    assert [*others, node.prepare(claim)] == [first] * 4
    assert node.partitions() == [("3g.40gb", 4)]
    node.unprepare(claim, claim, dra_pb2.Claim(uid="never-prepared"), dra_pb2.Claim(uid="../../escape"))
    assert (node.partitions(), node.leftovers()) == ([], {})


def test_one_bad_claim_fails_no_other(make_node):
    node = make_node("l4:4")
    good, recreated = node.allocate("gpu-0"), node.allocate("gpu-2")
    recreated.uid = "another"
    bad = {
        'did you mean "MPS"?': node.allocate("gpu-1", config=[gpu_config({"strategy": "mps"})]),
        "VFIO passthrough is not supported": node.allocate("gpu-3", config=[gpu_config(kind="VfioDeviceConfig")]),
        "is not on node": node.allocate("gpu-9"),
        'has no device "gpu-1-mig-1g10gb-19-0"': node.allocate("gpu-1-mig-1g10gb-19-0"),
        "its UID differs": recreated,
        "no longer exists": dra_pb2.Claim(namespace="default", name="gone", uid="gone"),
    }
    answers = node.kubelet.prepare(node.driver, [*bad.values(), good])
    for message, claim in bad.items():
        assert message in answers[claim.uid].error
    assert [device.device_name for device in answers[good.uid].devices] == ["gpu-0"]
    node.unprepare(good)
    assert not node.leftovers()


def test_a_claim_allocated_from_nvidias_pool_for_this_node_is_prepared(make_node):
    node = make_node("l4:2")
    assert "is not on node" in node.refuse(node.allocate("gpu-0", pool="another-node"))
    claim = node.allocate("gpu-0", pool=node.name)
    assert node.try_prepare(claim).devices[0].pool_name == node.name
    # The scheduler does not count it against this driver's pool, and would hand the GPU out again.
    eventually(lambda: list(node.offered()) == ["gpu-1"])
    node.unprepare(claim)
    eventually(lambda: list(node.offered()) == ["gpu-0", "gpu-1"])


def test_refuses_a_device_that_a_prepared_claim_holds(make_node):
    node = make_node("h100:2", modes=["Whole", "MIG"])
    whole, partition = node.allocate("gpu-0"), node.allocate("gpu-1-mig-2g20gb-14-0")
    node.prepare(whole)
    node.prepare(partition)
    for holder, devices in [
        (whole, ["gpu-0", "gpu-0-mig-1g10gb-19-0"]),
        (partition, ["gpu-1", "gpu-1-mig-1g10gb-19-1"]),
    ]:
        for device in devices:
            assert f"in use by claim default/{holder.name}" in node.refuse(node.allocate(device))
    assert "overlap" in node.refuse(node.allocate("gpu-1-mig-3g40gb-9-4", "gpu-1-mig-1g10gb-19-6"))
    node.unprepare(whole)
    assert "/dev/nvidia0" in node.prepare(node.allocate("gpu-0"))["deviceNodes"]


def test_a_claim_whose_parameters_have_spaces_gets_its_status_and_loses_it_at_its_end(make_node):
    node = make_node("l4:1")
    with spelt(json.dumps(time_slicing("Long"), indent=2).encode()):
        claim = node.allocate("gpu-0", config=[opaque(HERE)])

    def devices():
        return node.api.get(namespaced(RESOURCE_API, "default", "resourceclaims", claim.name))["status"].get("devices")

    node.prepare(claim)
    (entry,) = eventually(devices)
    assert (entry["device"], entry["data"]["timeSlice"], entry["conditions"][0]["type"]) == ("gpu-0", "Long", "Ready")
    node.unprepare(claim)
    eventually(lambda: not devices())


FAILING_ONCE = """
from dra_driver.cli.main import app
from dra_driver.node.publish.reconciler import NodeReconciler

method = NodeReconciler._announce_shutdown

def fail(_):
    NodeReconciler._announce_shutdown = method
    raise RuntimeError("planted")

NodeReconciler._announce_shutdown = fail
app()
"""


def test_the_node_offers_its_gpus_after_an_exception_in_the_thread_that_publishes_them(make_node):
    node = make_node("l4:1", start=False)
    launch = node.launcher
    node.launcher = lambda command, log: launch([command[0], "-c", FAILING_ONCE, *command[3:]], log)
    node.start()
    assert list(node.offered()) == ["gpu-0"]
    assert "RuntimeError: planted" in node.log


def test_admin_access_neither_configures_nor_tears_down(make_node):
    node = make_node("l4:1,h100+mig:1")
    owned = node.prepare(node.allocate("gpu-0", "gpu-1-mig-1g10gb-19-6", config=[time_slicing("Short")]))
    before = node.hardware(), node.leftovers()
    devices = ("gpu-0", "gpu-1-mig-1g10gb-19-6", "gpu-1-mig-4g40gb-5-0")
    admin = node.allocate(*devices, config=[time_slicing("Long")], admin=True)
    assert set(node.prepare(admin)["deviceNodes"]) == {*owned["deviceNodes"], "/dev/nvidia-caps/nvidia-cap2"}
    assert node.hardware() == before[0]
    node.unprepare(admin)
    assert (node.hardware(), node.leftovers()) == before


def test_a_claims_config_beats_its_classs(make_node):
    node = make_node("l4:2")
    from_class = opaque(time_slicing("Short")) | {"source": "FromClass"}
    node.prepare(
        node.allocate(("a/big", "gpu-0"), ("b", "gpu-1"), config=[from_class, opaque(time_slicing("Long"), "a")])
    )
    assert [gpu["timeSlice"] for gpu in node.hardware()] == ["Long", "Short"]


def test_devices_go_by_minor_number_and_not_by_index(make_node):
    node = make_node("l4:1,t4:1", start=False)
    with node.machine.locked() as machine:
        machine.gpus[0].minor, machine.gpus[1].minor = 1, 0
    node.start()
    assert node.offered()["gpu-1"]["attributes"]["index"] == {"int": 0}
    assert "/dev/nvidia1" in node.prepare(node.allocate("gpu-1", config=[time_slicing("Long")]))["deviceNodes"]
    assert [gpu["timeSlice"] for gpu in node.hardware()] == ["Long", "Default"]


def test_the_driver_can_have_another_name(make_node):
    node = make_node("l4:1", start=False)
    node.driver = "gpu.example.com"
    node.start(f"--driver-name={node.driver}")
    claim = node.allocate("gpu-0", config=[time_slicing("Long")])
    assert node.try_prepare(claim).devices[0].cdi_device_ids == [f"k8s.gpu.example.com/claim={claim.uid}-gpu-0"]
    assert node.hardware()[0]["timeSlice"] == "Long"
    assert eventually(lambda: node.sandbox.slices(node.name))[0]["spec"]["driver"] == node.driver


def test_a_successor_can_start_before_the_plugin_stops(make_node):
    node = make_node("h100+mig:1", start=False)
    node.start("--instance=old")
    old, claim = node.plugin, node.allocate("gpu-0-mig-1g10gb-19-6")
    node.prepare(claim)
    node.start("--instance=new")
    eventually(lambda: len(list(node.paths.registry.iterdir())) == 2)
    old.terminate()
    assert old.wait() == 0
    assert len(list(node.paths.registry.iterdir())) == len(list(node.paths.state.glob("dra*.sock"))) == 1
    assert node.partitions() == [("1g.10gb", 6)]
    eventually(lambda: node.kubelet.discover() or len(node.events("registered with kubelet")) >= 3)
    node.unprepare(claim)
    assert node.partitions() == []


def test_logs_are_json_unless_on_a_terminal(make_node):
    node = make_node("l4:1")
    node.refuse(node.allocate("gpu-0", config=[gpu_config({"x\nforged": 1})]))
    (entry,) = node.events("cannot prepare claim")
    assert (entry["level"], entry["claim"].partition("/")[0]) == ("warning", "default")
    node.kill()

    terminal, device = pty.openpty()
    command = plugin_command(node.paths, node.sandbox.paths.plugin_kubeconfig)
    with subprocess.Popen(command, stderr=device) as plugin, open(terminal) as screen:
        os.close(device)
        line = screen.readline()
        plugin.kill()
    assert "found GPUs" in line
    with pytest.raises(json.JSONDecodeError):
        json.loads(line)
