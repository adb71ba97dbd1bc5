#include "spills.h"

#include <stdlib.h>
#include <string.h>

#include "amounts.h"

static size_t first_ending_after(const struct spills *spills, uint64_t address) {
    size_t low = 0;
    for (size_t high = spills->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (spills->items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool spills_add(struct spills *spills, struct spill spill) {
    if (spills->count == spills->room) {
        struct spill *items = realloc(spills->items, (2 * spills->room + 8) * sizeof *items);
        if (!items)
            return false;
        *spills = (struct spills){items, spills->count, 2 * spills->room + 8};
    }
    size_t index = first_ending_after(spills, spill.end);
    memmove(spills->items + index + 1, spills->items + index, (spills->count++ - index) * sizeof spill);
    spills->items[index] = spill;
    return true;
}

/* Two may end alike for a moment, when another thread is given addresses whose free has not been recorded yet. */
void spills_remove(struct spills *spills, struct spill spill) {
    size_t index = first_ending_after(spills, spill.end - 1);
    while (index < spills->count && spills->items[index].start != spill.start)
        index++;
    if (index < spills->count)
        memmove(spills->items + index, spills->items + index + 1, (--spills->count - index) * sizeof spill);
}

uint64_t bytes_before_spill(const struct spills *spills, uint64_t start, uint64_t bytes) {
    size_t index = first_ending_after(spills, start);
    return index < spills->count ? least(bytes, minus(spills->items[index].start, start)) : bytes;
}
