"""Capture is as strict as NVIDIA's, and graphs take time and memory only when they run."""

from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import driver as cu

from tests.simulator.cuda_client import (
    FOREVER,
    GIB,
    MS,
    launch,
    locate,
    milliseconds_since,
    new_stream,
    ok,
    on_gpu,
    record,
    result,
    start,
    used,
)

GLOBAL, THREAD_LOCAL, RELAXED = (cu.CUstreamCaptureMode(number) for number in range(3))
REFUSED = "STREAM_CAPTURE_UNSUPPORTED", "STREAM_CAPTURE_INVALIDATED"
ALLOWED = "SUCCESS", "SUCCESS"


def during_capture(stream, mode, call):
    """The results of the call and of the capture."""
    ok(cu.cuStreamBeginCapture(stream, mode))
    return result(call()), result(cu.cuStreamEndCapture(stream))


def nodes_of(graph):
    return ok(cu.cuGraphGetNodes(graph, ok(cu.cuGraphGetNodes(graph, 0))[1]))[0]


def scratch_graph(stream, size, nanoseconds=0):
    """Allocates, runs a kernel and frees, twice over."""
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    for _ in range(2):
        address = ok(cu.cuMemAllocAsync(size, stream))
        ok(launch(nanoseconds, stream))
        ok(cu.cuMemFreeAsync(address, stream))
    return ok(cu.cuStreamEndCapture(stream))


def allocating_graph(size):
    graph, parameters = ok(cu.cuGraphCreate(0)), cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    parameters.bytesize = size
    parameters.poolProps.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    locate(parameters.poolProps.location)
    ok(cu.cuGraphAddMemAllocNode(graph, None, 0, parameters))
    return graph, parameters.dptr


def after_trim():
    ok(cu.cuDeviceGraphMemTrim(0))
    return used()


@on_gpu
def test_calls_that_conflict_with_a_capture_spoil_it_in_any_mode():
    start()
    stream, blocking = new_stream(), new_stream(flags=0)
    for call in (lambda: cu.cuStreamQuery(stream), lambda: cu.cuStreamSynchronize(stream), cu.cuCtxSynchronize):
        assert during_capture(stream, RELAXED, call) == REFUSED
    assert during_capture(stream, RELAXED, lambda: cu.cuEventQuery(record(stream))) == ("CAPTURED_EVENT", REFUSED[1])
    assert during_capture(stream, RELAXED, lambda: cu.cuStreamQuery(0)) == ALLOWED
    assert during_capture(blocking, RELAXED, lambda: cu.cuStreamQuery(0)) == ("STREAM_CAPTURE_IMPLICIT", REFUSED[1])
    assert during_capture(blocking, GLOBAL, lambda: cu.cuStreamIsCapturing(0)) == ("STREAM_CAPTURE_IMPLICIT", "SUCCESS")
    assert result(cu.cuStreamBeginCapture(0, GLOBAL)) == REFUSED[0]


@on_gpu
def test_the_modes_of_thread_and_capture_decide_about_unsafe_calls():
    context, stream, idle, event = start(), new_stream(), new_stream(), record()
    ok(cu.cuCtxSynchronize())
    calls = [lambda: cu.cuMemAlloc(1), lambda: cu.cuEventQuery(event), lambda: cu.cuEventSynchronize(event)]
    calls += [lambda: cu.cuStreamQuery(idle), lambda: cu.cuStreamSynchronize(idle)]
    with ThreadPoolExecutor(1) as other:
        ok(other.submit(cu.cuCtxSetCurrent, context).result())
        for thread_mode in (GLOBAL, THREAD_LOCAL, RELAXED):
            ok(cu.cuThreadExchangeStreamCaptureMode(thread_mode))
            ok(other.submit(cu.cuThreadExchangeStreamCaptureMode, thread_mode).result())
            for mode in (GLOBAL, THREAD_LOCAL, RELAXED):
                for call in calls:
                    here = during_capture(stream, mode, call)
                    there = during_capture(stream, mode, lambda call=call: other.submit(call).result())
                    assert here == (ALLOWED if RELAXED in (mode, thread_mode) else REFUSED)
                    assert there == (REFUSED if mode == thread_mode == GLOBAL else ALLOWED)


