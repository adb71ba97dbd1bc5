/* Pacing pauses for as long as any stream captures, since others can join a capture unseen. */
#include <stdlib.h>

#include "compute/pacing.h"
#include "memory/pools.h"

/* Under the lock, so that whoever holds it and sees no capture knows that none begins meanwhile. */
static void before_capture(void) {
    pause_pacing();
    lock_state();
    __atomic_add_fetch(&state.capture_count, 1, __ATOMIC_RELEASE);
    unlock_state();
}

static void after_capture(void) {
    __atomic_sub_fetch(&state.capture_count, 1, __ATOMIC_RELEASE);
    resume_pacing();
}

static CUresult begun(CUresult status, CUstream stream) {
    struct entry *capture = status == CUDA_SUCCESS && is_capturing(stream) ? malloc(sizeof *capture) : NULL;
    if (!capture) {
        after_capture();
        return status;
    }
    capture->key = (uintptr_t)stream;
    lock_state();
    table_add(&state.captures, capture);
    unlock_state();
    return status;
}

static struct entry *capture_begun_on(CUstream stream) { return withdraw(&state.captures, (uintptr_t)stream); }

static void end(struct entry *capture) {
    if (capture)
        after_capture();
    free(capture);
}

#define BEGIN(stream, call) \
    before_capture();       \
    return begun(call, stream)

/* The stream's state decides, since a call that fails may still end a capture. */
#define END(stream, call)                  \
    bool captured = is_capturing(stream);  \
    CUresult status = call;                \
    if (captured && !is_capturing(stream)) \
        end(capture_begun_on(stream));     \
    return status

#define CAPTURES(twin, named)                                                                                          \
    CUresult cuStreamBeginCapture##twin(CUstream stream) {                                                             \
        BEGIN(named(stream), REAL(cuStreamBeginCapture##twin)(stream));                                                \
    }                                                                                                                  \
    CUresult cuStreamBeginCapture_v2##twin(CUstream stream, CUstreamCaptureMode mode) {                                \
        BEGIN(named(stream), REAL(cuStreamBeginCapture_v2##twin)(stream, mode));                                       \
    }                                                                                                                  \
    CUresult cuStreamBeginCaptureToCig##twin(CUstream stream, CUstreamCigCaptureParams *how) {                         \
        BEGIN(named(stream), REAL(cuStreamBeginCaptureToCig##twin)(stream, how));                                      \
    }                                                                                                                  \
    CUresult cuStreamBeginCaptureToGraph##twin(CUstream stream, CUgraph graph, const CUgraphNode *nodes,               \
                                               const CUgraphEdgeData *edges, size_t count, CUstreamCaptureMode mode) { \
        BEGIN(named(stream), REAL(cuStreamBeginCaptureToGraph##twin)(stream, graph, nodes, edges, count, mode));       \
    }                                                                                                                  \
    CUresult cuStreamBeginRecaptureToGraph##twin(CUstream stream, CUstreamCaptureMode mode, CUgraph graph,             \
                                                 CUgraphRecaptureCallback callback, void *data) {                      \
        BEGIN(named(stream), REAL(cuStreamBeginRecaptureToGraph##twin)(stream, mode, graph, callback, data));          \
    }                                                                                                                  \
    CUresult cuStreamEndCapture##twin(CUstream stream, CUgraph *graph) {                                               \
        END(named(stream), REAL(cuStreamEndCapture##twin)(stream, graph));                                             \
    }                                                                                                                  \
    CUresult cuStreamEndCaptureToCig##twin(CUstream stream) {                                                          \
        END(named(stream), REAL(cuStreamEndCaptureToCig##twin)(stream));                                               \
    }

CAPTURES(, legacy)
CAPTURES(_ptsz, per_thread)

static CUresult destroy(CUresult (*real)(CUstream), CUstream stream) {
    if (is_default(stream))
        return real(stream);
    forget_stream(stream);
    struct entry *capture = capture_begun_on(stream);
    forget_pool_of_stream(stream);
    CUresult status = real(stream);
    end(capture);
    return status;
}

CUresult cuStreamDestroy(CUstream stream) { return destroy(REAL(cuStreamDestroy), stream); }
CUresult cuStreamDestroy_v2(CUstream stream) { return destroy(REAL(cuStreamDestroy_v2), stream); }
