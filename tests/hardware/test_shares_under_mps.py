"""What the scheduler booked is what real CUDA clients get. It starts MPS daemons."""

import json
import os
import select
import subprocess
import sys
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import pytest

from dra_driver.gpu.mps.protocol import MpsPaths
from dra_driver.gpu.nvml.reader import Nvml
from dra_driver.model.hardware.driver_files import DriverFiles
from dra_driver.node.devices.gpus import Gpus
from dra_driver.node.devices.hardware import Hardware
from dra_driver.planning.prepare import steps
from dra_driver.planning.prepare.cdi import ContainerDevice, MpsMounts, cdi_spec
from tests.support import eventually
from tests.support.admission import admitted, idle_view, share
from tests.support.manifests import DRIVER, mps
from tests.support.nvidia import NOBODY

OUT_OF_MEMORY = 2
CONTEXT_MIB = 1024  # at most; it counts towards the limit
CLIENT = (Path(__file__).parent / "cuda_client.py").read_text()


class Tenants:
    def __init__(self, root, state, hardware, stack):
        self.root = root
        self.hardware = hardware
        self.stack = stack
        self.state = state
        self.paths = hardware.mps.paths

    def use(self, **pool):
        self.view = idle_view(self.state, **pool)

    def prepare(self, uid, booking, *config):
        """The variables of the claim's container, with the daemon's directory where it is outside one."""
        result = replace(booking, device=self.state.gpu.name)
        self.view = admitted(self.view, uid, [result], config)
        self.converge(uid)
        (use,) = self.view.record.claims[uid].uses
        if not use.daemon:
            return {}
        grant = ContainerDevice(result, self.state.gpu, (), MpsMounts("", "", use.client_limits))
        (device,) = cdi_spec(DRIVER, uid, [grant], [], DriverFiles("", "", (), (), (), None))["devices"]
        variables = dict(each.split("=", 1) for each in device["containerEdits"]["env"])
        return variables | {"CUDA_MPS_PIPE_DIRECTORY": str(self.paths.client_directory(use.daemon.id))}

    def unprepare(self, uid):
        self.view = replace(self.view, record=self.view.record.release(uid))
        self.converge(None)

    def converge(self, preparing):
        for step in steps.plan_steps([self.view], self.paths.daemon_ids(), preparing=preparing):
            assert isinstance(step.action, steps.StartDaemon | steps.StopDaemon), "it would change the GPU"
            self.hardware.perform(step)
        self.view = replace(self.view, record=steps.settle(self.view.record, [], mode_restored=True))

    def run(self, variables, user=None):
        """Starts a client that stays until the test ends."""
        library = self.root.local(self.root.library_directory()) / "libcuda.so.1"
        environment = {"CUDA_VISIBLE_DEVICES": self.state.gpu.uuid} | variables
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        client = subprocess.Popen([sys.executable, "-c", CLIENT, library], env=environment, user=user, cwd="/", **pipes)
        self.stack.enter_context(client)
        if not select.select([client.stdout], [], [], 60)[0]:
            client.kill()
            pytest.fail("the client still waits for the GPU")
        got = json.loads(client.stdout.readline())
        print(variables, got)
        return got


@pytest.fixture
def tenants(root, real, workspace):
    if root.local("simulator.state").exists():
        pytest.skip("the simulator has no MPS server")
    options = [f"--driver-root={root.path}", f"--plugins-dir={workspace}", "--no-private-shm"]
    paths = MpsPaths(workspace / DRIVER)
    with ExitStack() as stack:
        nvml = stack.enter_context(closing(Nvml(root)))
        gpus = Gpus(nvml, workspace, hang_seconds=60)
        made = Tenants(root, real, Hardware(gpus, paths.state_directory), stack)
        command = [sys.executable, "-m", "dra_driver", "mps-supervisor", *options]
        stack.callback(stack.enter_context(subprocess.Popen(command)).terminate)
        eventually(paths.socket.exists)
        yield made


def assert_held_to(got, mib, percent, everything):
    assert got["error"] == OUT_OF_MEMORY
    assert mib - CONTEXT_MIB <= got["mib"] <= mib
    assert got["multiprocessors"] == pytest.approx(everything["multiprocessors"] * percent / 100, abs=2)


def test_tenants_of_a_pools_daemon_each_get_what_they_booked(tenants):
    tenants.use(share={"strategy": "MPS"})
    everything = tenants.run({})
    first = tenants.prepare("a", share(memory="4Gi", compute=50))
    assert_held_to(tenants.run(first), 4096, 50, everything)
    second = tenants.prepare("b", share(memory="2560Mi", compute=25))
    assert_held_to(tenants.run(second), 2560, 25, everything)
    assert len(tenants.paths.daemon_ids()) == 1
    tenants.prepare("c", share(memory="1Gi"))
    tenants.unprepare("c")
    assert_held_to(tenants.run(first), 4096, 50, everything)


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
def test_tenants_with_different_user_ids_run_side_by_side(tenants):
    if int(tenants.state.gpu.driver_version.partition(".")[0]) < 570:
        pytest.skip("needs multi-user MPS")
    tenants.use(share={"strategy": "MPS"})
    everything = tenants.run({})
    for uid, user in (("a", NOBODY), ("b", NOBODY - 1), ("c", None)):
        assert_held_to(tenants.run(tenants.prepare(uid, share(memory="2Gi", compute=25)), user), 2048, 25, everything)


def test_claims_with_daemons_of_their_own_run_beside_a_time_sliced_one(tenants):
    tenants.use(share={"enforce": ["memory"]})
    everything = tenants.run(tenants.prepare("sliced", share(memory="10Gi")))
    assert everything["error"] == 0
    first = tenants.prepare("a", share(memory="2560Mi", compute=50), mps())
    assert_held_to(tenants.run(first), 2560, 50, everything)
    second = tenants.prepare("b", share(memory="4Gi", compute=25), mps(limit="6Gi", threads=80))
    raised = {"CUDA_MPS_PINNED_DEVICE_MEM_LIMIT": "0=7G", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE": "100"}
    assert_held_to(tenants.run(second | raised), 4096, 25, everything)
    assert len(tenants.paths.daemon_ids()) == 2
