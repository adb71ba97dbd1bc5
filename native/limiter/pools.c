#include "pools.h"

#include <stdlib.h>

#include "amounts.h"
#include "budget.h"
#include "stream_pools.h"

#define LONGEST_WAIT (2 * SECOND) /* for earlier frees, whose streams may be waiting for this very thread */

/* Called in pairs, around what would otherwise spoil a capture in any thread. */
static void swap_capture_mode(CUstreamCaptureMode *mode) { REAL(cuThreadExchangeStreamCaptureMode)(mode); }

static uint64_t reserved_by(const struct pool *pool) {
    cuuint64_t bytes = 0;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool any_captures = PEEK(books.capture_count);
    if (any_captures)
        swap_capture_mode(&mode);
    if (!pool->handle)
        REAL(cuDeviceGetGraphMemAttribute)(pool->device, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, &bytes);
    else if (!pool->destroyed)
        REAL(cuMemPoolGetAttribute)(pool->handle, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &bytes);
    if (any_captures)
        swap_capture_mode(&mode);
    return most(bytes, pool->in_use);
}

static bool has_slack(const struct pool *pool) {
    return pool->handle && pool->charged > most(pool->in_use, pool->threshold);
}

void pools_settle(void) {
    bool slack = false;
    for (struct pool **link = &books.pools, *pool; (pool = *link);) {
        uint64_t reserved = pool->draws ? least(reserved_by(pool), pool->charged) : reserved_by(pool);
        if (reserved > pool->charged)
            budget_force(pool->gpu, reserved - pool->charged);
        else
            budget_return(pool->gpu, pool->charged - reserved);
        if (!pool->handle && reserved < pool->charged)
            books.uploads.series++;
        pool->charged = reserved;
        slack |= has_slack(pool);
        if (pool->destroyed && !pool->in_use && !pool->draws) {
            *link = pool->next;
            free(pool);
        } else {
            link = &pool->next;
        }
    }
    POKE(books.pools_have_slack, slack);
}

static void trim(const struct gpu *gpu) {
    if (!books.pools)
        return;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    swap_capture_mode(&mode);
    for (const struct pool *pool = books.pools; pool; pool = pool->next)
        if (pool->gpu == gpu && !pool->handle)
            REAL(cuDeviceGraphMemTrim)(pool->device);
        else if (pool->gpu == gpu && !pool->destroyed)
            REAL(cuMemPoolTrimTo)(pool->handle, 0);
    swap_capture_mode(&mode);
    pools_settle();
}

bool charge(struct gpu *gpu, uint64_t bytes) {
    if (budget_take(gpu, bytes))
        return true;
    trim(gpu);
    return budget_take(gpu, bytes);
}

static struct pool *find(CUdevice device, CUmemoryPool handle) {
    struct pool *pool = books.pools;
    while (pool && (pool->destroyed || pool->handle != handle || (!handle && pool->device != device)))
        pool = pool->next;
    return pool;
}

struct pool *pool_with_handle(CUmemoryPool handle) {
    lock_books();
    struct pool *pool = handle ? find(-1, handle) : NULL;
    unlock_books();
    return pool;
}

struct pool *pool_on(CUdevice device, CUmemoryPool handle) {
    struct gpu *gpu = gpu_of_device(device);
    if (!gpu)
        return NULL;
    lock_books();
    struct pool *pool = find(device, handle);
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.next = books.pools, .handle = handle, .device = device, .gpu = gpu};
        books.pools = pool;
    }
    unlock_books();
    return pool;
}

static bool cover(struct pool *pool, uint64_t bytes, bool (*take)(struct gpu *, uint64_t)) {
    if (bytes > pool->charged && !take(pool->gpu, bytes - pool->charged))
        return false;
    pool->charged = most(pool->charged, bytes);
    return true;
}

/* What a pool has been left with beyond the limit is not for use. */
static bool has_room(struct pool *pool, uint64_t bytes) {
    return !budget_is_overdrawn(pool->gpu) && cover(pool, plus(pool->in_use, bytes), budget_take);
}

static bool set_aside(struct pool *pool, uint64_t bytes) {
    lock_books();
    bool fits = has_room(pool, bytes);
    if (!fits) {
        trim(pool->gpu);
        fits = has_room(pool, bytes);
    }
    pool->in_use += fits ? bytes : 0;
    pool->draws += fits;
    unlock_books();
    return fits;
}

