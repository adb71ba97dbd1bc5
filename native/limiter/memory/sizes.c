#include "memory/sizes.h"

#include <stdbool.h>

#include "amounts.h"

enum { ALIGNMENT = 512, ROW_ALIGNMENT = 64, WIDEST_ELEMENT = 16 };

/* Small allocations share pages of 2 MiB, and larger ones have their own. */
uint64_t allocation_size(uint64_t bytes) { return round_up(bytes, bytes > MIB ? 2 * MIB : ALIGNMENT); }

uint64_t pitched_size(uint64_t width, uint64_t height) {
    return allocation_size(times(round_up(width, ALIGNMENT), height));
}

/* Ranges of CUarray_format. With 0 channels, the descriptor gives their number. */
static const struct {
    unsigned first, last, bytes, channels;
} formats[] = {
    {0x01, 0x01, 1, 0}, {0x02, 0x02, 2, 0}, {0x03, 0x03, 4, 0}, /* unsigned */
    {0x08, 0x08, 1, 0}, {0x09, 0x09, 2, 0}, {0x0a, 0x0a, 4, 0}, /* signed */
    {0x10, 0x10, 2, 0}, {0x20, 0x20, 4, 0},                     /* floating point */
    {0xc0, 0xc2, 1, 0}, {0xc3, 0xc5, 2, 0}, {0xc6, 0xc8, 1, 0}, {0xc9, 0xcb, 2, 0}, {0x50, 0x50, 4, 1}, /* normalised */
    {0x91, 0x9e, 1, 1},                                                             /* compressed in blocks */
    {0xb0, 0xb0, 2, 1}, {0x9f, 0xa9, 4, 1}, {0xb1, 0xb5, 8, 1}, {0x51, 0x5e, 6, 1}, /* video, at the most */
};

static uint64_t element_size(const CUDA_ARRAY3D_DESCRIPTOR *array) {
    for (unsigned index = 0; index < sizeof formats / sizeof *formats; index++)
        if (formats[index].first <= (unsigned)array->Format && (unsigned)array->Format <= formats[index].last)
            return times(formats[index].bytes, formats[index].channels ? formats[index].channels : array->NumChannels);
    return WIDEST_ELEMENT;
}

uint64_t array_size(const CUDA_ARRAY3D_DESCRIPTOR *array, unsigned levels) {
    if (array->Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING))
        return 0; /* its memory comes from cuMemCreate */
    bool has_layers = array->Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP);
    uint64_t bytes = 0;
    for (unsigned level = 0; level < least(most(levels, 1), 64); level++) {
        uint64_t row = round_up(times(most(array->Width >> level, 1), element_size(array)), ROW_ALIGNMENT);
        uint64_t depth = most(array->Depth >> (has_layers ? 0 : level), 1);
        bytes = plus(bytes, times(times(row, most(array->Height >> level, 1)), depth));
    }
    return allocation_size(bytes);
}
