#include "memory/pools.h"

#include <stdlib.h>

#include "amounts.h"
#include "memory/budget.h"
#include "state/room.h"

#define LONGEST_WAIT (2 * SECOND) /* for earlier frees, whose streams may be waiting for this very thread */

/* Called in pairs, around what would otherwise spoil a capture in any thread. */
static void swap_capture_mode(CUstreamCaptureMode *mode) { REAL(cuThreadExchangeStreamCaptureMode)(mode); }

static uint64_t reserved_by(const struct pool *pool) {
    cuuint64_t bytes = 0;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool any_captures = PEEK(state.capture_count);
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
    for (struct pool **link = &state.pools, *pool; (pool = *link);) {
        uint64_t reserved = pool->requests ? least(reserved_by(pool), pool->charged) : reserved_by(pool);
        if (reserved > pool->charged)
            budget_force(pool->gpu, reserved - pool->charged);
        else
            budget_return(pool->gpu, pool->charged - reserved);
        if (!pool->handle && reserved < pool->charged)
            state.uploads.series++;
        pool->charged = reserved;
        slack |= has_slack(pool);
        if (pool->destroyed && !pool->in_use && !pool->requests) {
            *link = pool->next;
            free(pool);
        } else {
            link = &pool->next;
        }
    }
    POKE(state.pools_have_slack, slack);
}

static void trim(const struct gpu *gpu) {
    if (!state.pools)
        return;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    swap_capture_mode(&mode);
    for (const struct pool *pool = state.pools; pool; pool = pool->next)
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
    struct pool *pool = state.pools;
    while (pool && (pool->destroyed || pool->handle != handle || (!handle && pool->device != device)))
        pool = pool->next;
    return pool;
}

struct pool *pool_with_handle(CUmemoryPool handle) {
    lock_state();
    struct pool *pool = handle ? find(-1, handle) : NULL;
    unlock_state();
    return pool;
}

struct pool *pool_on(CUdevice device, CUmemoryPool handle) {
    struct gpu *gpu = gpu_of_device(device);
    if (!gpu)
        return NULL;
    lock_state();
    struct pool *pool = find(device, handle);
    if (!pool && (pool = malloc(sizeof *pool))) {
        *pool = (struct pool){.next = state.pools, .handle = handle, .device = device, .gpu = gpu};
        state.pools = pool;
    }
    unlock_state();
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
    lock_state();
    uint64_t charged = pool->charged;
    bool fits = has_room(pool, bytes);
    if (!fits) {
        trim(pool->gpu);
        charged = pool->charged;
        fits = has_room(pool, bytes);
        room_ask(pool->gpu, 0);
        asked.is_refused = !fits;
    }
    /* CUDA may grow a pool whose charge covers the request, as when what it has is yet to be freed by another stream. */
    if (fits && room_margin(pool->gpu))
        room_ask(pool->gpu, minus(bytes, pool->charged - charged));
    pool->in_use += fits ? bytes : 0;
    pool->requests += fits;
    unlock_state();
    return fits;
}

void pool_put_back(struct pool *pool, uint64_t bytes) {
    pool->in_use -= bytes;
    if (pool->destroyed)
        pools_settle();
    else if (has_slack(pool))
        POKE(state.pools_have_slack, true);
}

/* Freed memory can be given up only once the host has seen the work before the free end. */
static void wait_for_stream(CUstream stream, uint64_t deadline) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    swap_capture_mode(&mode);
    CUresult status;
    while ((status = REAL(cuStreamQuery)(stream)) == CUDA_ERROR_NOT_READY && now() < deadline)
        sleep_for(MILLISECOND);
    if (status == CUDA_SUCCESS)
        REAL(cuStreamSynchronize)(stream);
    swap_capture_mode(&mode);
}

/* Whether the pool still has that much in reserve, which work on other streams has yet to free. */
static bool take_back(struct pool *pool, uint64_t bytes) {
    lock_state();
    pool->requests--;
    pool->in_use -= bytes;
    trim(pool->gpu);
    bool may_come_free = minus(pool->charged, pool->in_use) >= bytes;
    unlock_state();
    return may_come_free;
}

