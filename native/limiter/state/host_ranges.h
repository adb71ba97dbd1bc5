/* Managed memory that has no room in the share, and is kept on the host. Callers hold the state's lock. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct host_range {
    uint64_t start, end;
};

/* In order. All zeros is an empty set. */
struct host_ranges {
    struct host_range *items;
    size_t count, room;
};

/* False if the host is out of memory. */
bool host_ranges_add(struct host_ranges *ranges, struct host_range range);
void host_ranges_remove(struct host_ranges *ranges, struct host_range range);
/* How many of the bytes from `start` on lie before the first range. */
uint64_t bytes_before_host_range(const struct host_ranges *ranges, uint64_t start, uint64_t bytes);
