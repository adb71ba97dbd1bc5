#include "context.h"

__thread struct context_stack stack;

CUcontext context_top(void) { return stack.depth ? stack.handles[stack.depth - 1] : NULL; }

CUresult context_find(CUcontext handle, struct context **context) {
    *context = object_find(CONTEXT, handle ?: context_top());
    REQUIRE(handle ? *context : context_top(), INVALID_CONTEXT);
    REQUIRE(*context && (*context)->active, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}

struct stream *stream_new(struct context *context, bool blocking) {
    struct stream *stream = object_new(STREAM, sizeof *stream, context);
    stream->blocking = blocking;
    return stream;
}

static bool is_legacy(const struct stream *stream) { return stream == stream->object.context->legacy; }

static bool is_this_threads(const struct stream *stream, const struct context *context) {
    return stream && stream->object.context == context && stream->thread == this_thread();
}

static struct stream *per_thread_stream(struct context *context) {
    static __thread void *latest;
    struct stream *stream = object_find(STREAM, latest);
    if (is_this_threads(stream, context))
        return stream;
    for (size_t cursor = 0; (stream = object_next(STREAM, &cursor)) && !is_this_threads(stream, context);) {
    }
    if (!stream) {
        stream = stream_new(context, true);
        stream->thread = this_thread();
    }
    latest = stream->object.handle;
    return stream;
}

/* A default stream may have come by the handle of a destroyed stream, but it does not answer to it. */
struct stream *created_stream(CUstream handle) {
    struct stream *stream = object_find(STREAM, handle);
    return stream && !stream->thread && !is_legacy(stream) ? stream : NULL;
}

CUresult stream_find(CUstream fallback, CUstream handle, struct stream **stream) {
    handle = handle ?: fallback;
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return (*stream = created_stream(handle)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    struct context *context;
    TRY(context_find(NULL, &context));
    *stream = handle == CU_STREAM_LEGACY ? context->legacy : per_thread_stream(context);
    return CUDA_SUCCESS;
}

/* The handle may by now be that of another event, or of a later recording. */
void event_keep_time(CUevent handle) {
    struct event *event = object_find(EVENT, handle);
    if (event && event->mark.count && !event->time && !timeline_left(event->mark))
        event->time = timeline_time(event->mark);
}

struct mark stream_submit(struct stream *stream, uint64_t nanoseconds, uint64_t ranks) {
    struct context *context = stream->object.context;
    CUevent *overwritten = &context->recorded[(context->last.count + 1) % QUEUE_LENGTH];
    if (*overwritten)
        event_keep_time(*overwritten);
    *overwritten = NULL;
    stream->last = context->last = timeline_submit(context->last.queue, nanoseconds, ranks);
    if (stream->blocking)
        context->last_blocking = context->last;
    return context->last;
}

struct mark stream_end(const struct stream *stream) {
    return is_legacy(stream) ? stream->object.context->last_blocking : stream->last;
}