/* Only afterwards does it show whether CUDA could use what the pool had, or made it grow. */
CUresult pool_allocate(struct pool *pool, const struct pool_request *request) {
    for (uint64_t pause = 0, deadline = 0; set_aside(pool, request->bytes); pause = 2 * pause + 10 * MILLISECOND) {
        CUresult status = request->make(request);
        lock_state();
        bool fits = status == CUDA_SUCCESS && cover(pool, reserved_by(pool), budget_take_afterwards);
        pool->requests -= fits;
        unlock_state();
        if (fits)
            return status;
        deadline = deadline ? deadline : now() + LONGEST_WAIT;
        if (status == CUDA_SUCCESS && request->unmake)
            request->unmake(request);
        if (status == CUDA_SUCCESS)
            wait_for_stream(request->stream, deadline);
        bool may_come_free = take_back(pool, request->bytes);
        if (status != CUDA_SUCCESS)
            return status;
        if (now() >= deadline || (pause && !may_come_free))
            break;
        sleep_for(least(pause, minus(deadline, now())));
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
    lock_state();
    pools_settle();
    unlock_state();
    return status;
}

/* Marked first, so that no other thread asks CUDA about a pool that is gone. */
CUresult cuMemPoolDestroy(CUmemoryPool handle) {
    lock_state();
    struct pool *pool = handle ? find(-1, handle) : NULL;
    if (pool) {
        pool->destroyed = true;
        pool->in_use++; /* keeps the entry until the outcome is known */
        forget_pools_of_streams();
    }
    unlock_state();
    CUresult status = REAL(cuMemPoolDestroy)(handle);
    if (!pool)
        return status;
    lock_state();
    pool->destroyed = status == CUDA_SUCCESS;
    pool->in_use--;
    forget_pools_of_streams();
    unlock_state();
    return with_pools_settled(status);
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value) {
    CUresult status = REAL(cuMemPoolSetAttribute)(handle, attribute, value);
    if (status != CUDA_SUCCESS || attribute != CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        return status;
    lock_state();
    struct pool *pool = handle ? find(-1, handle) : NULL;
    if (pool)
        pool->threshold = *(const cuuint64_t *)value;
    unlock_state();
    return with_pools_settled(status);
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, size_t keep) {
    return with_pools_settled(REAL(cuMemPoolTrimTo)(handle, keep));
}
CUresult cuDeviceGraphMemTrim(CUdevice device) { return with_pools_settled(REAL(cuDeviceGraphMemTrim)(device)); }

struct stream_pool {
    struct entry entry;
    struct pool *pool;
};

/* A default stream is that of the current context, and so is filed under it. */
static uint64_t key_of(CUstream stream) {
    if (!is_default(stream))
        return 2 * (uintptr_t)stream;
    CUcontext context = NULL;
    REAL(cuCtxGetCurrent)(&context);
    return 2 * (uintptr_t)context + 1;
}

static struct pool *ask_for_pool(CUstream stream) {
    CUcontext context;
    CUmemoryPool handle;
    CUdevice device = device_of_stream(stream, &context);
    return device >= 0 && REAL(cuDeviceGetMemPool)(&handle, device) == CUDA_SUCCESS ? pool_on(device, handle) : NULL;
}

struct pool *pool_of_stream(CUstream stream) {
    uint64_t key = key_of(stream);
    lock_state();
    struct stream_pool *known = table_find(&state.stream_pools, key);
    struct pool *pool = known ? known->pool : NULL;
    uint64_t changes = state.pool_changes;
    unlock_state();
    if (known || !(pool = ask_for_pool(stream)))
        return pool;
    lock_state();
    if (changes == state.pool_changes && !table_find(&state.stream_pools, key) && (known = malloc(sizeof *known))) {
        *known = (struct stream_pool){{.key = key}, pool};
        table_add(&state.stream_pools, &known->entry);
    }
    unlock_state();
    return pool;
}

void forget_pool_of_stream(CUstream stream) { free(withdraw(&state.stream_pools, key_of(stream))); }

void forget_pools_of_streams(void) {
    state.pool_changes++;
    for (struct entry *entry = table_empty(&state.stream_pools), *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
}

static CUresult changed(CUresult status) {
    lock_state();
    forget_pools_of_streams();
    unlock_state();
    return status;
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
    return changed(REAL(cuDeviceSetMemPool)(device, handle));
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool handle) {
    return changed(REAL(cuMemSetMemPool)(location, type, handle));
}
