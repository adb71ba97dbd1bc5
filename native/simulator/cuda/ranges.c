#include "ranges.h"

/* The index of the first range that ends after `address`. */
static size_t search(const struct ranges *set, uint64_t address) {
    size_t low = 0, high = set->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (set->items[middle].start + set->items[middle].size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct range *ranges_overlapping(const struct ranges *set, uint64_t start, uint64_t size) {
    size_t index = search(set, start);
    return index < set->count && set->items[index].start < start + size ? &set->items[index] : NULL;
}

struct range *ranges_starting(const struct ranges *set, uint64_t start) {
    struct range *range = ranges_overlapping(set, start, 1);
    return range && range->start == start ? range : NULL;
}

void ranges_add(struct ranges *set, struct range range) {
    if (set->count == set->room)
        set->items = must(reallocarray(set->items, set->room = 2 * set->room + 4, sizeof range));
    size_t index = search(set, range.start);
    memmove(set->items + index + 1, set->items + index, (set->count++ - index) * sizeof range);
    set->items[index] = range;
}

void ranges_remove(struct ranges *set, struct range *range) {
    memmove(range, range + 1, (set->items + --set->count - range) * sizeof *range);
}

struct ranges ranges_copy(const struct ranges *set) {
    struct ranges copy = {0};
    FOR_RANGES(range, set)
        ranges_add(&copy, *range);
    return copy;
}

uint64_t space_take(struct ranges *space, uint64_t size, uint64_t alignment) {
    FOR_RANGES(hole, space) {
        uint64_t start = (hole->start + alignment - 1) & -alignment, end = hole->start + hole->size;
        if (start + size > end)
            continue;
        struct range before = {hole->start, start - hole->start, NULL};
        struct range after = {start + size, end - start - size, NULL};
        ranges_remove(space, hole);
        if (before.size)
            ranges_add(space, before);
        if (after.size)
            ranges_add(space, after);
        return start;
    }
    return 0;
}

void space_give(struct ranges *space, uint64_t start, uint64_t size) {
    struct range *before = ranges_overlapping(space, start - 1, 1), *after = ranges_starting(space, start + size);
    if (before) {
        before->size += size + (after ? after->size : 0);
        if (after)
            ranges_remove(space, after);
    } else if (after) {
        *after = (struct range){start, size + after->size, NULL};
    } else {
        ranges_add(space, (struct range){start, size, NULL});
    }
}

#define FIRST_ADDRESS 0x200000000000ull
#define ADDRESS_SPACE 0x300000000000ull

static struct ranges addresses; /* the process's free ones */

uint64_t address_take(uint64_t size, uint64_t alignment) {
    if (!addresses.items)
        space_give(&addresses, FIRST_ADDRESS, ADDRESS_SPACE);
    return space_take(&addresses, size, alignment);
}

void address_give(uint64_t start, uint64_t size) { space_give(&addresses, start, size); }
