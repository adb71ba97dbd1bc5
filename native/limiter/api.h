/* As much of CUDA's and NVML's types as the limiter needs. The tests define NVIDIA_HEADERS to check it against them. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef NVIDIA_HEADERS
#define __CUDA_API_VERSION_INTERNAL
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <cuda.h>
#include <nvml.h>
#else
typedef int CUresult, CUdevice, CUstreamCaptureMode, CUstreamCaptureStatus, CUgraphNodeType, CUarray_format;
typedef int CUmemPool_attribute, CUgraphMem_attribute, CUmemAllocationType, CUdriverProcAddressQueryResult;
typedef int CUmem_advise, nvmlReturn_t;
typedef uint64_t cuuint64_t;
typedef unsigned long long CUdeviceptr, CUmemGenericAllocationHandle;
typedef void *CUcontext, *CUgreenCtx, *CUstream, *CUevent, *CUfunction, *CUarray, *CUmipmappedArray, *CUmemoryPool;
typedef void *CUgraph, *CUgraphNode, *CUgraphExec, *CUgraphRecaptureCallback, *CUkernel, *nvmlDevice_t;
typedef void CUexecAffinityParam, CUctxCreateParams, CUgraphEdgeData, CUstreamCigCaptureParams;

enum { CUDA_SUCCESS = 0, CUDA_ERROR_OUT_OF_MEMORY = 2, CUDA_ERROR_NOT_INITIALIZED = 3, CUDA_ERROR_NOT_READY = 600 };
enum { NVML_SUCCESS = 0 };
enum { CU_MEM_LOCATION_TYPE_DEVICE = 1, CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN = 6 };
enum { CU_MEM_ALLOCATION_TYPE_MANAGED = 2 };
enum { CU_MEM_ADVISE_SET_PREFERRED_LOCATION = 3, CU_MEM_ADVISE_SET_ACCESSED_BY = 5 };
enum { CU_MEMPOOL_ATTR_RELEASE_THRESHOLD = 4, CU_GRAPH_NODE_TYPE_MEM_FREE = 11 };
enum { CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT = 5, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT = 2 };
enum { CU_GRAPH_NODE_TYPE_GRAPH = 4, CU_GRAPH_NODE_TYPE_MEM_ALLOC = 10, CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD = 2 };
enum { CUDA_GRAPH_INSTANTIATE_ERROR = 1 };
enum { CU_STREAM_CAPTURE_STATUS_NONE = 0, CU_STREAM_CAPTURE_MODE_RELAXED = 2 };
enum { CU_EVENT_DEFAULT = 0, CU_EVENT_DISABLE_TIMING = 2 };
enum { CUDA_ARRAY3D_LAYERED = 1, CUDA_ARRAY3D_CUBEMAP = 4, CUDA_ARRAY3D_SPARSE = 64 };
enum { CUDA_ARRAY3D_DEFERRED_MAPPING = 128 };
#define CU_DEVICE_CPU ((CUdevice)-1)
#define CU_STREAM_LEGACY ((CUstream)1)
#define CU_STREAM_PER_THREAD ((CUstream)2)

typedef struct {
    char bytes[16];
} CUuuid;

typedef struct {
    size_t Width, Height;
    CUarray_format Format;
    unsigned NumChannels;
} CUDA_ARRAY_DESCRIPTOR;

typedef struct {
    size_t Width, Height, Depth;
    CUarray_format Format;
    unsigned NumChannels, Flags;
} CUDA_ARRAY3D_DESCRIPTOR;

typedef struct {
    int type;
    union {
        int id;
        struct {
            unsigned char deviceId, localityDomainId;
        } localized;
    };
} CUmemLocation;

typedef struct {
    int type, requestedHandleTypes;
    CUmemLocation location;
    uint64_t unread[2];
} CUmemAllocationProp;

typedef struct {
    CUmemAllocationType allocType;
    int handleTypes;
    CUmemLocation location;
    uint64_t unread[9];
} CUmemPoolProps;

typedef struct {
    CUmemPoolProps poolProps;
    uint64_t unread[2];
    size_t bytesize;
    CUdeviceptr dptr;
} CUDA_MEM_ALLOC_NODE_PARAMS;

typedef struct {
    cuuint64_t flags;
    CUstream hUploadStream;
    CUgraphNode hErrNode_out;
    int result_out;
} CUDA_GRAPH_INSTANTIATE_PARAMS;

typedef struct {
    unsigned unread[7];
    CUstream hStream;
    uint64_t unread_too[2];
} CUlaunchConfig;

typedef struct {
    unsigned long long total, free, used;
} nvmlMemory_t;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} nvmlMemory_v2_t;
#endif
