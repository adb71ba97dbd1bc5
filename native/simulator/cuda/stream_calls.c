/* The calls that make streams, and wait for them. */
#include "memory.h"

CUresult cuStreamCreate(CUstream *handle, unsigned flags) {
    ENTER_CONTEXT();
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
    object_delete(created_stream(handle));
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