void pool_put_back(struct pool *pool, uint64_t bytes) {
    pool->in_use -= bytes;
    if (pool->destroyed)
        pools_settle();
    else if (has_slack(pool))
        POKE(books.pools_have_slack, true);
}

/* Freed memory can be given up only once the host has seen the work before the free end. */
static void wait_for_stream(CUstream stream, uint64_t deadline) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    swap_capture_mode(&mode);
    CUresult status;
    while ((status = REAL(cuStreamQuery)(stream)) == CUDA_ERROR_NOT_READY && now() < deadline)
        doze(MILLISECOND);
    if (status == CUDA_SUCCESS)
        REAL(cuStreamSynchronize)(stream);
    swap_capture_mode(&mode);
}

/* Whether the pool still has that much in reserve, which work on other streams has yet to free. */
static bool take_back(struct pool *pool, uint64_t bytes) {
    lock_books();
    pool->draws--;
    pool->in_use -= bytes;
    trim(pool->gpu);
    bool may_come_free = minus(pool->charged, pool->in_use) >= bytes;
    unlock_books();
    return may_come_free;
}

/* Only afterwards does it show whether CUDA could use what the pool had, or made it grow. */
CUresult pool_draw(struct pool *pool, const struct draw *draw) {
    for (uint64_t pause = 0, deadline = 0; set_aside(pool, draw->bytes); pause = 2 * pause + 10 * MILLISECOND) {
        CUresult status = draw->make(draw);
        lock_books();
        bool fits = status == CUDA_SUCCESS && cover(pool, reserved_by(pool), budget_take_afterwards);
        pool->draws -= fits;
        unlock_books();
        if (fits)
            return status;
        deadline = deadline ? deadline : now() + LONGEST_WAIT;
        if (status == CUDA_SUCCESS && draw->unmake)
            draw->unmake(draw);
        if (status == CUDA_SUCCESS)
            wait_for_stream(draw->stream, deadline);
        bool may_come_free = take_back(pool, draw->bytes);
        if (status != CUDA_SUCCESS)
            return status;
        if (now() >= deadline || (pause && !may_come_free))
            break;
        doze(least(pause, minus(deadline, now())));
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult noted(CUresult status, const CUmemoryPool *handle, CUdevice device) {
    if (status == CUDA_SUCCESS)
        pool_on(device, *handle);
    return status;
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties) {
    CUdevice device = properties ? device_at(&properties->location, properties->allocType) : -1;
    return noted(REAL(cuMemPoolCreate)(handle, properties), handle, device);
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *handle, CUdevice device) {
    return noted(REAL(cuDeviceGetDefaultMemPool)(handle, device), handle, device);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *handle, CUdevice device) {
    return noted(REAL(cuDeviceGetMemPool)(handle, device), handle, device);
}

CUresult cuMemGetDefaultMemPool(CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type) {
    return noted(REAL(cuMemGetDefaultMemPool)(handle, location, type), handle, device_at(location, type));
}

CUresult cuMemGetMemPool(CUmemoryPool *handle, CUmemLocation *location, CUmemAllocationType type) {
    return noted(REAL(cuMemGetMemPool)(handle, location, type), handle, device_at(location, type));
}

CUresult with_pools_settled(CUresult status) {
    lock_books();
    pools_settle();
    unlock_books();
    return status;
}

/* Marked first, so that no other thread asks CUDA about a pool that is gone. */
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    lock_books();
    struct pool *pool = handle ? find(-1, handle) : NULL;
    if (pool) {
        pool->destroyed = true;
        pool->in_use++; /* keeps the entry until the outcome is known */
        forget_pools_of_streams();
    }
    unlock_books();
    CUresult status = REAL(cuMemPoolDestroy)(handle);
    if (!pool)
        return status;
    lock_books();
    pool->destroyed = status == CUDA_SUCCESS;
    pool->in_use--;
    forget_pools_of_streams();
    unlock_books();
    return with_pools_settled(status);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    CUresult status = REAL(cuMemPoolSetAttribute)(handle, attribute, value);
    if (status != CUDA_SUCCESS || attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return status;
    lock_books();
    struct pool *pool = handle ? find(-1, handle) : NULL;
    if (pool)
        pool->threshold = *(const cuuint64_t *)value;
    unlock_books();
    return with_pools_settled(status);
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    return with_pools_settled(REAL(cuMemPoolTrimTo)(handle, keep));
}
CUresult cuDeviceGraphMemTrim(CUdevice device) { return with_pools_settled(REAL(cuDeviceGraphMemTrim)(device)); }
