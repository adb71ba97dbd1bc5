"""Which devices a CUDA program finds, and what NVML and other processes see of it."""

import ctypes
import os
import shutil
import signal
import threading
import time
import uuid
from pathlib import Path

import pynvml
import pytest
from cuda.bindings import driver as cu

from dra_driver.sandbox.driver_root import install_on_node
from dra_driver.sandbox.machine import Machine
from dra_driver.sandbox.models import parse_gpus
from tests.simulator.cuda_client import CONTEXT, GIB, MIB, clients, forked, ok, result, start, used
from tests.support import eventually
from tests.support.nvidia import NOBODY, smi


def uuids():
    ok(cu.cuInit(0))
    return [str(uuid.UUID(bytes=ok(cu.cuDeviceGetUuid(each)).bytes)) for each in range(ok(cu.cuDeviceGetCount()))]


def sees(expected):
    if expected:
        assert uuids() == [each[4:] for each in expected]
    else:
        assert result(cu.cuInit(0)) == "NO_DEVICE"
        assert result(cu.cuDeviceGetCount()) == "NOT_INITIALIZED"


def test_visible_devices_are_chosen_by_index_or_uuid(install, workspace):
    a, b, c = (gpu["uuid"] for gpu in install("l4,t4,h100").report())
    with clients(workspace) as run:
        run(sees, [a, b, c])
        for chosen, expected in {"2,0": [c, a], f"{b},{a[:12]}": [b, a], "1,7,0": [b], "": [], "GPU-": []}.items():
            run(sees, expected, CUDA_VISIBLE_DEVICES=chosen)


def fills_a_partition(gpu_uuid, name, mib):
    start()
    assert ok(cu.cuDeviceGetName(64, 0)).rstrip(b"\0 ").decode() == name
    assert ok(cu.cuDeviceTotalMem(0)) == mib * MIB
    old_form = ctypes.create_string_buffer(16)
    assert ctypes.CDLL("libcuda.so.1").cuDeviceGetUuid(old_form, 0) == 0
    assert f"GPU-{uuid.UUID(bytes=old_form.raw)}" == gpu_uuid
    ok(cu.cuMemAlloc(mib * MIB - CONTEXT))
    assert result(cu.cuMemAlloc(1)) == "OUT_OF_MEMORY"


def fills_both_partitions(gpu_uuid, large, small):
    def fill(partition, profile, mib):
        os.environ["CUDA_VISIBLE_DEVICES"] = partition
        assert uuids() == [partition[4:]]
        fills_a_partition(gpu_uuid, f"NVIDIA A100-SXM4-40GB MIG {profile}", mib)

    with forked(lambda: fill(large, "3g.20gb", 19968)):
        fill(small, "1g.5gb", 4864)
        pynvml.nvmlInit()
        handles = map(pynvml.nvmlDeviceGetHandleByUUID, (large, small, gpu_uuid))
        found = (pynvml.nvmlDeviceGetMemoryInfo(each, pynvml.nvmlMemory_v2) for each in handles)
        assert [each.used // MIB for each in found] == [19968, 4864, 19968 + 4864]


def test_in_mig_mode_the_device_is_a_compute_instance(install, workspace):
    machine = install("a100-40+mig")
    with clients(workspace) as run:
        run(sees, [])
        smi(workspace, "mig -i 0 -cgi 3g.20gb:0,19:6 -C")
        (gpu,) = machine.report()
        run(fills_both_partitions, gpu["uuid"], *(each["uuid"] for each in gpu["partitions"]))


def forks():
    def is_refused():
        assert {result(call) for call in (cu.cuInit(0), cu.cuMemAlloc(1), cu.cuCtxGetCurrent())} == {"NOT_INITIALIZED"}

    assert ok(cu.cuDriverGetVersion()) == 13000
    assert result(cu.cuMemAlloc(1)) == "NOT_INITIALIZED"
    assert ok(cu.cuGetErrorName(cu.CUresult.CUDA_ERROR_NOT_READY)) == b"CUDA_ERROR_NOT_READY"
    with forked(start):
        start()
    with forked(is_refused):
        ok(cu.cuMemAlloc(1))


def shares_memory_with_the_living(root):
    machine = Machine(Path(root))
    pynvml.nvmlInit()
    gpu = pynvml.nvmlDeviceGetHandleByIndex(1)

    def neighbour():
        start(1)
        ok(cu.cuMemAlloc(20 * GIB))

    with forked(neighbour):
        start(1)
        assert used() == 20 * GIB + CONTEXT
        assert [machine.memory_used(0), machine.memory_used(1)] == [0, 20 * GIB + 2 * CONTEXT]
        memory = pynvml.nvmlDeviceGetMemoryInfo(gpu, pynvml.nvmlMemory_v2)
        assert memory.used == memory.total - memory.reserved - memory.free == machine.memory_used(1)
        assert result(cu.cuMemAlloc(20 * GIB)) == "OUT_OF_MEMORY"
    assert machine.memory_used(1) == pynvml.nvmlDeviceGetMemoryInfo(gpu).used - memory.reserved == CONTEXT
    ok(cu.cuMemAlloc(20 * GIB))


def is_outlived_by_a_child(root):
    reader, writer = os.pipe()
    ready, started = os.pipe()

    def parent():
        start()
        if not os.fork():
            os.close(writer)
            os.write(started, b".")
            os.read(reader, 1)
            os._exit(0)
        os.read(ready, 1)

    with forked(parent):
        assert Machine(Path(root)).memory_used(0) == CONTEXT
    assert Machine(Path(root)).memory_used(0) == CONTEXT  # the child has the parent's descriptors
    os.close(writer)
    eventually(lambda: Machine(Path(root)).memory_used(0) == 0)


def survives_neighbours_killed_in_mid_call():
    library = ctypes.CDLL("libcuda.so.1")

    def churn(context):
        ok(cu.cuCtxSetCurrent(context))
        while True:
            library.cuMemGetInfo_v2(None, None)

    for _ in range(20):
        with forked(lambda: threading.Thread(target=churn, args=[start()]).start()):
            time.sleep(0.001)
    signal.alarm(10)
    start()
    assert used() == 0


def test_processes_come_and_go(install, workspace):
    install("l4:2")
    with clients(workspace) as run:
        run(forks)
        run(shares_memory_with_the_living, str(workspace))
        run(is_outlived_by_a_child, str(workspace))
        run(survives_neighbours_killed_in_mid_call)


def is_contained(root, expected):
    ok(cu.cuDriverGetVersion())  # the bindings load all that they need
    os.makedirs(root + root)  # so that the library's path holds inside too
    os.symlink("/usr", f"{root}{root}/usr")
    os.chroot(root)
    os.setuid(NOBODY)
    sees([expected])
    start()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to make device nodes")
def test_a_container_finds_the_state_among_its_mounts_and_sees_only_its_gpu(workspace):
    node, container = workspace / "node", workspace / "container"
    install_on_node(node, parse_gpus("l4:2"), seed="node")
    for name in ("lib/firmware", "run"):
        shutil.copytree(node / name, container / name, copy_function=os.link)
    shutil.copytree(node / "usr/lib64", container / "usr/lib64", symlinks=True)
    (container / "dev").mkdir()
    (container / "dev/nvidia1").touch()
    with clients(container) as run:
        run(is_contained, str(container), Machine(node).report()[1]["uuid"])
    assert Machine(node).cuda_path.stat().st_size > 0
