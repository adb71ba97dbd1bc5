/* Streams only name parts of their context's one queue, which runs in the order of submission. */
#pragma once

#include "context.h"

struct stream {
    struct object object;
    uint64_t serial;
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

struct stream *stream_new(struct context *context, bool blocking);
/* NULL for a default stream. */
struct stream *created_stream(CUstream handle);
/* `fallback` is what a NULL handle stands for. */
CUresult stream_find(CUstream fallback, CUstream handle, struct stream **stream);
struct mark stream_submit(struct stream *stream, uint64_t nanoseconds);
struct mark stream_submit_collective(struct stream *stream, uint64_t nanoseconds, uint64_t ranks);
/* What a query or a synchronisation covers. */
struct mark stream_end(const struct stream *stream);
/* Copies its time out of the queue, if it has been reached. */
void event_keep_time(CUevent handle);
