"""The driver's own CUDA client, on the simulated libcuda."""

import json
import subprocess
import sys

import pytest

from dra_driver.gpu import cuda_client
from dra_driver.sandbox.driver_root import install_driver
from dra_driver.sandbox.models import parse_gpus

MIB = 1 << 20


@pytest.fixture
def machine(workspace):
    return install_driver(workspace, parse_gpus("l4"), seed="node")


def start(machine, *options):
    environment = {"LD_LIBRARY_PATH": str(machine.path.parent / "usr/lib64")}
    command = [sys.executable, "-I", "-S", cuda_client.__file__, *options]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def run(machine, *options):
    process = start(machine, *options)
    return json.loads(process.communicate()[0]), process.returncode


def test_checks_its_kernel_and_tells_what_the_context_took(machine):
    machine.set_context_size(0, 500)
    report, status = run(machine)
    assert (status, report["ok"], report["error"], report["uuid"]) == (0, True, None, machine.report()[0]["uuid"])
    assert report["total_bytes"] - report["free_bytes"] == 500 * MIB


def test_fails_on_a_wrong_result(machine):
    machine.miscompute(0)
    report, status = run(machine)
    assert (status, report["ok"]) == (1, False)
    assert "wrong result" in report["error"]


def test_names_the_call_that_failed(machine):
    machine.unload()
    assert run(machine)[0]["error"] == "cuInit failed: CUDA_ERROR_NO_DEVICE"


def test_fills_until_it_is_refused_or_has_enough(machine):
    report, _ = run(machine, "--fill=1000000")
    assert (report["filled_bytes"], report["refused"]) == (report["free_bytes"] // (2 * MIB) * 2 * MIB, True)
    report, _ = run(machine, "--fill=1100")
    assert (report["filled_bytes"], report["refused"]) == (1100 * MIB, False)


def test_holds_its_memory_until_its_input_ends(machine):
    with start(machine, "--fill=100", "--hold") as process:
        report = json.loads(process.stdout.readline())
        assert machine.memory_used(0) == report["total_bytes"] - report["free_bytes"] + 100 * MIB
    assert machine.memory_used(0) == 0
