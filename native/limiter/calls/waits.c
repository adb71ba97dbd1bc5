/* Waiting for the GPU. It ends a process's turn and its step, and it is when pools shrink. */
#include "compute/pacing.h"
#include "memory/pools.h"

/* What a pool gives up is there for the share's other processes at once. */
#define WAIT(call)          \
    before_waiting();       \
    CUresult status = call; \
    after_waiting();        \
    return PEEK(state.pools_have_slack) ? with_pools_settled(status) : status

CUresult cuCtxSynchronize(void) { WAIT(REAL(cuCtxSynchronize)()); }
CUresult cuCtxSynchronize_v2(CUcontext context) { WAIT(REAL(cuCtxSynchronize_v2)(context)); }
CUresult cuEventSynchronize(CUevent event) { WAIT(REAL(cuEventSynchronize)(event)); }
CUresult cuStreamSynchronize(CUstream stream) { WAIT(REAL(cuStreamSynchronize)(stream)); }
CUresult cuStreamSynchronize_ptsz(CUstream stream) { WAIT(REAL(cuStreamSynchronize_ptsz)(stream)); }
