"""Work and questions for the first visible GPU. It needs only libcuda."""

import ctypes
import json
import os
import statistics
import sys
import time
from contextlib import suppress
from typing import Any

from dra_driver.gpu.cuda_client import MIB, Cuda, CudaError, compute, fill

_NOT_READY = 600
_LEGACY_STREAM = ctypes.c_void_p(1)
_PER_THREAD_STREAM = ctypes.c_void_p(2)
_NON_BLOCKING = 1
_POOL_RESERVED = 5
_GRAPHS_RESERVED = 2
_MULTIPROCESSOR_COUNT = 16
_BATCH_SECONDS = 0.03
_PATCH_BYTES = 1 << 16
_COPIED_MIB = 128
# It counts steps, since a clock would run on through a neighbour's turns. The store keeps the loop from being removed.
_SPIN = b""".version 6.0
.target sm_50
.address_size 64
GLOBALS
.visible .entry spin(.param .u64 steps, .param .u64 result) {
  .reg .u64 %left, %address;
  .reg .u32 %value;
  .reg .pred %more;
  ld.param.u64 %left, [steps];
  ld.param.u64 %address, [result];
  mov.u32 %value, %tid.x;
again:
  mad.lo.u32 %value, %value, %value, 12345;
  sub.u64 %left, %left, 1;
  setp.gt.s64 %more, %left, 0;
  @%more bra again;
  cvta.to.global.u64 %address, %address;
  st.global.u32 [%address], %value;
  STORES
  ret;
}
"""


