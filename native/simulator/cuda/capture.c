#include "capture.h"

static __thread CUstreamCaptureMode thread_mode;

static bool forbids(const struct capture *capture) {
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED)
        return false;
    return capture->thread == this_thread() ||
           (thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
}

/* Whether `stream` is the legacy stream, which would wait for the one being captured. */
static bool entangles(const struct capture *capture, const struct stream *stream) {
    return capture->stream->blocking && capture->stream->object.context->legacy == stream;
}

static CUresult spoil(struct capture *capture, CUresult status) {
    capture->invalidated = true;
    return status;
}

CUresult capture_check_unsafe(void) {
    CUresult status = CUDA_SUCCESS;
    FOR_EACH(struct capture, capture, CAPTURE)
        if (forbids(capture))
            status = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return status;
}

CUresult stream_use(CUstream fallback, CUstream handle, struct stream **stream) {
    TRY(stream_find(fallback, handle, stream));
    REQUIRE(!(*stream)->capture || !(*stream)->capture->invalidated, STREAM_CAPTURE_INVALIDATED);
    CUresult status = CUDA_SUCCESS;
    FOR_EACH(struct capture, capture, CAPTURE)
        if (entangles(capture, *stream))
            status = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return status;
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

CUresult capture_check_context(const struct context *context) {
    CUresult status = CUDA_SUCCESS;
    FOR_EACH(struct capture, capture, CAPTURE)
        if (capture->stream->object.context == context)
            status = spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return status;
}

CUresult capture_refuse(const struct stream *stream) {
    return stream->capture ? spoil(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

void capture_invalidate(uint64_t serial) {
    FOR_EACH(struct capture, capture, CAPTURE)
        capture->invalidated |= capture->object.serial == serial;
}

/* Ends the stream's capture, if it has one. Its graph goes too, unless it has been handed out. */
static void end_capture(void *object) {
    struct stream *stream = object;
    if (!stream->capture)
        return;
    if (stream->capture->graph->is_owned)
        graph_delete(stream->capture->graph);
    object_delete(stream->capture);
    stream->capture = NULL;
}

static CUresult begin(CUstream fallback, CUstream handle, CUstreamCaptureMode mode) {
    ENTER();
    struct stream *stream;
    TRY(stream_find(fallback, handle, &stream));
    REQUIRE(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    REQUIRE(stream != stream->object.context->legacy, STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    struct capture *capture = object_new(CAPTURE, sizeof *capture, NULL);
    *capture = (struct capture){capture->object, stream, graph_new(), this_thread(), mode, false};
    capture->graph->is_owned = true;
    stream->capture = capture;
    stream->object.release = end_capture;
    return CUDA_SUCCESS;
}

static CUresult end(CUstream fallback, CUstream handle, CUgraph *out) {
    ENTER();
    struct stream *stream;
    TRY(stream_find(fallback, handle, &stream));
    if (out)
        *out = NULL;
    const struct capture *capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    bool may_end = capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == this_thread();
    REQUIRE(may_end, STREAM_CAPTURE_WRONG_THREAD);
    CUresult status = capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
    if (out && !status) {
        capture->graph->is_owned = false;
        *out = capture->graph->object.handle;
    }
    end_capture(stream);
    return status;
}

/* The one use of the legacy stream that fails without harm to the capture. */
static CUresult is_capturing(CUstream fallback, CUstream handle, CUstreamCaptureStatus *status) {
    ENTER();
    REQUIRE(status, INVALID_VALUE);
    struct stream *stream;
    TRY(stream_find(fallback, handle, &stream));
    FOR_EACH(struct capture, capture, CAPTURE)
        REQUIRE(!entangles(capture, stream), STREAM_CAPTURE_IMPLICIT);
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}

WITH_PTSZ(cuStreamBeginCapture, (CUstream stream), begin, stream, CU_STREAM_CAPTURE_MODE_GLOBAL)
WITH_PTSZ(cuStreamBeginCapture_v2, (CUstream stream, CUstreamCaptureMode mode), begin, stream, mode)
WITH_PTSZ(cuStreamEndCapture, (CUstream stream, CUgraph *graph), end, stream, graph)
WITH_PTSZ(cuStreamIsCapturing, (CUstream stream, CUstreamCaptureStatus *status), is_capturing, stream, status)

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER();
    REQUIRE(mode && *mode <= CU_STREAM_CAPTURE_MODE_RELAXED, INVALID_VALUE);
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
