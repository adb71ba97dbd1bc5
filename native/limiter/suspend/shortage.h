/* Allocations that fit in their share, but not in what the GPU has free. They wait while the driver makes room. */
#pragma once

#include "state/state.h"

struct shortage {
    struct gpu *gpu; /* NULL while none waits */
    uint64_t bytes;  /* 0 for calls that do not say */
    uint64_t since;  /* when the oldest first failed */
    uint64_t posted_at;
};

/* Outside any call, so that the process can be suspended meanwhile. Whether there is room now. */
bool shortage_wait(struct gpu *gpu, uint64_t bytes, uint64_t since);
struct shortage shortage_now(void);
/* Ends the wait of all. */
void shortage_end(bool has_room);
/* In a forked child. */
void shortage_abandon(void);
