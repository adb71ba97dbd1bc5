/* Memory that is charged before CUDA is asked for it, and returned after CUDA has freed it. */
#pragma once

#include "memory/pools.h"

struct allocation {
    struct entry entry;
    struct gpu *gpu;
    uint64_t bytes;
    const void *owner; /* what it ends with: a context's own entry, the GPU for its primary context, or nothing */
    struct pool *pool;
    struct host_range on_host; /* of managed memory: what follows `bytes`, if its end is not 0 */
    unsigned references;       /* of virtual memory: its handles, and with `mappings` its mappings */
    unsigned mappings;
};

/* False if it does not fit. `*allocation` is NULL if there is no limit. */
bool reserve(struct gpu *gpu, uint64_t bytes, struct allocation **allocation);
/* The same on the current context's device, until that context ends. */
bool reserve_in_context(uint64_t bytes, struct allocation **allocation);
/* Files it under `key` if CUDA's `status` is success, and gives it back otherwise. */
CUresult keep(struct table *table, struct allocation *allocation, CUresult status, uint64_t key);

/* For one that was withdrawn: gives it back if CUDA's `status` is success, and files it again otherwise. */
CUresult release(struct table *table, struct allocation *allocation, CUresult status);
void explain_refused_context(struct gpu *gpu);

/* For callers that hold the state's lock. */
void give_back(struct allocation *allocation);
void give_back_all_of(const void *owner);
bool charge_primary_context(struct gpu *gpu);
