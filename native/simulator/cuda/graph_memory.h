/* A graph has its addresses from the start, but memory only from its device's cache, at an upload or a launch. */
#pragma once

#include "ranges.h"
#include "context.h"

#define CACHE_STEP (32 * MIB) /* by which pools and the graphs' cache grow and shrink */

/* What a launch does to memory. */
struct demand {
    uint64_t footprint[SIM_MAX_GPUS]; /* by device ordinal */
    struct ranges kept;               /* allocated and not freed; the values are devices */
    struct ranges foreign;            /* other graphs' allocations that it frees */
};

/* A graph's addresses. They outlive it while its executable or one of its allocations does. */
struct arena {
    unsigned references;
    bool instantiated;
    struct ranges freed[SIM_MAX_GPUS];
    struct demand demand;
};

/* The first two make the arena if there is none. */
CUdeviceptr arena_allocate(struct arena **arena, struct device *device, uint64_t bytes);
bool arena_free(struct arena **arena, CUdeviceptr address);
void arena_release(struct arena *arena);
/* Makes the cache hold `bytes` beside the allocations that have outlived their launch. */
bool graph_memory_grow(struct device *device, uint64_t bytes);
/* A launch uses that much of it until the mark. */
void graph_memory_use(const struct device *device, uint64_t bytes, struct mark until);
/* For an allocation that outlives its launch. */
void graph_memory_take(struct arena *arena, const struct device *device, uint64_t bytes);
void graph_memory_give(struct arena *arena, const struct device *device, uint64_t bytes, const struct stream *stream);
void graph_memory_trim(struct device *device);
