"""A program that uses CUDA through NVIDIA's own bindings. Each line of its input calls one of its functions."""

import ctypes
import json
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from cuda.bindings import driver as cu

MIB = 1 << 20
RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
# Counts its parameter down. The simulator takes that many nanoseconds.
SPIN = b""".version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 steps) {
  .reg .u64 %left, %clock;
  .reg .pred %more;
  ld.param.u64 %left, [steps];
again:
  mov.u64 %clock, %clock64;
  sub.u64 %left, %left, 1;
  setp.gt.s64 %more, %left, 0;
  @%more bra again;
  ret;
}
\0"""
state = {}
undo = []


class RefusedError(Exception):
    pass


def ok(answer):
    if answer[0]:
        raise RefusedError(answer[0].name)
    return answer[1] if len(answer) == 2 else answer[1:]


def start(device=0):
    ok(cu.cuInit(0))
    state["device"] = device
    ok(cu.cuCtxSetCurrent(ok(cu.cuDevicePrimaryCtxRetain(device))))
    state["stream"] = ok(cu.cuStreamCreate(1))


def _located(properties, kind=cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE):
    properties.location.type = kind
    properties.location.id = state["device"]
    return properties


def _pool_properties():
    properties = _located(cu.CUmemPoolProps())
    properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    return properties


def _shape(shape, width, height, **more):
    shape.Width = width
    shape.Height = height
    shape.NumChannels = 4
    shape.Format = cu.CUarray_format.CU_AD_FORMAT_FLOAT
    for name, value in more.items():
        setattr(shape, name, value)
    return shape


def _free_async(pointer):
    ok(cu.cuMemFreeAsync(pointer, state["stream"]))
    return cu.cuStreamSynchronize(state["stream"])


def _free_when_idle(pointer):
    ok(cu.cuCtxSynchronize())
    return _free_async(pointer)


def _from_default_pool(size):
    return ok(cu.cuMemAllocFromPoolAsync(size, ok(cu.cuDeviceGetDefaultMemPool(state["device"])), state["stream"]))


def _from_pool(size):
    pool = ok(cu.cuMemPoolCreate(_pool_properties()))
    pointer = ok(cu.cuMemAllocFromPoolAsync(size, pool, state["stream"]))
    ok(cu.cuMemPoolDestroy(pool))  # which waits for the allocation
    return pointer


def _physical(size, *location):
    properties = _located(cu.CUmemAllocationProp(), *location)
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    return ok(cu.cuMemCreate(size, properties, 0))


