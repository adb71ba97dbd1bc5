/* A recorded event is work of no length: it too must wait for its context's turn on the device. */
#include "memory.h"

CUresult cuEventCreate(CUevent *handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(!(flags & ~(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING | CU_EVENT_INTERPROCESS)), INVALID_VALUE);
    struct event *event = object_new(EVENT, sizeof *event, context);
    event->timed = !(flags & CU_EVENT_DISABLE_TIMING);
    *handle = event->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy_v2(CUevent handle) {
    ENTER();
    REQUIRE(object_find(EVENT, handle), INVALID_HANDLE);
    object_delete(object_find(EVENT, handle));
    return CUDA_SUCCESS;
}

static CUresult record(CUstream fallback, CUevent handle, CUstream stream_handle) {
    ENTER();
    struct stream *stream;
    TRY(stream_use_queue(fallback, stream_handle, &stream));
    struct event *event = object_find(EVENT, handle);
    REQUIRE(event && event->object.context == stream->object.context, INVALID_HANDLE);
    event->capture = stream->capture ? stream->capture->object.serial : 0;
    if (!event->capture) {
        event->mark = stream_submit(stream, 0, 0);
        event->time = 0;
        event->object.context->recorded[event->mark.count % QUEUE_LENGTH] = handle;
    }
    return CUDA_SUCCESS;
}

WITH_PTSZ(cuEventRecord, (CUevent event, CUstream stream), record, event, stream)

static CUresult find_uncaptured(CUevent handle, struct event **event) {
    REQUIRE(*event = object_find(EVENT, handle), INVALID_HANDLE);
    if (!(*event)->capture)
        return CUDA_SUCCESS;
    capture_invalidate((*event)->capture);
    return CUDA_ERROR_CAPTURED_EVENT;
}

CUresult cuEventQuery(CUevent handle) {
    ENTER();
    struct event *event;
    TRY(find_uncaptured(handle, &event) ?: capture_check_unsafe());
    return timeline_left(event->mark) ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent handle) {
    ENTER();
    struct event *event;
    TRY(find_uncaptured(handle, &event) ?: capture_check_unsafe());
    synchronize(event->mark);
    return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime_v2(float *milliseconds, CUevent first, CUevent second) {
    ENTER();
    REQUIRE(milliseconds, INVALID_VALUE);
    struct event *start, *end;
    TRY(find_uncaptured(first, &start) ?: find_uncaptured(second, &end));
    REQUIRE(start->timed && end->timed && start->mark.count && end->mark.count, INVALID_HANDLE);
    REQUIRE(start->object.context == end->object.context, INVALID_HANDLE);
    event_keep_time(first);
    event_keep_time(second);
    REQUIRE(start->time && end->time, NOT_READY);
    *milliseconds = (int64_t)(end->time - start->time) / 1e6;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent handle) { return cuEventDestroy_v2(handle); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    return cuEventElapsedTime_v2(milliseconds, start, end);
}
