/* Stream capture. Whichever of these returns an error has invalidated the captures that were in the way. */
#pragma once

#include "graph.h"
#include "context.h"

struct capture {
    struct object object;
    struct stream *stream;
    struct graph *graph;
    uint64_t thread;
    CUstreamCaptureMode mode;
    bool invalidated;
};

CUresult capture_check_unsafe(void);
/* To put something in it: refuses what a capture rules out. */
CUresult stream_use(CUstream fallback, CUstream handle, struct stream **stream);
/* The same, before stream_submit. It may wait for room, so other objects are looked up after it. */
CUresult stream_use_queue(CUstream fallback, CUstream handle, struct stream **stream);
CUresult capture_check_context(const struct context *context);
/* For what cannot be captured. */
CUresult capture_refuse(const struct stream *stream);
void capture_invalidate(uint64_t serial);
