/* Pacing pauses for as long as any stream captures, since others can join a capture unseen. */
#include "pacing.h"

/* The stream's state decides, since a call that fails may still end a capture. */
#define BEGIN(stream, call)                              \
    pause_pacing();                                      \
    CUresult status = call;                              \
    if (status != CUDA_SUCCESS || !is_capturing(stream)) \
        resume_pacing();                                 \
    return status

#define END(stream, call)                  \
    bool captured = is_capturing(stream);  \
    CUresult status = call;                \
    if (captured && !is_capturing(stream)) \
        resume_pacing();                   \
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

CUresult cuStreamDestroy(CUstream stream) {
    forget_stream(stream);
    return REAL(cuStreamDestroy)(stream);
}

CUresult cuStreamDestroy_v2(CUstream stream) {
    forget_stream(stream);
    return REAL(cuStreamDestroy_v2)(stream);
}
