/* The functions that the limiter wraps, and those that it only calls. */
#pragma once

#include "../nvidia_types.h"

#define GRID_PARAMETERS                                                                                       \
    CUfunction kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, \
        unsigned block_z, unsigned shared, CUstream stream, void **parameters

#define BATCH_PARAMETERS \
    CUdeviceptr *, size_t *, size_t, CUmemLocation *, size_t *, size_t, unsigned long long, CUstream

/* A function and its twin, to which the null stream is the calling thread's own. */
#define TWINS(F, name, parameters) F(name, parameters) F(name##_ptsz, parameters)

#define WRAPPED_CUDA(F)                                                                                       \
    F(cuGetProcAddress, (const char *, void **, int, cuuint64_t))                                             \
    F(cuGetProcAddress_v2, (const char *, void **, int, cuuint64_t, CUdriverProcAddressQueryResult *))        \
    F(cuDeviceTotalMem_v2, (size_t *, CUdevice))                                                              \
    F(cuMemGetInfo_v2, (size_t *, size_t *))                                                                  \
    F(cuCtxCreate_v2, (CUcontext *, unsigned, CUdevice))                                                      \
    F(cuCtxCreate_v3, (CUcontext *, CUexecAffinityParam *, int, unsigned, CUdevice))                          \
    F(cuCtxCreate_v4, (CUcontext *, CUctxCreateParams *, unsigned, CUdevice))                                 \
    F(cuCtxDestroy, (CUcontext))                                                                              \
    F(cuCtxDestroy_v2, (CUcontext))                                                                           \
    F(cuCtxDetach, (CUcontext))                                                                               \
    F(cuGreenCtxDestroy, (CUgreenCtx))                                                                        \
    F(cuDevicePrimaryCtxRetain, (CUcontext *, CUdevice))                                                      \
    F(cuDevicePrimaryCtxRelease, (CUdevice))                                                                  \
    F(cuDevicePrimaryCtxRelease_v2, (CUdevice))                                                               \
    F(cuDevicePrimaryCtxReset, (CUdevice))                                                                    \
    F(cuDevicePrimaryCtxReset_v2, (CUdevice))                                                                 \
    F(cuMemAlloc_v2, (CUdeviceptr *, size_t))                                                                 \
    F(cuMemAllocPitch_v2, (CUdeviceptr *, size_t *, size_t, size_t, unsigned))                                \
    F(cuMemAllocManaged, (CUdeviceptr *, size_t, unsigned))                                                   \
    F(cuMemAdvise, (CUdeviceptr, size_t, CUmem_advise, CUdevice))                                             \
    F(cuMemAdvise_v2, (CUdeviceptr, size_t, CUmem_advise, CUmemLocation))                                     \
    TWINS(F, cuMemPrefetchAsync, (CUdeviceptr, size_t, CUdevice, CUstream))                                   \
    TWINS(F, cuMemPrefetchAsync_v2, (CUdeviceptr, size_t, CUmemLocation, unsigned, CUstream))                 \
    TWINS(F, cuMemPrefetchBatchAsync, (BATCH_PARAMETERS))                                                     \
    TWINS(F, cuMemDiscardAndPrefetchBatchAsync, (BATCH_PARAMETERS))                                           \
    F(cuMemFree_v2, (CUdeviceptr))                                                                            \
    F(cuArrayCreate_v2, (CUarray *, const CUDA_ARRAY_DESCRIPTOR *))                                           \
    F(cuArray3DCreate_v2, (CUarray *, const CUDA_ARRAY3D_DESCRIPTOR *))                                       \
    F(cuArrayDestroy, (CUarray))                                                                              \
    F(cuMipmappedArrayCreate, (CUmipmappedArray *, const CUDA_ARRAY3D_DESCRIPTOR *, unsigned))                \
    F(cuMipmappedArrayDestroy, (CUmipmappedArray))                                                            \
    F(cuMemCreate, (CUmemGenericAllocationHandle *, size_t, const CUmemAllocationProp *, unsigned long long)) \
    F(cuMemRetainAllocationHandle, (CUmemGenericAllocationHandle *, void *))                                  \
    F(cuMemRelease, (CUmemGenericAllocationHandle))                                                           \
    F(cuMemMap, (CUdeviceptr, size_t, size_t, CUmemGenericAllocationHandle, unsigned long long))              \
    F(cuMemUnmap, (CUdeviceptr, size_t))                                                                      \
    TWINS(F, cuMemAllocAsync, (CUdeviceptr *, size_t, CUstream))                                              \
    TWINS(F, cuMemAllocFromPoolAsync, (CUdeviceptr *, size_t, CUmemoryPool, CUstream))                        \
    TWINS(F, cuMemFreeAsync, (CUdeviceptr, CUstream))                                                         \
    F(cuMemPoolCreate, (CUmemoryPool *, const CUmemPoolProps *))                                              \
    F(cuMemPoolDestroy, (CUmemoryPool))                                                                       \
    F(cuMemPoolTrimTo, (CUmemoryPool, size_t))                                                                \
    F(cuMemPoolSetAttribute, (CUmemoryPool, CUmemPool_attribute, void *))                                     \
    F(cuDeviceSetMemPool, (CUdevice, CUmemoryPool))                                                           \
    F(cuMemSetMemPool, (CUmemLocation *, CUmemAllocationType, CUmemoryPool))                                  \
    F(cuDeviceGetDefaultMemPool, (CUmemoryPool *, CUdevice))                                                  \
    F(cuDeviceGetMemPool, (CUmemoryPool *, CUdevice))                                                         \
    F(cuMemGetDefaultMemPool, (CUmemoryPool *, CUmemLocation *, CUmemAllocationType))                         \
    F(cuMemGetMemPool, (CUmemoryPool *, CUmemLocation *, CUmemAllocationType))                                \
    F(cuCtxSynchronize, (void))                                                                               \
    F(cuCtxSynchronize_v2, (CUcontext))                                                                       \
    F(cuEventSynchronize, (CUevent))                                                                          \
    TWINS(F, cuStreamSynchronize, (CUstream))                                                                 \
    F(cuGraphInstantiate, (CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t))                            \
    F(cuGraphInstantiate_v2, (CUgraphExec *, CUgraph, CUgraphNode *, char *, size_t))                         \
    F(cuGraphInstantiateWithFlags, (CUgraphExec *, CUgraph, unsigned long long))                              \
    TWINS(F, cuGraphInstantiateWithParams, (CUgraphExec *, CUgraph, CUDA_GRAPH_INSTANTIATE_PARAMS *))         \
    TWINS(F, cuGraphUpload, (CUgraphExec, CUstream))                                                          \
    F(cuGraphExecDestroy, (CUgraphExec))                                                                      \
    F(cuDeviceGraphMemTrim, (CUdevice))                                                                       \
    TWINS(F, cuGraphLaunch, (CUgraphExec, CUstream))                                                          \
    TWINS(F, cuLaunchKernel, (GRID_PARAMETERS, void **))                                                      \
    TWINS(F, cuLaunchKernelEx, (const CUlaunchConfig *, CUfunction, void **, void **))                        \
    TWINS(F, cuLaunchCooperativeKernel, (GRID_PARAMETERS))                                                    \
    TWINS(F, cuStreamBeginCapture, (CUstream))                                                                \
    TWINS(F, cuStreamBeginCapture_v2, (CUstream, CUstreamCaptureMode))                                        \
    TWINS(F, cuStreamBeginCaptureToCig, (CUstream, CUstreamCigCaptureParams *))                               \
    TWINS(F, cuStreamBeginCaptureToGraph,                                                                     \
          (CUstream, CUgraph, const CUgraphNode *, const CUgraphEdgeData *, size_t, CUstreamCaptureMode))     \
    TWINS(F, cuStreamBeginRecaptureToGraph,                                                                   \
          (CUstream, CUstreamCaptureMode, CUgraph, CUgraphRecaptureCallback, void *))                         \
    TWINS(F, cuStreamEndCapture, (CUstream, CUgraph *))                                                       \
    TWINS(F, cuStreamEndCaptureToCig, (CUstream))                                                             \
    F(cuStreamDestroy, (CUstream))                                                                            \
    F(cuStreamDestroy_v2, (CUstream))

