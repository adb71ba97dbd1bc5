#include "state/host_ranges.h"

#include <stdlib.h>
#include <string.h>

#include "amounts.h"

static size_t first_ending_after(const struct host_ranges *ranges, uint64_t address) {
    size_t low = 0;
    for (size_t high = ranges->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (ranges->items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool host_ranges_add(struct host_ranges *ranges, struct host_range range) {
    if (ranges->count == ranges->room) {
        struct host_range *items = realloc(ranges->items, (2 * ranges->room + 8) * sizeof *items);
        if (!items)
            return false;
        *ranges = (struct host_ranges){items, ranges->count, 2 * ranges->room + 8};
    }
    size_t index = first_ending_after(ranges, range.end);
    memmove(ranges->items + index + 1, ranges->items + index, (ranges->count++ - index) * sizeof range);
    ranges->items[index] = range;
    return true;
}

/* Two may end alike for a moment, when another thread is given addresses whose free has not been recorded yet. */
void host_ranges_remove(struct host_ranges *ranges, struct host_range range) {
    size_t index = first_ending_after(ranges, range.end - 1);
    while (index < ranges->count && ranges->items[index].start != range.start)
        index++;
    if (index < ranges->count)
        memmove(ranges->items + index, ranges->items + index + 1, (--ranges->count - index) * sizeof range);
}

uint64_t bytes_before_host_range(const struct host_ranges *ranges, uint64_t start, uint64_t bytes) {
    size_t index = first_ending_after(ranges, start);
    return index < ranges->count ? least(bytes, minus(ranges->items[index].start, start)) : bytes;
}
