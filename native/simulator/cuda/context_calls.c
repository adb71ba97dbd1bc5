/* The calls on contexts. All that belongs to a context ends with it. */
#include "memory.h"

static struct context *primaries[SIM_MAX_GPUS];

static struct context *context_new(struct device *device) {
    struct context *context = object_new(CONTEXT, sizeof *context, NULL);
    context->device = device;
    return context;
}

static bool activate(struct context *context) {
    if (!memory_take(context->device, context->device->context_bytes))
        return false;
    if (!timeline_open(context->device, &context->last)) {
        device_give(context->device, context->device->context_bytes);
        return false;
    }
    context->device->account->pid = host_pid();
    context->legacy = stream_new(context, true);
    return context->active = true;
}

static void deactivate(struct context *context) {
    if (!context->active)
        return;
    timeline_close(context->last.queue);
    objects_delete(context);
    allocations_drop(context);
    device_give(context->device, context->device->context_bytes);
    context->active = false;
}

CUresult cuCtxCreate_v2(CUcontext *handle, unsigned flags, CUdevice ordinal) {
    (void)flags;
    ENTER();
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    struct context *context = context_new(device_at(ordinal));
    if (stack.depth == COUNT_OF(stack.handles) || !activate(context)) {
        object_delete(context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *handle = stack.handles[stack.depth++] = context->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v3(CUcontext *handle, CUexecAffinityParam *affinity, int count, unsigned flags, CUdevice ordinal) {
    (void)affinity, (void)count;
    return cuCtxCreate_v2(handle, flags, ordinal);
}

CUresult cuCtxCreate_v4(CUcontext *handle, CUctxCreateParams *parameters, unsigned flags, CUdevice ordinal) {
    (void)parameters;
    return cuCtxCreate_v2(handle, flags, ordinal);
}

CUresult cuCtxDestroy_v2(CUcontext handle) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE);
    struct context *context = object_find(CONTEXT, handle);
    if (context)
        wait_for(context->last);
    context = object_find(CONTEXT, handle);
    REQUIRE(context && context != primaries[context->device->ordinal], INVALID_CONTEXT);
    deactivate(context);
    object_delete(context);
    stack.depth -= context_top() == handle;
    return CUDA_SUCCESS;
}

/* There is no cuCtxAttach, so every context has one user. */
CUresult cuCtxDetach(CUcontext handle) {
    CUresult status = cuCtxDestroy_v2(handle == context_top() ? handle : NULL);
    return status == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_INVALID_CONTEXT : status;
}

CUresult cuCtxGetCurrent(CUcontext *handle) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE);
    *handle = context_top();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
    ENTER();
    REQUIRE(!handle || object_find(CONTEXT, handle), INVALID_CONTEXT);
    stack.depth -= stack.depth > 0;
    if (handle)
        stack.handles[stack.depth++] = handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext handle) {
    ENTER();
    REQUIRE(object_find(CONTEXT, handle), INVALID_CONTEXT);
    REQUIRE(stack.depth < COUNT_OF(stack.handles), OUT_OF_MEMORY);
    stack.handles[stack.depth++] = handle;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *handle) {
    ENTER();
    REQUIRE(stack.depth, INVALID_CONTEXT);
    if (handle)
        *handle = context_top();
    stack.depth--;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *ordinal, CUcontext handle) {
    ENTER();
    REQUIRE(ordinal, INVALID_VALUE);
    struct context *context;
    TRY(context_find(handle, &context));
    *ordinal = context->device->ordinal;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize_v2(CUcontext handle) {
    ENTER();
    struct context *context;
    TRY(context_find(handle, &context));
    TRY(capture_check_context(context) ?: capture_check_unsafe());
    synchronize(context->last);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *handle, CUdevice ordinal) {
    ENTER();
    REQUIRE(handle, INVALID_VALUE);
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    struct context *context = primaries[ordinal] = primaries[ordinal] ?: context_new(device_at(ordinal));
    REQUIRE(context->active || activate(context), OUT_OF_MEMORY);
    context->retains++;
    *handle = context->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice ordinal) {
    ENTER();
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    struct context *context = primaries[ordinal];
    REQUIRE(context && context->retains, INVALID_CONTEXT);
    if (--context->retains == 0)
        wait_for(context->last);
    if (context->retains == 0) /* still */
        deactivate(context);
    return CUDA_SUCCESS;
}

/* The context stays retained, and is of no use until the next cuDevicePrimaryCtxRetain. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice ordinal) {
    ENTER();
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    if (primaries[ordinal]) {
        wait_for(primaries[ordinal]->last);
        deactivate(primaries[ordinal]);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice ordinal, unsigned *flags, int *active) {
    ENTER();
    REQUIRE(flags && active, INVALID_VALUE);
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    *flags = 0;
    *active = primaries[ordinal] && primaries[ordinal]->active;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *ordinal) { return cuCtxGetDevice_v2(ordinal, NULL); }
CUresult cuCtxSynchronize(void) { return cuCtxSynchronize_v2(NULL); }
CUresult cuCtxDestroy(CUcontext handle) { return cuCtxDestroy_v2(handle); }
CUresult cuCtxPushCurrent(CUcontext handle) { return cuCtxPushCurrent_v2(handle); }
CUresult cuCtxPopCurrent(CUcontext *handle) { return cuCtxPopCurrent_v2(handle); }
CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) { return cuDevicePrimaryCtxRelease_v2(ordinal); }
CUresult cuDevicePrimaryCtxReset(CUdevice ordinal) { return cuDevicePrimaryCtxReset_v2(ordinal); }
