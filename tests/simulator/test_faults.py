"""A sick machine, as NVIDIA's own bindings see it."""

import ctypes
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from functools import partial

import pynvml as nvml
import pytest

from dra_driver.model.common.errors import DriverError
from dra_driver.sandbox.machine import BOOT_ID
from tests.support.nvidia import smi

XID, SINGLE, DOUBLE = 8, 1, 2
NOBODY = 0xFFFFFFFF
LIBRARY = "usr/lib64/libnvidia-ml.so.1"
LONG_MS = 60_000
gpu = nvml.nvmlDeviceGetHandleByIndex


@pytest.fixture
def start(install, workspace, monkeypatch):
    """Makes a machine, and points pynvml at it."""
    with ExitStack() as stack:

        def make(gpus):
            machine = install(gpus)
            monkeypatch.setattr(nvml, "nvmlLib", ctypes.CDLL(str(workspace / LIBRARY)))
            monkeypatch.setattr(nvml, "_nvmlGetFunctionPointer_cache", {})
            nvml.nvmlInit()
            stack.callback(nvml.nvmlShutdown)
            return machine

        yield make


def listen(*indices, types=XID | SINGLE | DOUBLE):
    events = nvml.nvmlEventSetCreate()
    for index in indices:
        nvml.nvmlDeviceRegisterEvents(gpu(index), types, events)
    return events


def take(events, timeout_ms=0):
    event = nvml.nvmlEventSetWait_v2(events, timeout_ms)
    return nvml.nvmlDeviceGetIndex(event.device), event.eventType, event.eventData


def drain(events):
    taken = []
    while True:
        try:
            taken.append(take(events))
        except nvml.NVMLError_Timeout:
            return taken


def action(index):
    (field,) = nvml.nvmlDeviceGetFieldValues(gpu(index), [nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])
    assert (field.nvmlReturn, field.valueType) == (nvml.NVML_SUCCESS, nvml.NVML_VALUE_TYPE_UNSIGNED_INT)
    return field.value.uiVal


def health(machine):
    return [each["health"] for each in machine.report()]


def test_each_set_gets_what_it_registered_for_beforehand(start):
    machine = start("l4:2")
    both, late = listen(0, 1), listen(0, types=SINGLE)
    machine.xid(0, 13)
    nvml.nvmlDeviceRegisterEvents(gpu(0), XID | SINGLE, late)
    machine.xid(1, 48)
    machine.ecc_error(0)
    machine.ecc_error(0, double=False)
    machine.xid(0, 31)
    assert drain(both) == [(0, XID, 13), (1, XID, 48), (0, DOUBLE, 0), (0, SINGLE, 0), (0, XID, 31)]
    assert drain(late) == [(0, SINGLE, 0), (0, XID, 31)]
    assert drain(listen(0, 1)) == []
    nvml.nvmlEventSetFree(both)
    with pytest.raises(nvml.NVMLError_InvalidArgument):
        take(both)


