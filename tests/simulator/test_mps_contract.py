"""NVIDIA's MPS control daemon and the stand-in answer alike."""

import subprocess
from functools import partial

import pytest

from tests.support import eventually
from tests.support.nvidia import mps_control

THREADS, LIMIT = "default_active_thread_percentage", "default_device_pinned_mem_limit"


@pytest.fixture
def control(install, workspace, tools):
    install("h100", tools)
    pipe = workspace / "pipe"
    pipe.mkdir()
    command = [workspace / "usr/bin/nvidia-cuda-mps-control", "-f"]
    environment = {"CUDA_MPS_PIPE_DIRECTORY": str(pipe)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL) as daemon:
        try:
            eventually(lambda: (pipe / "control").exists() and not mps_control(workspace, pipe).returncode)
            yield partial(mps_control, workspace, pipe)
        finally:
            daemon.kill()


def test_a_bad_thread_percentage_is_rejected_in_silence(control):
    assert control(f"get_{THREADS}").stdout == "100.0\n"
    for value in ("25", "0", "101", "-5", "abc"):
        result = control(f"set_{THREADS} {value}")
        assert (result.returncode, result.stdout) == (0, "25.0\n")


def test_memory_limits_read_back_rounded(control):
    assert control(f"get_{LIMIT} 0").stdout == ""
    for value, shown in [("2G", "2G"), ("512MB", "512M"), ("1024", "1G"), ("1536M", "1G"), ("1.5G", "1M"), ("abc", "")]:
        assert control(f"set_{LIMIT} 0 {value}", f"get_{LIMIT} 0").stdout.strip() == shown


def test_a_limit_by_uuid_clears_that_of_device_0(control):
    control(f"set_{LIMIT} 0 2G", f"set_{LIMIT} 1 3G", f"set_{LIMIT} GPU-11111111-1111-1111-1111-111111111111 1G")
    assert [control(f"get_{LIMIT} {device}").stdout.strip() for device in (0, 1)] == ["", "3G"]


def test_only_the_privileged_socket_changes_anything(control, workspace):
    (workspace / "client").mkdir()
    (workspace / "client/control").hardlink_to(workspace / "pipe/control")
    assert "Insufficient privileges" in mps_control(workspace, workspace / "client", f"set_{THREADS} 9").stdout
    mps_control(workspace, workspace / "client", "quit")
    assert mps_control(workspace, workspace / "client", f"get_{THREADS}").stdout == "100.0\n"


def test_its_life(control, workspace):
    assert control("bogus", "get_server_list").stdout == 'Unknown command "bogus"\n'
    second = control(arguments=["-d"])
    assert (second.returncode, "already running" in second.stdout + second.stderr) == (1, True)
    assert control("quit").returncode == 0
    eventually(lambda: control("get_server_list").stderr == "Cannot find MPS control daemon process\n")
    assert (workspace / "pipe/control").exists()
