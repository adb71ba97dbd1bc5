/* Device memory. The bytes are counted, and an allocation has contents from when they are first used. */
#pragma once

#include "capture.h"
#include "pool.h"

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

/* Gives up the process's cached memory before it fails. */
bool memory_take(struct device *device, uint64_t bytes);
/* For an allocation that goes with its context. */
bool context_take(struct context *context, uint64_t bytes);
void context_give(struct context *context, uint64_t bytes);
void allocation_add(CUdeviceptr address, uint64_t size, struct allocation allocation);
const struct allocation *allocation_at(CUdeviceptr address);
/* NULL unless one allocation has all those bytes. */
void *contents_at(CUdeviceptr address, uint64_t bytes);
/* In the order of `stream`, or at once if that is NULL. */
CUresult allocation_free(CUdeviceptr address, const struct stream *stream);
bool any_allocation_is_managed(void);
/* In the first word of each allocation that has contents. */
void allocations_flip(uint32_t bits);
/* Whether physical memory has ever been exported. */
extern bool has_exported;
void allocations_drop(const struct context *context);
const struct range *allocation_around(CUdeviceptr address);
