"""Takes memory until CUDA refuses or it has 8Gi, says what it got, and keeps it until its input ends."""

import ctypes
import json
import sys

CHUNK_MIB = 64
MOST_MIB = 8192
MULTIPROCESSOR_COUNT = 16

cuda = ctypes.CDLL(sys.argv[1])
context = ctypes.c_void_p()
pointer = ctypes.c_uint64()
multiprocessors = ctypes.c_int()
error = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context)
cuda.cuDeviceGetAttribute(ctypes.byref(multiprocessors), MULTIPROCESSOR_COUNT, 0)
taken = 0
while not error and taken < MOST_MIB:
    error = cuda.cuMemAlloc_v2(ctypes.byref(pointer), ctypes.c_size_t(CHUNK_MIB << 20))
    taken += 0 if error else CHUNK_MIB
print(json.dumps({"error": error, "mib": taken, "multiprocessors": multiprocessors.value}), flush=True)
sys.stdin.read()
