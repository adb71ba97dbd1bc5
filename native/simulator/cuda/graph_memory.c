#include "graph_memory.h"

static struct ranges owners; /* the addresses of all arenas */

static struct cache {
    uint64_t mapped, most_mapped; /* the most needed at once: since the last trim, and ever */
    uint64_t live;                /* in allocations that have outlived their launch */
    uint64_t busy;                /* cannot be trimmed before `busy_until` */
    struct mark busy_until;
} caches[SIM_MAX_GPUS];

static struct arena *made(struct arena **arena) {
    if (!*arena) {
        *arena = must(calloc(1, sizeof **arena));
        (*arena)->references = 1;
    }
    return *arena;
}

CUdeviceptr arena_allocate(struct arena **arena, struct device *device, uint64_t bytes) {
    uint64_t alignment = alignment_of(bytes), size = round_up(bytes, alignment);
    uint64_t address = *arena ? space_take(&(*arena)->freed[device->ordinal], size, alignment) : 0;
    if (!address) {
        if (!(address = address_take(size, alignment)))
            return 0;
        ranges_add(&owners, (struct range){address, size, made(arena)});
        (*arena)->demand.footprint[device->ordinal] += size;
    }
    ranges_add(&(*arena)->demand.kept, (struct range){address, size, device});
    return address;
}

bool arena_free(struct arena **arena, CUdeviceptr address) {
    const struct range *owned = ranges_overlapping(&owners, address, 1);
    struct arena *owner = owned ? owned->value : NULL;
    struct range *kept = owner ? ranges_starting(&owner->demand.kept, address) : NULL;
    if (!kept)
        return false;
    if (owner == *arena) {
        space_give(&owner->freed[((struct device *)kept->value)->ordinal], address, kept->size);
        ranges_remove(&owner->demand.kept, kept);
        return true;
    }
    struct ranges *foreign = &made(arena)->demand.foreign;
    if (ranges_overlapping(foreign, address, kept->size))
        return false;
    ranges_add(foreign, *kept);
    return true;
}

void arena_release(struct arena *arena) {
    if (--arena->references)
        return;
    for (size_t i = owners.count; i--;)
        if (owners.items[i].value == arena) {
            address_give(owners.items[i].start, owners.items[i].size);
            ranges_remove(&owners, &owners.items[i]);
        }
    for (unsigned i = 0; i < SIM_MAX_GPUS; i++)
        free(arena->freed[i].items);
    free(arena->demand.kept.items);
    free(arena->demand.foreign.items);
    free(arena);
}

bool graph_memory_grow(struct device *device, uint64_t bytes) {
    struct cache *cache = &caches[device->ordinal];
    bytes += cache->live;
    if (bytes <= cache->mapped)
        return true;
    if (!device_take(device, round_up(bytes, CACHE_STEP) - round_up(cache->mapped, CACHE_STEP)))
        return false;
    cache->mapped = bytes;
    cache->most_mapped = MAX(cache->most_mapped, bytes);
    return true;
}

void graph_memory_use(const struct device *device, uint64_t bytes, struct mark until) {
    struct cache *cache = &caches[device->ordinal];
    bytes += cache->live;
    bool still_busy = timeline_left(cache->busy_until);
    cache->busy = still_busy ? MAX(cache->busy, bytes) : bytes;
    if (!still_busy || timeline_left(until) > timeline_left(cache->busy_until))
        cache->busy_until = until;
}

void graph_memory_take(struct arena *arena, const struct device *device, uint64_t bytes) {
    caches[device->ordinal].live += bytes;
    arena->references++;
}

void graph_memory_give(struct arena *arena, const struct device *device, uint64_t bytes, const struct stream *stream) {
    if (stream)
        graph_memory_use(device, 0, stream_end(stream));
    caches[device->ordinal].live -= bytes;
    arena_release(arena);
}

void graph_memory_trim(struct device *device) {
    struct cache *cache = &caches[device->ordinal];
    uint64_t kept = MIN(cache->mapped, MAX(cache->live, timeline_left(cache->busy_until) ? cache->busy : 0));
    device_give(device, round_up(cache->mapped, CACHE_STEP) - round_up(kept, CACHE_STEP));
    cache->mapped = kept;
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal) {
    ENTER();
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    graph_memory_trim(device_at(ordinal));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void *value) {
    ENTER();
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    const struct cache *cache = &caches[ordinal];
    const uint64_t values[] = {
        [CU_GRAPH_MEM_ATTR_USED_MEM_CURRENT] = cache->mapped,
        [CU_GRAPH_MEM_ATTR_USED_MEM_HIGH] = cache->most_mapped,
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT] = round_up(cache->mapped, CACHE_STEP),
        [CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH] = round_up(cache->most_mapped, CACHE_STEP),
    };
    REQUIRE(value && attribute < COUNT_OF(values), INVALID_VALUE);
    *(cuuint64_t *)value = values[attribute];
    return CUDA_SUCCESS;
}
