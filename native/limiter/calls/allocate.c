/* Pointers and arrays. */
#include <stdlib.h>

#include "memory/allocations.h"
#include "memory/sizes.h"

/* `made` is where CUDA's `call` puts the pointer or handle. */
#define ALLOCATE(table, bytes, made, call)       \
    struct allocation *allocation;               \
    if (!reserve_in_context(bytes, &allocation)) \
        return CUDA_ERROR_OUT_OF_MEMORY;         \
    CUresult status = call;                      \
    return keep(&state.table, allocation, status, status == CUDA_SUCCESS ? (uint64_t)*made : 0)

#define FREE(table, key, call)                                             \
    struct allocation *allocation = withdraw(&state.table, (uint64_t)key); \
    return release(&state.table, allocation, call)

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    ALLOCATE(pointers, allocation_size(bytes), pointer, REAL(cuMemAlloc_v2)(pointer, bytes));
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height, unsigned element) {
    ALLOCATE(pointers, pitched_size(width, height), pointer,
             REAL(cuMemAllocPitch_v2)(pointer, pitch, width, height, element));
}

CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    if (!flat)
        return REAL(cuArrayCreate_v2)(array, flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width, flat->Height, 0, flat->Format, flat->NumChannels, 0};
    ALLOCATE(arrays, array_size(&shape, 1), array, REAL(cuArrayCreate_v2)(array, flat));
}

CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    ALLOCATE(arrays, shape ? array_size(shape, 1) : 0, array, REAL(cuArray3DCreate_v2)(array, shape));
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    ALLOCATE(mipmaps, shape ? array_size(shape, levels) : 0, array, REAL(cuMipmappedArrayCreate)(array, shape, levels));
}

CUresult cuMemFree_v2(CUdeviceptr pointer) { FREE(pointers, pointer, REAL(cuMemFree_v2)(pointer)); }
CUresult cuArrayDestroy(CUarray array) { FREE(arrays, array, REAL(cuArrayDestroy)(array)); }
CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) { FREE(mipmaps, array, REAL(cuMipmappedArrayDestroy)(array)); }

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    FREE(pointers, pointer, REAL(cuMemFreeAsync)(pointer, stream));
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream) {
    FREE(pointers, pointer, REAL(cuMemFreeAsync_ptsz)(pointer, stream));
}

struct async {
    struct pool_request request;
    CUdeviceptr *pointer;
    const CUmemoryPool *pool; /* NULL if the call names none */
};

static CUresult make(const struct pool_request *request) {
    const struct async *async = (const struct async *)request;
    if (async->pool)
        return REAL(cuMemAllocFromPoolAsync)(async->pointer, request->bytes, *async->pool, request->stream);
    return REAL(cuMemAllocAsync)(async->pointer, request->bytes, request->stream);
}

static void unmake(const struct pool_request *request) {
    CUdeviceptr *pointer = ((const struct async *)request)->pointer;
    REAL(cuMemFreeAsync)(*pointer, request->stream);
    *pointer = 0;
}

static struct pool *pool_for(const struct async *async) {
    /* In a capture it only becomes a node, which is charged when its graph runs. */
    if (!async->request.bytes || (PEEK(state.capture_count) && is_capturing(async->request.stream)))
        return NULL;
    return async->pool ? pool_with_handle(*async->pool) : pool_of_stream(async->request.stream);
}

static CUresult allocate_async(CUdeviceptr *pointer, size_t bytes, const CUmemoryPool *handle, CUstream stream) {
    struct async async = {{make, unmake, bytes, stream}, pointer, handle};
    struct pool *pool = pool_for(&async);
    if (!pool)
        return make(&async.request);
    struct allocation *allocation = malloc(sizeof *allocation);
    CUresult status = allocation ? pool_allocate(pool, &async.request) : CUDA_ERROR_OUT_OF_MEMORY;
    if (status != CUDA_SUCCESS) {
        free(allocation);
        return status;
    }
    *allocation = (struct allocation){.bytes = bytes, .pool = pool};
    return keep(&state.pointers, allocation, status, *pointer);
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    return allocate_async(pointer, bytes, NULL, legacy(stream));
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUstream stream) {
    return allocate_async(pointer, bytes, NULL, per_thread(stream));
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return allocate_async(pointer, bytes, &pool, legacy(stream));
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool, CUstream stream) {
    return allocate_async(pointer, bytes, &pool, per_thread(stream));
}
