"""A CUDA program that runs one small kernel on the first visible GPU, and checks what it computed.

It needs only libcuda and Python's standard library, so it also runs by its path. It prints one line of JSON, and
exits 1 if `ok` is false.
"""

import argparse
import ctypes
import json
import os
import sys
import time
import uuid
from typing import Any

MIB = 1 << 20
OUT_OF_MEMORY = 2

_BLOCKS = 4
_THREADS = 64
_FACTOR = 2654435761
_CAPABILITIES_VERSION = 0x20080522
# The simulator takes any kernel's first parameter for its duration.
_KERNEL = b""".version 6.0
.target sm_50
.address_size 64
.visible .entry scale(.param .u64 nanoseconds, .param .u64 values, .param .u32 factor) {
  .reg .u32 %block, %width, %thread, %index, %factor, %value;
  .reg .u64 %values, %offset, %address;
  ld.param.u64 %values, [values];
  ld.param.u32 %factor, [factor];
  mov.u32 %block, %ctaid.x;
  mov.u32 %width, %ntid.x;
  mov.u32 %thread, %tid.x;
  mad.lo.u32 %index, %block, %width, %thread;
  mul.wide.u32 %offset, %index, 4;
  cvta.to.global.u64 %address, %values;
  add.u64 %address, %address, %offset;
  ld.global.u32 %value, [%address];
  mad.lo.u32 %value, %value, %factor, %index;
  st.global.u32 [%address], %value;
  ret;
}
"""


class CudaError(Exception):
    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Cuda:
    """The primary context of the first visible GPU, made current in this thread."""

    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        self.call("cuInit", 0)
        self.device = self.get(ctypes.c_int, "cuDeviceGet", 0)
        self.context = self.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", self.device)
        self.call("cuCtxSetCurrent", self.context)

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            name = ctypes.c_char_p()
            self.library.cuGetErrorName(code, ctypes.byref(name))
            raise CudaError(f"{function} failed: {name.value.decode() if name.value else code}", code)

    def get(self, kind: Any, function: str, *arguments: object) -> Any:
        """What the function writes to its first parameter."""
        answer = kind()
        self.call(function, ctypes.byref(answer), *arguments)
        return answer

    def uuid(self) -> str:
        """As NVML spells it. Only the newer function tells a MIG device from its GPU."""
        gpu = bytes(self.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid", self.device))
        device = bytes(self.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid_v2", self.device))
        return f"{'GPU' if device == gpu else 'MIG'}-{uuid.UUID(bytes=device)}"

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        total = ctypes.c_size_t()
        free = self.get(ctypes.c_size_t, "cuMemGetInfo_v2", ctypes.byref(total))
        return free.value, total.value

    def allocate(self, size: int) -> Any:
        return self.get(ctypes.c_uint64, "cuMemAlloc_v2", ctypes.c_size_t(size))

    def kernel(self, ptx: bytes, name: str) -> Any:
        module = self.get(ctypes.c_void_p, "cuModuleLoadData", ptx)
        return self.get(ctypes.c_void_p, "cuModuleGetFunction", module, name.encode())

    def launch(self, kernel: Any, *parameters: Any, blocks: int = 1, threads: int = 1, stream: Any = None) -> None:
        addresses = (ctypes.c_void_p * len(parameters))(*map(ctypes.addressof, parameters))
        self.call("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, stream, addresses, None)


def compute(cuda: Cuda) -> None:
    """Raises CudaError unless the kernel gives what the CPU does."""
    given = [index * index + 1 for index in range(_BLOCKS * _THREADS)]
    values = (ctypes.c_uint32 * len(given))(*given)
    size = ctypes.c_size_t(ctypes.sizeof(values))
    address = cuda.allocate(size.value)
    cuda.call("cuMemcpyHtoD_v2", address, values, size)
    kernel = cuda.kernel(_KERNEL, "scale")
    cuda.launch(kernel, ctypes.c_uint64(1000), address, ctypes.c_uint32(_FACTOR), blocks=_BLOCKS, threads=_THREADS)
    cuda.call("cuCtxSynchronize")
    cuda.call("cuMemcpyDtoH_v2", values, address, size)
    cuda.call("cuMemFree_v2", address)
    for index, got in enumerate(values):
        expected = (given[index] * _FACTOR + index) % (1 << 32)
        if got != expected:
            raise CudaError(f"the kernel gave a wrong result: element {index} is {got}, not {expected}")


def fill(cuda: Cuda, most: int) -> tuple[int, bool]:
    """The bytes that it took, and whether CUDA refused 2 MiB more before it had `most`."""
    taken = 0
    for step in (1024 * MIB, 64 * MIB, 2 * MIB):
        while taken + step <= most:
            try:
                cuda.allocate(step)
            except CudaError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
                break
            taken += step
    return taken, taken + 2 * MIB <= most


def drop_capabilities() -> None:
    """As in a tenant's container, whether or not that runs as root."""
    if ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(_CAPABILITIES_VERSION, 0), (ctypes.c_uint32 * 6)()):
        raise OSError("cannot drop the process's capabilities")


def keep_data(cuda: Cuda, mib: int) -> None:
    """Writes data to the GPU, makes the file `idle`, and makes no call until there is a file `wake`.

    Raises CudaError unless the data is intact then, and a kernel still works.
    """
    data = os.urandom(mib * MIB)
    size = ctypes.c_size_t(len(data))
    address = cuda.allocate(size.value)
    cuda.call("cuMemcpyHtoD_v2", address, data, size)
    os.close(os.open("idle", os.O_CREAT))
    while not os.path.exists("wake"):
        time.sleep(0.01)
    found = ctypes.create_string_buffer(size.value)
    cuda.call("cuMemcpyDtoH_v2", found, address, size)
    if found.raw != data:
        raise CudaError("its data was not intact after it was resumed")
    compute(cuda)


def run(fill_mib: int, keep_mib: int = 0) -> dict[str, Any]:
    """`free_bytes` is what the context and the kernel have left, before any filling."""
    report: dict[str, Any] = {"ok": False, "error": None, "pid": os.getpid()}
    report |= {"uuid": None, "total_bytes": None, "free_bytes": None, "filled_bytes": 0, "refused": False}
    try:
        if keep_mib:
            drop_capabilities()
        cuda = Cuda()
        report["uuid"] = cuda.uuid()
        compute(cuda)
        if keep_mib:
            keep_data(cuda, keep_mib)
        report["free_bytes"], report["total_bytes"] = cuda.memory()
        report["filled_bytes"], report["refused"] = fill(cuda, fill_mib * MIB)
        report["ok"] = True
    except (CudaError, OSError, AttributeError) as error:
        report["error"] = str(error)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fill", type=int, default=0, metavar="MIB", help="take memory until refused, or this much")
    parser.add_argument("--keep", type=int, default=0, metavar="MIB", help="keep data through a pause, and compare it")
    parser.add_argument("--hold", action="store_true", help="keep the context and memory until standard input ends")
    options = parser.parse_args()
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # or the compiled kernel is left in the home directory
    report = run(options.fill, options.keep)
    print(json.dumps(report), flush=True)
    if options.hold and report["ok"]:
        sys.stdin.read()
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
