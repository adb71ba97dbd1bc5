/* Threads of two processes use every part of the limiter at once, for the sanitizers to watch. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "functions.h"

#define MIB ((size_t)1 << 20)
#define OK(call) assert((call) == CUDA_SUCCESS)
#define FITS(call) fits(call, #call)

CUresult cuInit(unsigned), cuCtxSetCurrent(CUcontext), cuStreamCreate(CUstream *, unsigned), cuGraphDestroy(CUgraph);
CUresult cuModuleLoadData(void **, const void *), cuModuleGetFunction(CUfunction *, void *, const char *);
CUresult cuMemAddressReserve(CUdeviceptr *, size_t, size_t, CUdeviceptr, unsigned long long);

static CUcontext primary;
static CUfunction kernel;
static int refusals;
/* A context cannot be waited for while one of its streams captures. */
static pthread_rwlock_t capturing = PTHREAD_RWLOCK_INITIALIZER;

static int fits(CUresult status, const char *call) {
    if (status != CUDA_SUCCESS && status != CUDA_ERROR_OUT_OF_MEMORY)
        __assert_fail(call, __FILE__, status, __func__);
    __atomic_add_fetch(&refusals, status != CUDA_SUCCESS, __ATOMIC_RELAXED);
    return status == CUDA_SUCCESS;
}

static void launch(CUstream stream) {
    uint64_t nanoseconds = 20000;
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&nanoseconds}, NULL));
}

static void use_virtual_memory(size_t size) {
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    if (!FITS(cuMemCreate(&handle, size, &(CUmemAllocationProp){1, 0, {CU_MEM_LOCATION_TYPE_DEVICE}}, 0)))
        return;
    OK(cuMemAddressReserve(&address, size, 0, 0, 0));
    OK(cuMemMap(address, size, 0, handle, 0));
    OK(cuMemRelease(handle));
    OK(cuMemRetainAllocationHandle(&handle, (void *)address));
    OK(cuMemUnmap(address, size));
    OK(cuMemRelease(handle));
}

static void use_pool(size_t size, CUstream stream) {
    CUmemoryPool pool;
    CUdeviceptr pointer;
    OK(cuMemPoolCreate(&pool, &(CUmemPoolProps){1, 0, {CU_MEM_LOCATION_TYPE_DEVICE}}));
    int taken = FITS(cuMemAllocFromPoolAsync(&pointer, size, pool, stream));
    OK(cuMemPoolDestroy(pool));
    if (taken)
        OK(cuMemFreeAsync(pointer, stream));
}

static void use_graph(size_t size, CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    CUdeviceptr pointer;
    pthread_rwlock_unlock(&capturing);
    pthread_rwlock_wrlock(&capturing);
    OK(cuStreamBeginCapture_v2(stream, 0));
    OK(cuMemAllocAsync(&pointer, size, stream));
    launch(stream);
    OK(cuMemFreeAsync(pointer, stream));
    OK(cuStreamEndCapture(stream, &graph));
    pthread_rwlock_unlock(&capturing);
    pthread_rwlock_rdlock(&capturing);
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    FITS(cuGraphLaunch(executable, stream));
    OK(cuGraphExecDestroy(executable));
    OK(cuGraphDestroy(graph));
}

static void use_managed_memory(size_t size, CUstream stream) {
    CUdeviceptr pointer;
    OK(cuMemAllocManaged(&pointer, size, 1));
    OK(cuMemPrefetchAsync(pointer, size, 0, stream));
    OK(cuMemFree_v2(pointer));
}

static void use_context(size_t size) {
    CUcontext context;
    CUdeviceptr pointer;
    if (FITS(cuCtxCreate_v2(&context, 0, 0))) {
        FITS(cuMemAlloc_v2(&pointer, size));
        OK(cuCtxDestroy_v2(context));
        OK(cuCtxSetCurrent(primary));
    }
}

static void *work(void *argument) {
    unsigned seed = (uintptr_t)argument;
    CUdeviceptr held[4] = {0};
    CUstream stream;
    CUarray array;
    OK(cuCtxSetCurrent(primary));
    OK(cuStreamCreate(&stream, 1));
    for (int step = 0; step < 1500; step++) {
        size_t size = (rand_r(&seed) % 200 + 1) * 2 * MIB, free, total;
        CUdeviceptr *pointer = &held[step % 4];
        pthread_rwlock_rdlock(&capturing);
        if (*pointer)
            OK(cuMemFreeAsync(*pointer, stream));
        *pointer = 0;
        launch(step % 7 ? stream : CU_STREAM_PER_THREAD);
        switch (rand_r(&seed) % 10) {
        case 0:
            FITS(cuMemAlloc_v2(pointer, size));
            break;
        case 1:
            FITS(cuMemAllocAsync(pointer, size, stream));
            break;
        case 2:
            use_virtual_memory(size);
            break;
        case 3:
            use_pool(size, stream);
            break;
        case 4:
            use_graph(size, stream);
            break;
        case 5:
            use_context(size);
            break;
        case 6:
            OK(cuMemGetInfo_v2(&free, &total));
            assert(free <= total);
            break;
        case 7:
            OK(cuStreamDestroy_v2(stream));
            OK(cuStreamCreate(&stream, 1));
            break;
        case 8:
            if (!getenv("SUSPENDABLE"))
                use_managed_memory(4 * size, stream);
            break;
        default:
            if (FITS(cuArrayCreate_v2(&array, &(CUDA_ARRAY_DESCRIPTOR){size >> 16, 16384, 0x20, 1})))
                OK(cuArrayDestroy(array));
        }
        pthread_rwlock_unlock(&capturing);
    }
    pthread_rwlock_rdlock(&capturing);
    for (int index = 0; index < 4; index++)
        if (held[index])
            OK(cuMemFree_v2(held[index]));
    pthread_rwlock_unlock(&capturing);
    return NULL;
}

/* Ends with the MiB that the share still holds, in units of 64. */
int main(void) {
    pid_t child = fork();
    void *module;
    pthread_t threads[3];
    OK(cuInit(0));
    while (!FITS(cuDevicePrimaryCtxRetain(&primary, 0))) {
    }
    OK(cuCtxSetCurrent(primary));
    OK(cuModuleLoadData(&module, "any"));
    OK(cuModuleGetFunction(&kernel, module, "spin"));
    for (uintptr_t index = 0; index < 3; index++)
        pthread_create(&threads[index], NULL, work, (void *)(index + (child ? 3 : 0)));
    for (int index = 0; index < 3; index++)
        pthread_join(threads[index], NULL);
    if (!child)
        return 0;
    int status;
    size_t free, total;
    assert(waitpid(child, &status, 0) == child && status == 0 && refusals > 0);
    OK(cuCtxSynchronize());
    OK(cuDeviceGraphMemTrim(0));
    OK(cuMemGetInfo_v2(&free, &total));
    return (total - free + 64 * MIB - 1) / (64 * MIB);
}
