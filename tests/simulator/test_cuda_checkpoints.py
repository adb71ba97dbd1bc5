"""NVIDIA's checkpoint calls, by the states and errors of cuda.h and by what their users report."""

import ctypes
import os
import threading

from cuda.bindings import driver as cu

from tests.simulator.cuda_client import FOREVER, GIB, MS, launch, ok, on_gpu, record, result, start

STEPS = ("Lock", "Checkpoint", "Restore", "Unlock")
ALLOWED = {"RUNNING": {"Lock"}, "LOCKED": {"Checkpoint", "Unlock"}, "CHECKPOINTED": {"Restore"}}


def step(name, arguments=None):
    return result(getattr(cu, f"cuCheckpointProcess{name}")(os.getpid(), arguments))


def state():
    return ok(cu.cuCheckpointProcessGetState(os.getpid())).name.removeprefix("CU_PROCESS_STATE_")


def neighbour_that_takes(size):
    """It must be forked before this process starts CUDA, and takes the memory when it is called."""
    asked, ask = os.pipe()
    answered, answer = os.pipe()
    if not os.fork():
        os.close(ask)
        start()
        os.read(asked, 1)
        os.write(answer, b"y" if result(cu.cuMemAlloc(size)) == "SUCCESS" else b"n")
        os.read(asked, 1)
        os._exit(0)
    return lambda: os.write(ask, b"?") and os.read(answered, 1) == b"y"


@on_gpu
def test_each_call_is_for_its_own_state():
    assert step("Lock") == "NOT_INITIALIZED"
    start()
    assert result(cu.cuCheckpointProcessGetState(0)) == "INVALID_VALUE"
    for name, then in zip(STEPS, ("LOCKED", "CHECKPOINTED", "LOCKED", "RUNNING"), strict=True):
        assert {step(other) for other in set(STEPS) - ALLOWED[state()]} == {"ILLEGAL_STATE"}
        assert (step(name), state()) == ("SUCCESS", then)


@on_gpu
def test_a_lock_waits_for_work_and_one_that_times_out_leaves_the_process_running():
    start()
    ok(launch(50 * MS))
    done = record()
    assert [step("Lock"), step("Unlock"), result(cu.cuEventQuery(done))] == ["SUCCESS"] * 3
    ok(launch(FOREVER))
    briefly = cu.CUcheckpointLockArgs()
    briefly.timeoutMs = 20
    assert (step("Lock", briefly), state()) == ("NOT_READY", "RUNNING")


@on_gpu
def test_calls_block_until_the_unlock_and_find_memory_as_it_was():
    context = start()
    pointer = ok(cu.cuMemAlloc(GIB))
    data = os.urandom(4096)
    ok(cu.cuMemcpyHtoD(pointer, data, len(data)))
    found = ctypes.create_string_buffer(len(data))
    assert [step("Lock"), step("Checkpoint")] == ["SUCCESS"] * 2
    reader = threading.Thread(target=lambda: (cu.cuCtxSetCurrent(context), cu.cuMemcpyDtoH(found, pointer, len(data))))
    reader.start()
    assert step("Restore") == "SUCCESS"
    reader.join(0.2)
    assert reader.is_alive()
    assert step("Unlock") == "SUCCESS"
    reader.join()
    assert found.raw == data


@on_gpu
def test_a_checkpoint_frees_the_memory_and_a_restore_without_room_is_fatal():
    take = neighbour_that_takes(16 * GIB)
    start()
    ok(cu.cuMemAlloc(16 * GIB))
    assert [step("Lock"), step("Checkpoint")] == ["SUCCESS"] * 2
    assert take()
    assert (step("Restore"), state()) == ("OUT_OF_MEMORY", "FAILED")
    assert [step("Restore"), step("Unlock")] == ["OPERATING_SYSTEM", "ILLEGAL_STATE"]


@on_gpu
def test_managed_memory_breaks_a_checkpoint():
    start()
    ok(cu.cuMemAllocManaged(GIB, 1))
    assert [step("Lock"), step("Checkpoint"), state()] == ["SUCCESS", "NOT_SUPPORTED", "FAILED"]
