/* Copies between the host and a device. They wait for the default stream, and take no time of their own. */
#include "memory.h"

static CUresult copy(CUstream fallback, CUdeviceptr address, const void *from_host, void *to_host, size_t bytes) {
    ENTER();
    struct stream *stream;
    TRY(stream_use(fallback, NULL, &stream));
    wait_for(stream_end(stream));
    void *contents = contents_at(address, bytes);
    REQUIRE(contents && (from_host || to_host), INVALID_VALUE);
    memcpy(to_host ?: contents, from_host ?: contents, bytes);
    return CUDA_SUCCESS;
}

#define WITH_PTDS(name, parameters, ...)                                     \
    CUresult name parameters { return copy(CU_STREAM_LEGACY, __VA_ARGS__); } \
    CUresult name##_ptds parameters { return copy(CU_STREAM_PER_THREAD, __VA_ARGS__); }

WITH_PTDS(cuMemcpyHtoD_v2, (CUdeviceptr to, const void *from, size_t bytes), to, from, NULL, bytes)
WITH_PTDS(cuMemcpyDtoH_v2, (void *to, CUdeviceptr from, size_t bytes), from, NULL, to, bytes)