#define CALLED_CUDA(F)                                                           \
    F(cuDriverGetVersion, (int *))                                               \
    F(cuDeviceGetCount, (int *))                                                 \
    F(cuCheckpointProcessGetState, (int, CUprocessState *))                      \
    F(cuCheckpointProcessLock, (int, CUcheckpointLockArgs *))                    \
    F(cuCheckpointProcessCheckpoint, (int, CUcheckpointCheckpointArgs *))        \
    F(cuCheckpointProcessRestore, (int, CUcheckpointRestoreArgs *))              \
    F(cuCheckpointProcessUnlock, (int, CUcheckpointUnlockArgs *))                \
    F(cuDeviceGetUuid, (CUuuid *, CUdevice))                                     \
    F(cuDeviceGetUuid_v2, (CUuuid *, CUdevice))                                  \
    F(cuDeviceGetGraphMemAttribute, (CUdevice, CUgraphMem_attribute, void *))    \
    F(cuDevicePrimaryCtxGetState, (CUdevice, unsigned *, int *))                 \
    F(cuCtxGetCurrent, (CUcontext *))                                            \
    F(cuCtxPushCurrent_v2, (CUcontext))                                          \
    F(cuCtxPopCurrent_v2, (CUcontext *))                                         \
    F(cuCtxGetDevice, (CUdevice *))                                              \
    F(cuMemPoolGetAttribute, (CUmemoryPool, CUmemPool_attribute, void *))        \
    F(cuGraphGetNodes, (CUgraph, CUgraphNode *, size_t *))                       \
    F(cuGraphNodeGetType, (CUgraphNode, CUgraphNodeType *))                      \
    F(cuGraphChildGraphNodeGetGraph, (CUgraphNode, CUgraph *))                   \
    F(cuGraphMemAllocNodeGetParams, (CUgraphNode, CUDA_MEM_ALLOC_NODE_PARAMS *)) \
    F(cuStreamGetCtx, (CUstream, CUcontext *))                                   \
    F(cuStreamIsCapturing, (CUstream, CUstreamCaptureStatus *))                  \
    F(cuStreamQuery, (CUstream))                                                 \
    F(cuThreadExchangeStreamCaptureMode, (CUstreamCaptureMode *))                \
    F(cuFuncGetName, (const char **, CUfunction))                                \
    F(cuKernelGetName, (const char **, CUkernel))                                \
    F(cuEventCreate, (CUevent *, unsigned))                                      \
    F(cuEventRecord, (CUevent, CUstream))                                        \
    F(cuEventElapsedTime, (float *, CUevent, CUevent))                           \
    F(cuEventQuery, (CUevent))                                                   \
    F(cuEventDestroy_v2, (CUevent))

