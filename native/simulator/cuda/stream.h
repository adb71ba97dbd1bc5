/* Streams only name parts of their context's one queue, which runs in the order of submission. */
#pragma once

#include "driver.h"

struct stream {
    struct object object;
    uint64_t serial;
    uint64_t thread; /* whose default stream it is, or 0 */
    bool blocking;
    struct mark last;
    struct capture *capture;
};

/* stream.c. `fallback` is what a NULL handle stands for. */
struct stream *stream_new(struct context *context, bool blocking);
CUresult stream_find(CUstream fallback, CUstream handle, struct stream **stream);
/* To put something in it: refuses what a capture rules out. */
CUresult stream_use(CUstream fallback, CUstream handle, struct stream **stream);
/* The same, before stream_submit. It may wait for room, so other objects are looked up after it. */
CUresult stream_use_queue(CUstream fallback, CUstream handle, struct stream **stream);
struct mark stream_submit(struct stream *stream, uint64_t nanoseconds);
struct mark stream_submit_collective(struct stream *stream, uint64_t nanoseconds, uint64_t ranks);
/* What a query or a synchronisation covers. */
struct mark stream_end(const struct stream *stream);
void streams_drop(const struct context *context);
/* Waits as wait_for does. */
void synchronize(struct mark mark);

/* event.c */
void event_keep_time(CUevent handle);

/* capture.c. Whichever of these returns an error has invalidated the captures that were in the way. */
struct capture {
    struct capture *next;
    struct stream *stream;
    struct graph *graph;
    uint64_t serial, thread;
    CUstreamCaptureMode mode;
    bool invalidated;
};

CUresult capture_check_unsafe(void);
CUresult capture_check_stream(const struct stream *stream);
CUresult capture_check_context(const struct context *context);
/* For what cannot be captured. */
CUresult capture_refuse(const struct stream *stream);
void capture_invalidate(uint64_t serial);
void capture_abandon(struct stream *stream);
