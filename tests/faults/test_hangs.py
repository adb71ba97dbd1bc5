"""Calls into NVIDIA's driver that do not return."""

import pytest

from dra_driver.node.kubelet.services import DRA
from dra_driver.node.protocol import dra_pb2
from dra_driver.system.serving import rpc
from tests.support import eventually
from tests.support.manifests import time_slicing

SMALL = "gpu-0-mig-1g10gb-19-6"
UNRESPONSIVE = {"gpu.nvidia.com/unresponsive": None}


def prepare_within(node, seconds, *claims):
    """Raises if gRPC's deadline passes first, as kubelet's call would."""
    request = dra_pb2.NodePrepareResourcesRequest(claims=claims)
    answers = rpc.call(node.paths.state / "dra.sock", DRA, "NodePrepareResources", request, seconds).claims
    return [answers[claim.uid].error for claim in claims]


def test_a_gpu_that_hangs_holds_up_no_other_and_no_pod_from_ending(make_node):
    node = make_node("h100+mig:1,l4:1", start=False)
    node.start("--hang-seconds=2")
    running, waiting, elsewhere = (node.allocate(name) for name in (SMALL, "gpu-0-mig-4g40gb-5-0", "gpu-1"))
    node.prepare(running)
    with node.machine.hang(0):
        stuck, fine = prepare_within(node, 45, waiting, elsewhere)
        assert ("does not answer" in stuck, fine) == (True, "")
        eventually(lambda: node.taints().get(SMALL) == UNRESPONSIVE)
        assert "gpu-1" not in node.taints()
        sliced = node.allocate("gpu-1", config=[time_slicing("Long")])
        node.unprepare(running, elsewhere)
        node.prepare(sliced)
        node.unprepare(sliced)
    eventually(lambda: not (node.taints() or node.partitions() or node.leftovers()))
    node.prepare(waiting)


def test_kubelet_is_answered_before_its_deadline_though_all_of_nvml_hangs(make_node):
    node = make_node("l4:2", start=False)
    node.start("--hang-seconds=600")
    claims = [node.allocate(name) for name in ("gpu-0", "gpu-1")]
    with node.machine.hang():
        for _ in range(2):
            assert all("not done yet" in error for error in prepare_within(node, 5, *claims))
    node.unprepare(claims[0])
    node.prepare(claims[1])
    node.unprepare(claims[1])
    assert not node.leftovers()


def test_a_change_that_was_given_up_on_and_then_happens_is_undone(make_node):
    node = make_node("h100+mig:1", start=False)
    node.start("--hang-seconds=1")
    node.machine.inject("nvmlDeviceCreateGpuInstanceWithPlacement", delay_ms=3000)
    assert "does not answer" in node.try_prepare(node.allocate(SMALL)).error
    eventually(lambda: not node.leftovers())
    assert not node.partitions()


@pytest.mark.parametrize("gpu", [0, -1], ids=["one", "all"])
def test_a_hang_at_the_start_stops_nothing_else(make_node, gpu):
    node = make_node("l4:2", start=False)
    claim = node.allocate("gpu-1")
    with node.machine.hang(gpu):
        node.start("--hang-seconds=1")
        if gpu == 0:
            node.prepare(claim)
            assert list(node.offered()) == ["gpu-1"]
        else:
            assert "NVML does not answer" in node.try_prepare(claim).error
        node.unprepare(claim)
    eventually(lambda: list(node.offered()) == ["gpu-0", "gpu-1"])


def test_a_plugin_whose_call_hangs_still_stops_when_asked(make_node):
    node = make_node("l4:1", start=False)
    node.start("--hang-seconds=1")
    node.offered()
    with node.machine.hang(0):
        eventually(node.taints)
        node.plugin.terminate()
        eventually(lambda: node.plugin.poll() == 0)
