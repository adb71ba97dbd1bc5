/* Contexts, and each thread's stack of them. */
#pragma once

#include "handles.h"
#include "timeline.h"

struct context {
    struct object object;
    struct device *device;
    bool active; /* a primary context keeps its handle while it is not */
    unsigned retains;
    uint64_t small_bytes; /* of allocations that share pages */
    struct mark last, last_blocking;
    struct stream *legacy;
    CUevent recorded[QUEUE_LENGTH]; /* by place in the queue */
};

extern __thread struct context_stack {
    unsigned depth;
    CUcontext handles[64];
} stack;

CUcontext context_top(void);
CUresult context_current(struct context **context);
