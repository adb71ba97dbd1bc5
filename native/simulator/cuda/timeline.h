/* Time-slicing. Nothing runs in the background: whoever looks at a device first works out what it has done since. */
#pragma once

#include "shared.h"

/* A point in a context's work. It can be asked about even after the context has gone. All zeros is long past. */
struct mark {
    unsigned queue;
    uint64_t count;
};

/* For a device of which memory has been taken. */
bool timeline_open(const struct device *device, struct mark *start);
void timeline_close(unsigned queue);
/* What must be reached before more can be submitted after `last`. */
struct mark timeline_room(struct mark last);
/* `ranks` is 0 but for a collective. */
struct mark timeline_submit(unsigned queue, uint64_t nanoseconds, uint64_t ranks);
/* At least this many nanoseconds remain. 0 once the mark is reached. */
uint64_t timeline_left(struct mark mark);
/* When a mark was reached. Known until QUEUE_LENGTH more have been submitted. */
uint64_t timeline_time(struct mark mark);
/* Sleeps without the lock, so every object must be looked up again afterwards. */
void wait_for(struct mark mark);
