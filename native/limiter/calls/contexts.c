/* A context costs memory that no call shows, and takes its allocations and streams with it when it ends. */
#include "compute/pacing.h"
#include "memory/allocations.h"
#include "memory/budget.h"

#define CREATE(name, ...)                                            \
    struct gpu *gpu = gpu_of_device(device);                         \
    struct allocation *allocation;                                   \
    if (!reserve(gpu, gpu ? gpu->context_memory : 0, &allocation)) { \
        explain_refused_context(gpu);                                \
        return CUDA_ERROR_OUT_OF_MEMORY;                             \
    }                                                                \
    CUresult status = REAL(name)(context, __VA_ARGS__);              \
    return keep(&state.contexts, allocation, status, status == CUDA_SUCCESS ? (uintptr_t)*context : 0)

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) { CREATE(cuCtxCreate_v2, flags, device); }

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice device) {
    CREATE(cuCtxCreate_v3, affinity, count, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, CUctxCreateParams *parameters, unsigned flags, CUdevice device) {
    CREATE(cuCtxCreate_v4, parameters, flags, device);
}

static CUresult end_context(CUresult (*end)(CUcontext), CUcontext context, bool may_survive) {
    struct allocation *allocation = withdraw(&state.contexts, (uintptr_t)context);
    pause_pacing();
    forget_streams(allocation ? allocation->gpu : NULL);
    CUresult status = end(context);
    resume_pacing();
    CUcontext current = NULL;
    if (may_survive)
        REAL(cuCtxGetCurrent)(&current);
    if (allocation) {
        lock_state();
        if (status == CUDA_SUCCESS && current != context) {
            give_back_all_of(allocation);
            give_back(allocation);
        } else {
            table_add(&state.contexts, &allocation->entry);
        }
        unlock_state();
    }
    return status;
}

CUresult cuCtxDestroy(CUcontext context) { return end_context(REAL(cuCtxDestroy), context, false); }
CUresult cuCtxDestroy_v2(CUcontext context) { return end_context(REAL(cuCtxDestroy_v2), context, false); }
CUresult cuCtxDetach(CUcontext context) { return end_context(REAL(cuCtxDetach), context, true); }

CUresult cuGreenCtxDestroy(CUgreenCtx context) {
    pause_pacing();
    forget_streams(NULL);
    CUresult status = REAL(cuGreenCtxDestroy)(context);
    resume_pacing();
    lock_state();
    forget_pools_of_streams();
    unlock_state();
    return status;
}

static void see_if_primary_ended(struct gpu *gpu, CUdevice device) {
    unsigned flags;
    int active;
    if (REAL(cuDevicePrimaryCtxGetState)(device, &flags, &active) != CUDA_SUCCESS || active)
        return;
    lock_state();
    give_back_all_of(gpu);
    budget_return(gpu, gpu->has_primary_context ? gpu->context_memory : 0);
    gpu->has_primary_context = false;
    pools_settle();
    unlock_state();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    struct gpu *gpu = gpu_of_device(device);
    if (!gpu)
        return REAL(cuDevicePrimaryCtxRetain)(context, device);
    lock_state();
    bool fits = charge_primary_context(gpu);
    unlock_state();
    CUresult status = fits ? REAL(cuDevicePrimaryCtxRetain)(context, device) : CUDA_ERROR_OUT_OF_MEMORY;
    lock_state();
    gpu->primary_references += status == CUDA_SUCCESS;
    unlock_state();
    if (status != CUDA_SUCCESS)
        see_if_primary_ended(gpu, device);
    return status;
}

/* Its streams stay under watch if the program is known to hold another reference. */
static CUresult end_primary(CUresult (*end)(CUdevice), CUdevice device, bool resets) {
    struct gpu *gpu = gpu_of_device(device);
    if (!gpu)
        return end(device);
    lock_state();
    gpu->primary_references = resets || !gpu->primary_references ? 0 : gpu->primary_references - 1;
    bool survives = gpu->primary_references;
    unlock_state();
    pause_pacing();
    if (!survives)
        forget_streams(gpu);
    CUresult status = end(device);
    resume_pacing();
    see_if_primary_ended(gpu, device);
    return status;
}

#define END_PRIMARY(name, resets) \
    CUresult name(CUdevice device) { return end_primary(REAL(name), device, resets); }

END_PRIMARY(cuDevicePrimaryCtxRelease, false)
END_PRIMARY(cuDevicePrimaryCtxRelease_v2, false)
END_PRIMARY(cuDevicePrimaryCtxReset, true)
END_PRIMARY(cuDevicePrimaryCtxReset_v2, true)
