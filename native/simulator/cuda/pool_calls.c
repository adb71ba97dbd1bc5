/* The calls that manage pools, and those that allocate and free in a stream's order. */
#include "memory.h"

static struct pool *chosen[SIM_MAX_GPUS]; /* NULL: the default */

static struct pool *find(CUmemoryPool handle) {
    struct pool *pool = object_find(POOL, handle);
    return pool && !pool->destroyed ? pool : NULL;
}

static struct pool *pool_new(const CUmemPoolProps *properties, struct device *device) {
    struct pool *pool = object_new(POOL, sizeof *pool, NULL);
    pool->properties = *properties;
    pool->device = device;
    return pool;
}

static struct pool *default_pool(struct device *device, CUmemAllocationType type) {
    static struct pool *defaults[1 + SIM_MAX_GPUS][2]; /* the host's come first */
    struct pool **pool = &defaults[device ? 1 + device->ordinal : 0][type == CU_MEM_ALLOCATION_TYPE_MANAGED];
    if (!*pool) {
        CUmemPoolProps properties = {.allocType = type};
        properties.location.type = device ? CU_MEM_LOCATION_TYPE_DEVICE : CU_MEM_LOCATION_TYPE_HOST;
        properties.location.id = device ? device->ordinal : 0;
        *pool = pool_new(&properties, device);
        (*pool)->is_default = true;
    }
    return *pool;
}

static struct pool *current_pool(struct device *device, CUmemAllocationType type) {
    bool is_chosen = device && type == CU_MEM_ALLOCATION_TYPE_PINNED && chosen[device->ordinal];
    return is_chosen ? chosen[device->ordinal] : default_pool(device, type);
}

static CUresult locate(const CUmemLocation *location, CUmemAllocationType type, struct device **device) {
    bool managed = type == CU_MEM_ALLOCATION_TYPE_MANAGED;
    REQUIRE(location && (managed || type == CU_MEM_ALLOCATION_TYPE_PINNED), INVALID_VALUE);
    *device = NULL;
    return managed && location->type == CU_MEM_LOCATION_TYPE_NONE ? CUDA_SUCCESS : device_of(location, device);
}

static CUresult get(CUmemoryPool *handle, const CUmemLocation *location, CUmemAllocationType type, bool current) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE);
    struct device *device;
    TRY(locate(location, type, &device));
    *handle = (current ? current_pool : default_pool)(device, type)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type) {
    return get(handle, location, type, false);
}

CUresult cuMemGetMemPool(CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type) {
    return get(handle, location, type, true);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *handle, CUdevice ordinal) {
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal};
    return get(handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED, false);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *handle, CUdevice ordinal) {
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal};
    return get(handle, &location, CU_MEM_ALLOCATION_TYPE_PINNED, true);
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle) {
    ENTER();
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    struct pool *pool = find(handle);
    REQUIRE(pool && pool->device == device_at(ordinal), INVALID_VALUE);
    chosen[ordinal] = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    ENTER();
    REQUIRE(handle && properties, INVALID_VALUE);
    struct device *device;
    TRY(locate(&properties->location, properties->allocType, &device));
    *handle = pool_new(properties, device)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    ENTER();
    struct pool *pool = find(handle);
    REQUIRE(pool && !pool->is_default, INVALID_VALUE);
    if (pool->device && chosen[pool->device->ordinal] == pool)
        chosen[pool->device->ordinal] = NULL;
    pool->destroyed = true;
    pool_trim(pool, 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    ENTER();
    REQUIRE(find(handle), INVALID_VALUE);
    pool_trim(find(handle), keep);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    ENTER();
    struct pool *pool = find(handle);
    REQUIRE(pool && value && attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, INVALID_VALUE);
    pool->threshold = *(cuuint64_t *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    ENTER();
    const struct pool *pool = find(handle);
    REQUIRE(pool && value, INVALID_VALUE);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        *(cuuint64_t *)value = pool->threshold;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT)
        *(cuuint64_t *)value = pool->reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT)
        *(cuuint64_t *)value = pool->used;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

/* From the pool `*named`, or else from the current pool of the stream's device. */
static CUresult allocate(CUstream fallback, CUdeviceptr *out, size_t bytes, CUmemoryPool *named, CUstream handle) {
    ENTER();
    struct stream *stream;
    TRY(stream_use(fallback, handle, &stream));
    struct device *device = stream->object.context->device;
    struct pool *pool = named ? find(*named) : current_pool(device, CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE(out && pool, INVALID_VALUE);
    REQUIRE(bytes <= LARGEST, OUT_OF_MEMORY);
    if (!bytes) {
        *out = 0;
        return CUDA_SUCCESS;
    }
    if (stream->capture) {
        CUDA_MEM_ALLOC_NODE_PARAMS parameters = {.poolProps = pool->properties, .bytesize = bytes};
        TRY(graph_add_allocation(stream->capture->graph, &parameters));
        *out = parameters.dptr;
        return CUDA_SUCCESS;
    }
    uint64_t size = round_up(bytes, alignment_of(bytes)), address = address_take(size, alignment_of(bytes));
    REQUIRE(address, OUT_OF_MEMORY);
    if (!pool_take(pool, size, stream)) {
        address_give(address, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    allocation_add(address, size, (struct allocation){.bytes = size, .pool = pool});
    *out = address;
    return CUDA_SUCCESS;
}

static CUresult free_in_order(CUstream fallback, CUdeviceptr address, CUstream handle) {
    ENTER();
    struct stream *stream;
    TRY(stream_use(fallback, handle, &stream));
    if (!address)
        return CUDA_SUCCESS;
    return stream->capture ? graph_add_free(stream->capture->graph, address) : allocation_free(address, stream);
}

WITH_PTSZ(cuMemAllocAsync, (CUdeviceptr *address, size_t bytes, CUstream stream),
          allocate, address, bytes, NULL, stream)
WITH_PTSZ(cuMemAllocFromPoolAsync, (CUdeviceptr *address, size_t bytes, CUmemoryPool pool, CUstream stream),
          allocate, address, bytes, &pool, stream)
WITH_PTSZ(cuMemFreeAsync, (CUdeviceptr address, CUstream stream), free_in_order, address, stream)