class Work:
    def __init__(self) -> None:
        self._cuda = cuda = Cuda()
        compute(cuda)
        self._spin = cuda.kernel(_SPIN.replace(b"GLOBALS", b"").replace(b"STORES", b""), "spin")
        self._result = cuda.allocate(4)
        self._stream = cuda.get(ctypes.c_void_p, "cuStreamCreate", _NON_BLOCKING)
        self._written: dict[int, bytes] = {}

    def memory(self) -> tuple[int, int]:
        return self._cuda.memory()

    def fill(self, most_mib: int) -> int:
        return fill(self._cuda, most_mib * MIB)[0] // MIB

    def keep(self, mib: int) -> None:
        """Takes that much, and writes data to places all over it."""
        address = self._cuda.allocate(mib * MIB).value
        self._written = {address + offset * MIB: os.urandom(_PATCH_BYTES) for offset in range(0, mib, 16)}
        for place, data in self._written.items():
            self._cuda.call("cuMemcpyHtoD_v2", ctypes.c_uint64(place), data, ctypes.c_size_t(len(data)))

    def is_intact(self) -> bool:
        found = ctypes.create_string_buffer(_PATCH_BYTES)
        for place, data in self._written.items():
            self._cuda.call("cuMemcpyDtoH_v2", found, ctypes.c_uint64(place), ctypes.c_size_t(len(data)))
            if found.raw != data:
                return False
        compute(self._cuda)
        return True

    def seconds_to_copy_a_gib(self) -> float:
        """From pageable memory, by the quickest of several copies."""
        data = b"\1" * (_COPIED_MIB * MIB)
        address = self._cuda.allocate(len(data))
        times = []
        for _ in range(3):
            began = time.monotonic()
            self._cuda.call("cuMemcpyHtoD_v2", address, data, ctypes.c_size_t(len(data)))
            self._cuda.call("cuCtxSynchronize")
            times.append(time.monotonic() - began)
        return min(times) * 1024 / _COPIED_MIB

    def multiprocessors(self) -> int:
        cuda = self._cuda
        return int(cuda.get(ctypes.c_int, "cuDeviceGetAttribute", _MULTIPROCESSOR_COUNT, cuda.device).value)

    def steps_per_second(self) -> float:
        """By the quickest of several runs, since a GPU's clock takes a moment to rise."""
        steps = 1 << 16
        while self._run(steps) < 0.03:
            steps *= 2
        return steps / min(self._run(steps) for _ in range(5))

    def keep_busy(self, steps: int, kernel_seconds: float, start: float, end: float) -> int:
        """Has work queued until `end` on the monotonic clock. Returns how many kernels ended after `start`."""
        batch = max(1, round(_BATCH_SECONDS / kernel_seconds))
        events = [self._cuda.get(ctypes.c_void_p, "cuEventCreate", 0) for _ in range(3)]
        done = 0
        while time.monotonic() < end:
            for _ in range(batch):
                self._launch(steps, self._stream)
            events.append(events.pop(0))
            self._cuda.call("cuEventRecord", events[-1], self._stream)
            self._cuda.call("cuEventSynchronize", events[0])
            done += batch if start <= time.monotonic() < end else 0
        self._cuda.call("cuStreamSynchronize", self._stream)
        return done

    def usual_wait(self, start: float, end: float) -> float:
        """The median seconds that a tiny kernel takes from its launch, over that time on the monotonic clock."""
        time.sleep(max(0, start - time.monotonic()))
        waits = [self._run(1)]
        while time.monotonic() < end:
            time.sleep(0.0003)
            waits.append(self._run(1))
        return statistics.median(waits)

    def legacy_stream_sees_per_thread_work(self, steps: int) -> bool:
        self._launch(steps, _PER_THREAD_STREAM)
        answer = self._cuda.library.cuStreamQuery(_LEGACY_STREAM)
        self._cuda.call("cuCtxSynchronize")
        return bool(answer == _NOT_READY)

    def pool_memory(self, mib: int) -> tuple[int, int]:
        """After an asynchronous allocation: the MiB that the pool says that it has, and those that the GPU lost."""
        cuda = self._cuda
        before = cuda.memory()[0]
        cuda.get(ctypes.c_uint64, "cuMemAllocAsync", ctypes.c_size_t(mib * MIB), self._stream)
        cuda.call("cuStreamSynchronize", self._stream)
        pool = cuda.get(ctypes.c_void_p, "cuDeviceGetDefaultMemPool", cuda.device)
        reserved = ctypes.c_uint64()
        cuda.call("cuMemPoolGetAttribute", pool, _POOL_RESERVED, ctypes.byref(reserved))
        return reserved.value // MIB, (before - cuda.memory()[0]) // MIB

    def graph_memory(self, mib: int) -> tuple[int, int]:
        """After a graph that allocates is uploaded: the MiB that CUDA says that graphs have, and those the GPU lost."""
        cuda = self._cuda
        before = cuda.memory()[0]
        graph = ctypes.c_void_p()
        cuda.call("cuStreamBeginCapture_v2", self._stream, 0)
        cuda.get(ctypes.c_uint64, "cuMemAllocAsync", ctypes.c_size_t(mib * MIB), self._stream)
        cuda.call("cuStreamEndCapture", self._stream, ctypes.byref(graph))
        executable = cuda.get(ctypes.c_void_p, "cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0))
        cuda.call("cuGraphUpload", executable, self._stream)
        cuda.call("cuStreamSynchronize", self._stream)
        reserved = ctypes.c_uint64()
        cuda.call("cuDeviceGetGraphMemAttribute", cuda.device, _GRAPHS_RESERVED, ctypes.byref(reserved))
        return reserved.value // MIB, (before - cuda.memory()[0]) // MIB

    def load_large_module(self, mib: int) -> None:
        """Its variable takes memory that no allocation asks for."""
        ptx = _SPIN.replace(b"GLOBALS", b".visible .global .align 4 .b8 table[%d];" % (mib * MIB))
        kernel = self._cuda.kernel(ptx.replace(b"STORES", b"st.global.u32 [table], %value;"), "spin")
        self._cuda.launch(kernel, ctypes.c_uint64(1), self._result)
        self._cuda.call("cuCtxSynchronize")

    def fault(self) -> None:
        """Has a kernel write where there is no memory."""
        self._cuda.launch(self._spin, ctypes.c_uint64(1), ctypes.c_uint64(4))
        with suppress(CudaError):
            self._cuda.call("cuCtxSynchronize")

    def _launch(self, steps: int, stream: Any) -> None:
        self._cuda.launch(self._spin, ctypes.c_uint64(steps), self._result, stream=stream)

    def _run(self, steps: int) -> float:
        began = time.monotonic()
        self._launch(steps, self._stream)
        self._cuda.call("cuStreamSynchronize", self._stream)
        return time.monotonic() - began


def main() -> None:
    try:
        work = Work()
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            print(json.dumps(getattr(work, name)(*arguments)), flush=True)
    except CudaError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