@on_gpu
def test_captured_kernels_run_at_each_launch_and_within_a_parent():
    start()
    stream = new_stream()
    ok(cu.cuStreamBeginCapture(stream, GLOBAL))
    ok(launch(5 * MS, stream))
    ok(launch(5 * MS, stream))
    child, parent = ok(cu.cuStreamEndCapture(stream)), ok(cu.cuGraphCreate(0))
    ok(cu.cuStreamQuery(stream))
    node = ok(cu.cuGraphAddChildGraphNode(parent, None, 0, child))
    ok(cu.cuGraphDestroy(child))
    assert len(nodes_of(ok(cu.cuGraphChildGraphNodeGetGraph(node)))) == 2
    assert result(cu.cuGraphAddChildGraphNode(parent, None, 0, allocating_graph(GIB)[0])) == "NOT_SUPPORTED"
    executable, before = ok(cu.cuGraphInstantiate(parent, 0)), record()
    ok(cu.cuGraphDestroy(parent))
    for _ in range(2):
        ok(cu.cuGraphLaunch(executable, 0))
    assert milliseconds_since(before) >= 20


@on_gpu
def test_graphs_share_a_cache_that_stays_until_it_is_trimmed():
    start()
    stream = new_stream()
    graph = scratch_graph(stream, GIB)
    nodes = nodes_of(graph)
    assert [ok(cu.cuGraphNodeGetType(node)).name[19:] for node in nodes] == ["MEM_ALLOC", "KERNEL", "MEM_FREE"] * 2
    assert len({int(ok(cu.cuGraphMemAllocNodeGetParams(node)).dptr) for node in nodes[::3]}) == 1
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    assert used() == 0
    ok(cu.cuGraphUpload(executable, stream))
    assert used() == GIB

    parameters = cu.CUDA_GRAPH_INSTANTIATE_PARAMS()
    parameters.flags = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
    ok(cu.cuGraphExecDestroy(ok(cu.cuGraphInstantiateWithParams(scratch_graph(stream, 20 * GIB), parameters))))
    reserved = cu.CUgraphMem_attribute.CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT
    assert used() == int(ok(cu.cuDeviceGetGraphMemAttribute(0, reserved))) == 20 * GIB
    ok(cu.cuMemFree(ok(cu.cuMemAlloc(20 * GIB))))
    assert used() == 0

    assert result(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(scratch_graph(stream, 30 * GIB), 0)), 0)) == "OUT_OF_MEMORY"
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(scratch_graph(stream, GIB, FOREVER), 0)), stream))
    assert after_trim() == GIB


@on_gpu
def test_what_a_graph_does_not_free_stays_until_something_does():
    start()
    graph, address = allocating_graph(GIB)
    executable = ok(cu.cuGraphInstantiate(graph, 0))
    ok(cu.cuGraphLaunch(executable, 0))
    assert result(cu.cuGraphLaunch(executable, 0)) == "INVALID_VALUE"
    ok(cu.cuGraphExecDestroy(executable))
    ok(cu.cuCtxSynchronize())
    assert after_trim() == GIB
    ok(cu.cuMemFree(address))
    assert (used(), after_trim()) == (GIB, 0)

    auto_free = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH
    executable, freeing = ok(cu.cuGraphInstantiate(graph, auto_free)), ok(cu.cuGraphCreate(0))
    for _ in range(3):
        ok(cu.cuGraphLaunch(executable, 0))
    assert after_trim() == GIB
    ok(cu.cuGraphAddMemFreeNode(freeing, None, 0, address))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(freeing, 0)), 0))
    ok(cu.cuCtxSynchronize())
    assert after_trim() == 0
