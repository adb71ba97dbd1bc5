/* Address ranges that do not overlap, in order. All zeros is an empty set. */
#pragma once

#include "driver.h"

struct range {
    uint64_t start, size;
    void *value;
};

struct ranges {
    struct range *items;
    size_t count, room;
};

#define FOR_RANGES(name, set) for (struct range *name = (set)->items; name != (set)->items + (set)->count; name++)

/* A change to the set spoils the pointers that these return. */
struct range *ranges_starting(const struct ranges *set, uint64_t start);
struct range *ranges_overlapping(const struct ranges *set, uint64_t start, uint64_t size);
void ranges_add(struct ranges *set, struct range range);
void ranges_remove(struct ranges *set, struct range *range);
struct ranges ranges_copy(const struct ranges *set);

/* For a set of free space: the lowest address that fits, or 0. */
uint64_t space_take(struct ranges *space, uint64_t size, uint64_t alignment);
void space_give(struct ranges *space, uint64_t start, uint64_t size);
/* The same for the process's device addresses. */
uint64_t address_take(uint64_t size, uint64_t alignment);
void address_give(uint64_t start, uint64_t size);

/* Small allocations are packed; the others have whole pages. */
static inline uint64_t alignment_of(uint64_t bytes) { return bytes > MIB ? PAGE : 512; }