#define WRAPPED_NVML(F)                                        \
    F(nvmlDeviceGetMemoryInfo, (nvmlDevice_t, nvmlMemory_t *)) \
    F(nvmlDeviceGetMemoryInfo_v2, (nvmlDevice_t, nvmlMemory_v2_t *))

#define CALLED_NVML(F) F(nvmlDeviceGetUUID, (nvmlDevice_t, char *, unsigned))

#define EXPORTED __attribute__((visibility("default")))
#define DECLARE_CUDA(name, parameters) EXPORTED CUresult name parameters;
#define DECLARE_NVML(name, parameters) EXPORTED nvmlReturn_t name parameters;
#ifdef LIMITER
/* What the library exports under CUDA's name is a stub, which leads to the wrapper. */
#define DECLARE_WRAPPER(name, parameters) CUresult name parameters __asm__("wrapper_of_" #name);
WRAPPED_CUDA(DECLARE_WRAPPER)
#else
WRAPPED_CUDA(DECLARE_CUDA)
#endif
CALLED_CUDA(DECLARE_CUDA)
WRAPPED_NVML(DECLARE_NVML)
CALLED_NVML(DECLARE_NVML)

#define WRAPPED(F) WRAPPED_CUDA(F) WRAPPED_NVML(F)
#define FUNCTIONS(F) WRAPPED(F) CALLED_CUDA(F) CALLED_NVML(F)
#define NUMBER(name, parameters) FN_##name,
enum function { FUNCTIONS(NUMBER) FUNCTION_COUNT };
