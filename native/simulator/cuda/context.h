/* Contexts and their streams. A stream only names parts of its context's one queue, which runs in order. */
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

struct stream {
    struct object object;
    uint64_t thread; /* whose default stream it is, or 0 */
    bool blocking;
    struct mark last;
    struct capture *capture;
};

struct event {
    struct object object;
    bool timed;
    struct mark mark; /* all zeros until recorded */
    uint64_t time;    /* 0 while the queue still knows it */
    uint64_t capture; /* the serial of the capture in which it was last recorded, or 0 */
};

/* As ENTER, for a function that needs a current context. Declares it as `context`. */
#define ENTER_CONTEXT()      \
    ENTER();                 \
    struct context *context; \
    TRY(context_find(NULL, &context))

CUcontext context_top(void);
/* Given NULL, the current one. */
CUresult context_find(CUcontext handle, struct context **context);
struct stream *stream_new(struct context *context, bool blocking);
/* NULL for a default stream. */
struct stream *created_stream(CUstream handle);
/* `fallback` is what a NULL handle stands for. */
CUresult stream_find(CUstream fallback, CUstream handle, struct stream **stream);
/* `ranks` is 0 but for a collective. */
struct mark stream_submit(struct stream *stream, uint64_t nanoseconds, uint64_t ranks);
/* What a query or a synchronisation covers. */
struct mark stream_end(const struct stream *stream);
/* Copies its time out of the queue, if it has been reached. */
void event_keep_time(CUevent handle);
