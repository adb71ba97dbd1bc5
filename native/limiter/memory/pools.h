/* Memory that CUDA caches: in the pools of asynchronous allocations, and on each device for graphs.
 *
 * What a cache has reserved is lost to neighbours whether it is in use or not, so that is what it is charged.
 */
#pragma once

#include "state/state.h"

struct pool {
    struct pool *next;
    CUmemoryPool handle; /* NULL for a device's cache for graphs */
    CUdevice device;
    struct gpu *gpu;
    uint64_t in_use, charged;
    uint64_t threshold; /* up to which it keeps its reserve when the program waits for the GPU */
    unsigned requests;  /* under way, each of which will see whether the pool's growth fits */
    bool destroyed;
};

/* Work that makes a pool grow, on `stream`, and how to take it back if that needs anything. */
struct pool_request {
    CUresult (*make)(const struct pool_request *);
    void (*unmake)(const struct pool_request *);
    uint64_t bytes;
    CUstream stream;
};

/* Each is NULL for a pool whose memory is not limited. `pool_on` makes the entry that it does not find. */
struct pool *pool_with_handle(CUmemoryPool handle);
struct pool *pool_on(CUdevice device, CUmemoryPool handle);
/* The one that a stream's asynchronous allocations come from. Asking CUDA takes four calls, so it is remembered. */
struct pool *pool_of_stream(CUstream stream);
/* Before a stream is destroyed, since another stream may then be given the same handle. */
void forget_pool_of_stream(CUstream stream);
/* On success the bytes are in use until they are put back. */
CUresult pool_allocate(struct pool *pool, const struct pool_request *request);
CUresult with_pools_settled(CUresult status);

/* For callers that hold the state's lock. */
void pool_put_back(struct pool *pool, uint64_t bytes);
void pools_settle(void);
/* As budget_take, but has this process's caches give up what they can before it fails. */
bool charge(struct gpu *gpu, uint64_t bytes);
/* When a device's pool changes or a context ends. */
void forget_pools_of_streams(void);
