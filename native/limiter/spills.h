/* The ranges of managed memory that have no room in the share, and are kept on the host. Callers hold the books. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spill {
    uint64_t start, end;
};

/* In order. All zeros is an empty set. */
struct spills {
    struct spill *items;
    size_t count, room;
};

/* False if the host is out of memory. */
bool spills_add(struct spills *spills, struct spill spill);
void spills_remove(struct spills *spills, struct spill spill);
/* How many of the bytes from `start` on lie before the first range. */
uint64_t bytes_before_spill(const struct spills *spills, uint64_t start, uint64_t bytes);
