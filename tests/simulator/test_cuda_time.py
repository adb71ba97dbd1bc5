"""Kernels take their time, in order within a context and in slices among contexts."""

import ctypes
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import driver as cu

from tests.simulator.cuda_client import (
    FOREVER,
    MS,
    clients,
    forked,
    launch,
    milliseconds_since,
    new_kernel,
    new_stream,
    ok,
    on_gpu,
    record,
    result,
    start,
)


def hog():
    start()
    ok(launch(FOREVER))


def time_of(nanoseconds):
    """In milliseconds. Exact, unless the thread is held up for longer than the kernel in front lasts."""
    kernel = new_kernel()
    ok(launch(10 * MS, 0, kernel))
    before = record()
    ok(launch(nanoseconds, 0, kernel))
    return milliseconds_since(before)


@on_gpu
def test_every_kind_of_launch_takes_its_time_asleep():
    start()
    kernel, parameters = new_kernel(), ((30 * MS,), (ctypes.c_uint64,))
    shape = cu.CUlaunchConfig()
    shape.gridDimX = shape.gridDimY = shape.gridDimZ = shape.blockDimX = shape.blockDimY = shape.blockDimZ = 1
    began, before = time.monotonic(), record()
    ok(launch(30 * MS))
    ok(cu.cuLaunchKernelEx(shape, kernel, parameters, 0))
    ok(cu.cuLaunchCooperativeKernel(kernel, 1, 1, 1, 1, 1, 1, 0, 0, parameters))
    processor = time.process_time()
    assert 90 <= milliseconds_since(before) <= (time.monotonic() - began) * 1000
    assert time.process_time() - processor < 0.045


@on_gpu
def test_a_neighbours_endless_kernel_is_preempted_and_takes_every_other_slice():
    with forked(hog):
        start()
        assert time_of(20 * MS) >= 38


@on_gpu
def test_a_dead_neighbours_work_is_dropped():
    with forked(hog):
        start()
    assert any(time_of(6 * MS) < 8 for _ in range(100))


@on_gpu
def test_a_full_queue_blocks_its_launcher_and_no_other_thread():
    context, kernel, launched = start(), new_kernel(), []

    def flood():
        ok(cu.cuCtxSetCurrent(context))
        while True:
            launched.append(ok(launch(FOREVER, 0, kernel)))

    threading.Thread(target=flood, daemon=True).start()
    while len(launched) < 1024:
        time.sleep(0.001)
    time.sleep(0.02)
    ok(cu.cuMemAlloc(1))
    assert (len(launched), result(cu.cuStreamQuery(0))) == (1024, "NOT_READY")


@on_gpu
def test_an_event_keeps_its_time_however_much_follows():
    start()
    kernel, before = new_kernel(), record()
    ok(launch(5 * MS))
    after = record()
    for _ in range(3000):
        ok(launch(0, 0, kernel))
    assert 5 <= ok(cu.cuEventElapsedTime(before, after)) < milliseconds_since(before)


@on_gpu
def test_events_and_streams_tell_what_is_wrong_with_them():
    start()
    stream, unrecorded, before = new_stream(), ok(cu.cuEventCreate(0)), record()
    ok(launch(FOREVER, stream))
    after = record(stream)
    ok(cu.cuEventSynchronize(before))
    ok(cu.cuEventQuery(unrecorded))
    assert result(cu.cuEventQuery(after)) == result(cu.cuEventElapsedTime(before, after)) == "NOT_READY"
    assert result(cu.cuEventElapsedTime(before, unrecorded)) == "INVALID_HANDLE"
    ok(cu.cuEventDestroy(after))
    ok(cu.cuStreamDestroy(stream))
    assert result(cu.cuEventQuery(after)) == result(launch(0, stream)) == "INVALID_HANDLE"
    assert int(new_stream()) == int(stream)


@on_gpu
def test_the_legacy_stream_covers_only_blocking_streams():
    start()
    ok(launch(FOREVER, new_stream()))
    ok(cu.cuStreamSynchronize(0))
    ok(launch(0, new_stream(flags=0)))
    assert result(cu.cuStreamQuery(0)) == "NOT_READY"


def has_a_stream_for_each_thread():
    context = start()
    with ThreadPoolExecutor(1) as other:
        ok(other.submit(cu.cuCtxSetCurrent, context).result())
        ok(other.submit(launch, FOREVER).result())
        assert result(other.submit(cu.cuStreamQuery, 0).result()) == "NOT_READY"
    ok(cu.cuStreamSynchronize(0))
    assert result(cu.cuStreamQuery(cu.CU_STREAM_LEGACY)) == "NOT_READY"


def test_per_thread_default_streams_are_apart_but_block_the_legacy_one(install, workspace):
    install("l4")
    with clients(workspace, CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM="1") as run:
        run(has_a_stream_for_each_thread)