def test_an_event_wakes_a_waiter_in_another_process(start, workspace):
    machine = start("l4")
    program = f"""
import ctypes, pynvml as n
n.nvmlLib = ctypes.CDLL({str(workspace / LIBRARY)!r})
n.nvmlInit()
events = n.nvmlEventSetCreate()
n.nvmlDeviceRegisterEvents(n.nvmlDeviceGetHandleByIndex(0), {XID}, events)
print(flush=True)
print(n.nvmlEventSetWait_v2(events, {LONG_MS}).eventData)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True) as waiter:
        waiter.stdout.readline()
        machine.xid(0, 74)
        assert waiter.stdout.read() == "74\n"


def test_a_waiter_holds_up_no_other_thread(start):
    machine = start("l4")
    with ThreadPoolExecutor() as threads:
        waiter = threads.submit(take, listen(0), LONG_MS)
        assert not wait([waiter], timeout=0.1).done
        assert action(0) == 0
        machine.xid(0, 43)
        assert waiter.result() == (0, XID, 43)


def test_a_set_that_falls_far_behind_gets_the_latest(start):
    machine, events = start("l4"), listen(0)
    for number in range(300):
        machine.xid(0, number)
    assert [number for *_, number in drain(events)] == list(range(300 - 256, 300))


def test_an_xid_names_its_instance_if_it_has_one(start):
    machine, events = start("h100+mig"), listen(0)
    machine.xid(0, 94, instance=7)
    machine.xid(0, 13)
    told = [nvml.nvmlEventSetWait_v2(events, 0) for _ in range(2)]
    assert [(each.gpuInstanceId, each.computeInstanceId) for each in told] == [(7, 0), (NOBODY, NOBODY)]
    assert action(0) == 0


def test_faults_set_the_recovery_action(start):
    machine = start("l4:6")
    for index, number in enumerate((48, 79)):
        machine.xid(index, number)
    machine.xid(2, 13, action=nvml.NVML_GPU_RECOVERY_ACTION_DRAIN_P2P)
    machine.ecc_error(3)
    machine.ecc_error(4, double=False)
    machine.xid(5, 119, action="NONE")
    for index in range(6):
        machine.xid(index, 31)
    assert [action(index) for index in range(6)] == [1, 2, 3, 1, 0, 0]
    assert health(machine) == ["GPU_RESET", "NODE_REBOOT", "DRAIN_P2P", "GPU_RESET", "ok", "ok"]
    machine.recover(1)
    assert (action(0), action(1)) == (1, 0)
    with pytest.raises(DriverError, match="there is no GPU 6"):
        machine.xid(6, 48)


def test_what_a_driver_lacks_is_not_supported(start):
    machine, events = start("l4:2"), listen()
    with machine.locked() as state:
        state.gpus[1].has_events = state.gpus[1].has_recovery_action = 0
    fields = [nvml.NVML_FI_DEV_ECC_CURRENT, nvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]
    answers = [[each.nvmlReturn for each in nvml.nvmlDeviceGetFieldValues(gpu(index), fields)] for index in (0, 1)]
    assert answers == [[3, 0], [3, 3]]
    assert [nvml.nvmlDeviceGetSupportedEventTypes(gpu(index)) for index in (0, 1)] == [XID | SINGLE | DOUBLE, 0]
    for index, types in ((1, XID), (0, XID | nvml.nvmlEventTypeClock)):
        with pytest.raises(nvml.NVMLError_NotSupported):
            nvml.nvmlDeviceRegisterEvents(gpu(index), types, events)
        machine.xid(index, 48)
    assert drain(events) == []


def test_a_lost_gpu_fails_every_call_until_it_recovers(start, workspace):
    machine = start("h100+mig,l4")
    smi(workspace, "mig -i 0 -cgi 19 -C")
    before, handle, both, other = machine.report(), gpu(0), listen(0, 1), listen(1)
    partition = nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, 0)
    machine.xid(0, 79)
    machine.lose(0)
    assert (health(machine), nvml.nvmlDeviceGetCount()) == (["lost", "ok"], 2)
    assert nvml.nvmlEventSetWait_v2(both, 0).eventData == 79
    for call, *arguments in [
        (gpu, 0),
        (nvml.nvmlDeviceGetHandleByUUID, before[0]["uuid"]),
        (nvml.nvmlDeviceGetName, handle),
        (nvml.nvmlDeviceGetFanSpeed, handle),
        (nvml.nvmlDeviceGetUUID, partition),
        *[(nvml.nvmlEventSetWait_v2, both, LONG_MS)] * 2,
    ]:
        with pytest.raises(nvml.NVMLError_GpuIsLost):
            call(*arguments)
    assert (nvml.nvmlDeviceGetUUID(gpu(1)), drain(other)) == (before[1]["uuid"], [])
    machine.recover(0)
    assert (machine.report(), drain(both)) == (before, [])
    assert nvml.nvmlDeviceGetUUID(partition) == before[0]["partitions"][0]["uuid"]


def test_a_hung_gpu_blocks_its_own_calls_only(start):
    machine = start("l4,t4")
    with ThreadPoolExecutor() as threads:
        with machine.hang(0):
            blocked = threads.submit(nvml.nvmlDeviceGetName, gpu(0))
            assert not wait([blocked], timeout=0.1).done
            assert nvml.nvmlDeviceGetName(gpu(1)) == "Tesla T4"
        assert blocked.result() == "NVIDIA L4"


def test_a_hung_machine_blocks_every_call(start):
    machine, events = start("l4"), listen(0)
    machine.xid(0, 13)
    with ThreadPoolExecutor(4) as threads:
        with machine.hang():
            calls = [(nvml.nvmlInit,), (gpu, 0), (nvml.nvmlDeviceGetCount,), (take, events)]
            blocked = [threads.submit(*call) for call in calls]
            assert not wait(blocked, timeout=0.1).done
        assert [each.result() for each in blocked][2:] == [1, (0, XID, 13)]
    nvml.nvmlShutdown()


def test_a_reboot_forgets_all_but_amperes_mig_mode(start, workspace):
    machine = start("h100,h100+mig,a100-40,t4")
    before, boot, events = machine.report(), (workspace / BOOT_ID).read_text(), listen(0, 3)
    for command in ("-i 0 -mig 1", "mig -i 0 -cgi 19 -C", "-i 1 -mig 0", "-i 2 -mig 1", "-i 3 -c PROHIBITED"):
        smi(workspace, command)
    smi(workspace, "compute-policy -i 3 --set-timeslice 3")
    machine.xid(0, 48)
    machine.lose(3)
    machine.inject("nvmlDeviceGetCount_v2", code=999)
    with machine.client(1, "workload"), machine.hang():
        machine.reboot()
        assert nvml.nvmlDeviceGetComputeRunningProcesses(gpu(1)) == []
    before[2]["migMode"] = True
    assert (machine.report(), drain(events), nvml.nvmlDeviceGetCount()) == (before, [], 4)
    assert [nvml.nvmlDeviceGetMigMode(gpu(index)) for index in range(3)] == [[0, 0], [1, 1], [1, 1]]
    assert (workspace / BOOT_ID).read_text() not in (boot, "")


def test_an_mps_client_has_its_own_list_and_holds_its_instance(start, workspace):
    machine = start("h100+mig")
    smi(workspace, "mig -i 0 -cgi 19 -C")
    with machine.client(0, "mps", instance=7):
        assert [each.gpuInstanceId for each in nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu(0))] == [7]
        assert nvml.nvmlDeviceGetComputeRunningProcesses(gpu(0)) == []
        assert nvml.nvmlDeviceGetGraphicsRunningProcesses(gpu(0)) == []
        assert smi(workspace, "mig -i 0 -dci", check=False).returncode == nvml.NVML_ERROR_IN_USE
    assert nvml.nvmlDeviceGetMPSComputeRunningProcesses(gpu(0)) == []


def test_both_versions_of_a_profile_agree(start):
    start("h100+mig")
    instance = nvml.nvmlDeviceCreateGpuInstance(gpu(0), 9)
    for read in (
        partial(nvml.nvmlDeviceGetGpuInstanceProfileInfo, gpu(0), nvml.NVML_GPU_INSTANCE_PROFILE_3_SLICE),
        partial(nvml.nvmlGpuInstanceGetComputeInstanceProfileInfo, instance, 2, 0),
    ):
        first = read(version=1)
        second = read(version=2)
        assert first.sliceCount == 3
        for name, _ in first._fields_:
            assert getattr(first, name) == getattr(second, name), name
