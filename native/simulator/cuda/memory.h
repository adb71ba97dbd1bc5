/* Device memory. The bytes are counted, and an allocation has contents from when they are first used. */
#pragma once

#include "ranges.h"
#include "stream.h"

#define CACHE_STEP (32 * MIB) /* by which pools and the graphs' cache grow and shrink */

/* What cuMemFree and cuMemFreeAsync can free. It has one of the three owners. */
struct allocation {
    uint64_t bytes;
    bool is_managed, *on_device; /* by page, once any has been moved */
    struct context *context;
    struct pool *pool;
    struct arena *arena;
    struct device *device; /* for an arena's */
    char *contents;
};

/* memory.c */
uint64_t address_take(uint64_t size, uint64_t alignment);
void address_give(uint64_t start, uint64_t size);
void caches_give_up(struct device *device);
/* Gives up the process's cached memory before it fails. A NULL device is the host, which never runs out. */
bool memory_take(struct device *device, uint64_t bytes);
void memory_give(struct device *device, uint64_t bytes);
/* For an allocation that goes with its context. */
bool context_take(struct context *context, uint64_t bytes);
void context_give(struct context *context, uint64_t bytes);
void allocation_add(CUdeviceptr address, uint64_t size, struct allocation allocation);
const struct allocation *allocation_at(CUdeviceptr address);
/* NULL unless one allocation has all those bytes. */
void *contents_at(CUdeviceptr address, uint64_t bytes);
/* In the order of `stream`, or at once if that is NULL. */
CUresult allocation_free(CUdeviceptr address, const struct stream *stream);
void allocations_drop(const struct context *context);
const struct range *allocation_around(CUdeviceptr address);

/* Small allocations are packed; the others have whole pages. */
static inline uint64_t alignment_of(uint64_t bytes) { return bytes > MIB ? PAGE : 512; }

/* array.c */
void arrays_drop(const struct context *context);

/* pool.c */
struct pool {
    struct object object;
    CUmemPoolProps properties;
    struct device *device; /* NULL on the host */
    bool is_default, destroyed;
    uint64_t reserved, used, threshold;
    uint64_t held_bytes;
    struct held *held; /* freed on streams that had work left */
};

struct pool *pool_new(const CUmemPoolProps *properties, struct device *device);
bool pool_take(struct pool *pool, uint64_t bytes, const struct stream *stream);
void pool_give(struct pool *pool, uint64_t bytes, const struct stream *stream);
/* Deletes a destroyed pool once it holds nothing. */
void pool_trim(struct pool *pool, uint64_t keep);
void pools_release_excess(void);
void pools_give_up(const struct device *device);
