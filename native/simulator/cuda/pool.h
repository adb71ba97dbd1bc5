/* What a pool reserves, caches and gives back. It counts bytes, so it never fragments. */
#pragma once

#include "graph_memory.h"

struct pool {
    struct object object;
    CUmemPoolProps properties;
    struct device *device; /* NULL on the host */
    bool is_default, destroyed;
    uint64_t reserved, used, threshold;
    uint64_t held_bytes;
    struct held *held; /* freed on streams that had work left */
};

bool pool_take(struct pool *pool, uint64_t bytes, const struct stream *stream);
void pool_give(struct pool *pool, uint64_t bytes, const struct stream *stream);
/* Deletes a destroyed pool once it holds nothing. */
void pool_trim(struct pool *pool, uint64_t keep);
void pools_give_up(const struct device *device);
/* The pools' and the graphs'. */
void caches_give_up(struct device *device);
/* Waits as wait_for does. Pools then give up what they hold beyond their thresholds. */
void synchronize(struct mark mark);