def _mapped(size):
    """In two halves, whose handles are released at once."""
    address = int(ok(cu.cuMemAddressReserve(size, 0, 0, 0)))
    handles = [_physical(size // 2)]
    try:
        handles.append(_physical(size // 2))
        for number, handle in enumerate(handles):
            ok(cu.cuMemMap(address + number * size // 2, size // 2, 0, handle, 0))
    finally:
        for handle in handles:
            ok(cu.cuMemRelease(handle))
    return address, size


def _imported(size):
    """The exporter's handle is released at once."""
    kind = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
    properties = _located(cu.CUmemAllocationProp())
    properties.type = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.requestedHandleTypes = kind
    exported = ok(cu.cuMemCreate(size, properties, 0))
    descriptor = int(ok(cu.cuMemExportToShareableHandle(exported, kind, 0)))
    imported = ok(cu.cuMemImportFromShareableHandle(descriptor, kind))
    os.close(descriptor)
    ok(cu.cuMemRelease(exported))
    return imported


def _retained(size):
    address, _ = _mapped(size)
    handles = [ok(cu.cuMemRetainAllocationHandle(address + offset)) for offset in (0, size // 2 + MIB)]
    ok(cu.cuMemUnmap(address, size))
    return handles


def _node(size, *, upload=False):
    graph = ok(cu.cuGraphCreate(0))
    node = cu.CUDA_MEM_ALLOC_NODE_PARAMS()
    node.poolProps = _pool_properties()
    node.bytesize = size
    ok(cu.cuGraphAddMemAllocNode(graph, [], 0, node))
    if upload:
        how = cu.CUDA_GRAPH_INSTANTIATE_PARAMS()
        how.flags = cu.CUgraphInstantiate_flags.CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD
        how.hUploadStream = state["stream"]
        return ok(cu.cuGraphInstantiateWithParams(graph, how))
    ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), state["stream"]))
    return int(node.dptr)  # older bindings give a view of the node


def _capture(work):
    ok(cu.cuStreamBeginCapture(state["stream"], cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    made = work()
    return ok(cu.cuGraphInstantiate(ok(cu.cuStreamEndCapture(state["stream"])), 0)), made


def _captured(size):
    graph, pointer = _capture(lambda: ok(cu.cuMemAllocAsync(size, state["stream"])))
    ok(cu.cuGraphLaunch(graph, state["stream"]))
    return pointer


def _trim_graphs(_=None):
    ok(cu.cuCtxSynchronize())
    return cu.cuDeviceGraphMemTrim(state["device"])


def _free_of_graph(pointer):
    ok(_free_async(pointer))
    return _trim_graphs()


WAYS = {
    "plain": (lambda size: ok(cu.cuMemAlloc(size)), cu.cuMemFree),
    "pitched": (lambda size: ok(cu.cuMemAllocPitch(MIB - 16, size // MIB, 16))[0], cu.cuMemFree),
    "managed": (lambda size: ok(cu.cuMemAllocManaged(size, 1)), cu.cuMemFree),
    "array": (
        lambda size: ok(cu.cuArrayCreate(_shape(cu.CUDA_ARRAY_DESCRIPTOR(), 32768, size // 16 // 32768))),
        cu.cuArrayDestroy,
    ),
    "array-3d": (
        lambda size: ok(cu.cuArray3DCreate(_shape(cu.CUDA_ARRAY3D_DESCRIPTOR(), 256, 256, Depth=size // MIB))),
        cu.cuArrayDestroy,
    ),
    "mipmaps": (  # the second level is a quarter of the first
        lambda size: ok(
            cu.cuMipmappedArrayCreate(_shape(cu.CUDA_ARRAY3D_DESCRIPTOR(), 16384, size // 20 // 16384 & ~1), 2)
        ),
        cu.cuMipmappedArrayDestroy,
    ),
    "physical": (_physical, cu.cuMemRelease),
    "mapped": (_mapped, lambda mapping: cu.cuMemUnmap(*mapping)),
    "imported": (_imported, cu.cuMemRelease),
    "retained": (_retained, lambda handles: max(map(cu.cuMemRelease, handles))),
    "async": (lambda size: ok(cu.cuMemAllocAsync(size, state["stream"])), _free_async),
    "async-on-null-stream": (lambda size: ok(cu.cuMemAllocAsync(size, 0)), _free_when_idle),
    "own-pool": (_from_pool, _free_async),
    "default-pool": (_from_default_pool, _free_async),
    "graph-node": (_node, _free_of_graph),
    "captured": (_captured, _free_of_graph),
    "uploaded": (lambda size: _node(size, upload=True), _trim_graphs),
    "on-host": (lambda size: _physical(size, cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST_NUMA), cu.cuMemRelease),
}


def take(mib, way="plain"):
    make, free = WAYS[way]
    undo.append((free, make(mib * MIB)))


def write(mib):
    """Takes that much, and writes data to both of its ends."""
    take(mib)
    places = (int(undo[-1][1]) + offset for offset in (0, mib * MIB - 4096))
    for place in places:
        data = state.setdefault("written", {})[place] = os.urandom(4096)
        ok(cu.cuMemcpyHtoD(place, data, len(data)))


def is_intact():
    def read(place):
        found = ctypes.create_string_buffer(4096)
        ok(cu.cuMemcpyDtoH(found, place, len(found)))
        return found.raw

    return all(read(place) == data for place, data in state["written"].items())


def load(library):
    ctypes.CDLL(library)


def free():
    function, made = undo.pop()
    ok(function(made))


def bring_to_device(mib, way):
    """The last allocation, which is managed."""
    pointer = int(undo[-1][1])
    size = mib * MIB
    device = cu.CUmemLocation()
    device.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    device.id = state["device"]
    if way == "prefetch":
        ok(cu.cuMemPrefetchAsync(pointer, size, device, 0, state["stream"]))
    elif way == "batch":
        halves = [cu.CUdeviceptr(pointer), cu.CUdeviceptr(pointer + size // 2)]
        ok(cu.cuMemPrefetchBatchAsync(halves, [size // 2] * 2, 2, [device], [0], 1, 0, state["stream"]))
    else:
        ok(cu.cuMemAdvise(pointer, size, getattr(cu.CUmem_advise, f"CU_MEM_ADVISE_{way}"), device))
    ok(cu.cuCtxSynchronize())


def bring_to_host(mib):
    host = cu.CUmemLocation()
    host.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_HOST
    ok(cu.cuMemPrefetchAsync(undo[-1][1], mib * MIB, host, 0, state["stream"]))


def use_new_pool():
    pool = ok(cu.cuMemPoolCreate(_pool_properties()))
    ok(cu.cuDeviceSetMemPool(state["device"], pool))
    undo.append((cu.cuMemPoolDestroy, pool))


def replace_stream(device):
    """By one on that device, which may be given the same handle."""
    earlier = state["stream"]
    start(device)
    ok(cu.cuStreamDestroy(earlier))
    state["stream"] = ok(cu.cuStreamCreate(1))


def capture_graph(mib, keeps):
    """Its number. It allocates that much, and frees it unless it keeps it."""

    def work():
        pointer = ok(cu.cuMemAllocAsync(mib * MIB, state["stream"]))
        if not keeps:
            ok(cu.cuMemFreeAsync(pointer, state["stream"]))

    state.setdefault("graphs", []).append(_capture(work)[0])
    return len(state["graphs"]) - 1


def run_graph(number):
    ok(cu.cuGraphLaunch(state["graphs"][number], state["stream"]))
    ok(cu.cuCtxSynchronize())


def fill(step_mib):
    """How much it got."""
    taken = 0
    while not cu.cuMemAlloc(step_mib * MIB)[0]:
        taken += step_mib
    return taken


def memory():
    free_bytes, total = ok(cu.cuMemGetInfo())
    return {"free": free_bytes // MIB, "total": total // MIB, "size": ok(cu.cuDeviceTotalMem(state["device"])) // MIB}


def nvml_memory(uuid):
    import pynvml

    pynvml.nvmlInit()
    device = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    answers = (pynvml.nvmlDeviceGetMemoryInfo(device, version) for version in (None, pynvml.nvmlMemory_v2))
    return [{name: getattr(answer, name) // MIB for name in ("total", "used", "free")} for answer in answers]


def cache_freed_memory():
    pool = ok(cu.cuDeviceGetDefaultMemPool(state["device"]))
    threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    ok(cu.cuMemPoolSetAttribute(pool, threshold, cu.cuuint64_t(2**64 - 1)))


def free_behind_work(steps):
    """Frees the last asynchronous allocation on a busy stream, and goes on with another."""
    launch(steps)
    ok(cu.cuMemFreeAsync(undo.pop()[1], state["stream"]))
    state["stream"] = ok(cu.cuStreamCreate(1))


def run_graph_that_reuses(mib, times):
    def work():
        for _ in range(times):
            ok(cu.cuMemFreeAsync(ok(cu.cuMemAllocAsync(mib * MIB, state["stream"])), state["stream"]))

    graph, _ = _capture(work)
    for _ in range(2):
        ok(cu.cuGraphLaunch(graph, state["stream"]))


def new_context():
    undo.append((cu.cuCtxDestroy, ok(cu.cuCtxCreate(None, 0, state["device"]))))


def end_context():
    ok(cu.cuCtxDestroy(ok(cu.cuCtxGetCurrent())))


def end_primary(how):
    ok(getattr(cu, f"cuDevicePrimaryCtx{how}")(state["device"]))


def fork_sleeper():
    """The child becomes another program at SIGUSR1."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    if not (child := os.fork()):
        if signal.sigtimedwait([signal.SIGUSR1], 600):
            os.execv("/bin/sleep", ["sleep", "600"])
        os._exit(0)
    return child


def close_descriptors_of(name):
    links = {int(fd): os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")}
    return [os.close(fd) or fd for fd, path in links.items() if path.endswith(name)]


def _kernel():
    if "kernel" not in state:
        state["kernel"] = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(SPIN)), b"spin"))
    return state["kernel"]


def launch(steps, count=1, way="kernel"):
    kernel = _kernel()
    stream = state["stream"]
    parameters = ((int(steps),), (ctypes.c_uint64,))
    grid = [1] * 6
    config = cu.CUlaunchConfig()
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimX = config.blockDimY = config.blockDimZ = 1
    config.hStream = stream

    def plain(on=stream):
        return cu.cuLaunchKernel(kernel, *grid, 0, on, parameters, 0)

    def on_passing_stream():
        passing = ok(cu.cuStreamCreate(1))
        ok(plain(passing))
        ok(cu.cuStreamDestroy(passing))
        return cu.cuCtxSynchronize()

    def between_references():
        ok(cu.cuDevicePrimaryCtxRetain(state["device"]))
        ok(plain())
        ok(cu.cuDevicePrimaryCtxRelease(state["device"]))
        return cu.cuCtxSynchronize()

    def after_abandoned_capture():
        passing = ok(cu.cuStreamCreate(1))
        ok(cu.cuStreamBeginCapture(passing, RELAXED))
        ok(cu.cuStreamDestroy(passing))
        return plain()

    def before_slow_capture():
        ok(plain())
        other = ok(cu.cuStreamCreate(1))
        ok(cu.cuStreamBeginCapture(other, RELAXED))
        ok(cu.cuStreamSynchronize(stream))
        return cu.cuStreamEndCapture(other)

    graph = _capture(lambda: ok(plain()))[0] if way == "graph" else None
    ways = {
        "kernel": plain,
        "null-stream": lambda: plain(0),
        "extended": lambda: cu.cuLaunchKernelEx(config, kernel, parameters, 0),
        "cooperative": lambda: cu.cuLaunchCooperativeKernel(kernel, *grid, 0, stream, parameters),
        "graph": lambda: cu.cuGraphLaunch(graph, stream),
        "passing-stream": on_passing_stream,
        "between-references": between_references,
        "after-abandoned-capture": after_abandoned_capture,
        "before-slow-capture": before_slow_capture,
    }
    for _ in range(count):
        ok(ways[way]())


def run(steps, count=1, way="kernel"):
    """The seconds that they take."""
    _kernel()
    began = time.monotonic()
    launch(steps, count, way)
    ok(cu.cuCtxSynchronize())
    return time.monotonic() - began


def exchange(name):
    """Launches a collective of two ranks, which only the simulator has."""
    if name not in state:
        state[name] = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(b"any\0")), name.encode()))
    parameters = (100_000, 2), (ctypes.c_uint64, ctypes.c_uint64)
    ok(cu.cuLaunchKernel(state[name], *[1] * 6, 0, state["stream"], parameters, 0))


def train(count, steps):
    """The seconds that it takes, with a collective after each kernel."""
    began = time.monotonic()
    for _ in range(count):
        launch(steps)
        exchange("ncclDevKernel_AllReduce")
    ok(cu.cuCtxSynchronize())
    return time.monotonic() - began


def launch_from_a_new_thread(*arguments):
    context = ok(cu.cuCtxGetCurrent())
    with ThreadPoolExecutor(initializer=cu.cuCtxSetCurrent, initargs=[context]) as pool:
        pool.submit(launch, *arguments).result()


def context_stack_after_running():
    """Its depth, with one context pushed on another."""
    ok(cu.cuCtxPushCurrent(ok(cu.cuCtxGetCurrent())))
    for _ in range(3):
        run(1)
        time.sleep(0.02)
    depth = 0
    while int(ok(cu.cuCtxGetCurrent())):
        ok(cu.cuCtxPopCurrent())
        depth += 1
    return depth


def is_busy():
    return cu.cuStreamQuery(state["stream"])[0] == cu.CUresult.CUDA_ERROR_NOT_READY


def capture_while_busy(steps):
    """A slow capture on a stream that has work, and so is being watched."""

    def work():
        for _ in range(100):
            launch(1)
            time.sleep(0.001)

    launch(steps, 2)
    ok(cu.cuGraphLaunch(_capture(work)[0], state["stream"]))
    ok(cu.cuCtxSynchronize())


def keep_busy(steps):
    """In the background, until `rest`."""
    context = ok(cu.cuCtxGetCurrent())
    state["resting"] = threading.Event()
    state["done"] = 0

    def work(resting):
        ok(cu.cuCtxSetCurrent(context))
        while not resting.is_set():
            run(steps, 8)
            state["done"] += 8

    threading.Thread(target=work, args=[state["resting"]], daemon=True).start()


def kernels_done():
    return state["done"]


def rest():
    state["resting"].set()


def threads():
    return sorted(open(f"/proc/self/task/{task}/comm").read().strip() for task in os.listdir("/proc/self/task"))


if __name__ == "__main__":
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = globals()[name](*arguments)
        except RefusedError as error:
            answer = str(error)
        print(json.dumps(answer), flush=True)
