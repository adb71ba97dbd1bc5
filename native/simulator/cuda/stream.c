#include "memory.h"
#include "shared.h"

struct stream *stream_new(struct context *context, bool blocking) {
    static uint64_t serial;
    struct stream *stream = object_new(STREAM, sizeof *stream, context);
    stream->serial = ++serial;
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
static struct stream *created_stream(CUstream handle) {
    struct stream *stream = object_find(STREAM, handle);
    return stream && !stream->thread && !is_legacy(stream) ? stream : NULL;
}

CUresult stream_find(CUstream fallback, CUstream handle, struct stream **stream) {
    handle = handle ?: fallback;
    if (handle != CU_STREAM_LEGACY && handle != CU_STREAM_PER_THREAD)
        return (*stream = created_stream(handle)) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
    struct context *context;
    TRY(context_current(&context));
    *stream = handle == CU_STREAM_LEGACY ? context->legacy : per_thread_stream(context);
    return CUDA_SUCCESS;
}

CUresult stream_use(CUstream fallback, CUstream handle, struct stream **stream) {
    return stream_find(fallback, handle, stream) ?: capture_check_stream(*stream);
}

CUresult stream_use_queue(CUstream fallback, CUstream handle, struct stream **stream) {
    for (;;) {
        TRY(stream_use(fallback, handle, stream));
        struct mark room = timeline_room((*stream)->object.context->last);
        if ((*stream)->capture || !timeline_left(room))
            return CUDA_SUCCESS;
        wait_for(room);
    }
}

struct mark stream_submit(struct stream *stream, uint64_t nanoseconds) {
    return stream_submit_collective(stream, nanoseconds, 0);
}

struct mark stream_submit_collective(struct stream *stream, uint64_t nanoseconds, uint64_t ranks) {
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

static void stream_delete(struct stream *stream) {
    capture_abandon(stream);
    object_delete(stream);
}

void streams_drop(const struct context *context) {
    FOR_EACH(struct stream, stream, STREAM)
        if (stream->object.context == context)
            stream_delete(stream);
}

void synchronize(struct mark mark) {
    wait_for(mark);
    pools_release_excess();
}

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER();
    struct context *context;
    TRY(context_current(&context));
    REQUIRE(handle && flags <= CU_STREAM_NON_BLOCKING, INVALID_VALUE);
    *handle = stream_new(context, !flags)->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuStreamCreateWithPriority(CUstream *handle, unsigned flags, int priority) {
    (void)priority;
    return cuStreamCreate(handle, flags);
}

/* Its work goes on. */
CUresult cuStreamDestroy_v2(CUstream handle) {
    ENTER();
    REQUIRE(created_stream(handle), INVALID_HANDLE);
    stream_delete(created_stream(handle));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream handle) { return cuStreamDestroy_v2(handle); }

static CUresult finish(CUstream fallback, CUstream handle, bool wait) {
    ENTER();
    struct stream *stream;
    TRY(stream_use(fallback, handle, &stream));
    TRY(capture_refuse(stream) ?: capture_check_unsafe());
    if (!wait)
        return timeline_left(stream_end(stream)) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    synchronize(stream_end(stream));
    return CUDA_SUCCESS;
}

static CUresult get_context(CUstream fallback, CUstream handle, CUcontext *context, CUgreenCtx *green) {
    ENTER();
    REQUIRE(context, INVALID_VALUE);
    struct stream *stream;
    TRY(stream_find(fallback, handle, &stream));
    *context = stream->object.context->object.handle;
    if (green)
        *green = NULL;
    return CUDA_SUCCESS;
}

WITH_PTSZ(cuStreamQuery, (CUstream stream), finish, stream, false)
WITH_PTSZ(cuStreamSynchronize, (CUstream stream), finish, stream, true)
WITH_PTSZ(cuStreamGetCtx, (CUstream stream, CUcontext *context), get_context, stream, context, NULL)
WITH_PTSZ(cuStreamGetCtx_v2, (CUstream stream, CUcontext *context, CUgreenCtx *green),
          get_context, stream, context, green)
