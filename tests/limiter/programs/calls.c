/* Prints how many calls libcuda gets for one round of each kind of work, once that has been done before. */
#include <assert.h>
#include <stdio.h>

#include "functions.h"

#define OK(call) assert((call) == CUDA_SUCCESS)
#define SIZE ((size_t)4 << 20)
#define COUNT(name, work)                                      \
    for (int round = 0; round < 3; round++) {                  \
        long before = calls_so_far();                          \
        work;                                                  \
        if (round == 2)                                        \
            printf("%s %ld\n", name, calls_so_far() - before); \
    }

CUresult cuInit(unsigned), cuCtxSetCurrent(CUcontext), cuStreamCreate(CUstream *, unsigned);
long calls_so_far(void);

static void allocate_and_free(CUstream stream) {
    CUdeviceptr pointer;
    OK(cuMemAllocAsync(&pointer, SIZE, stream));
    OK(cuMemFreeAsync(pointer, stream));
}

static CUgraphExec graph_that_allocates(CUstream stream) {
    CUgraph graph;
    CUgraphExec executable;
    OK(cuStreamBeginCapture_v2(stream, 0));
    allocate_and_free(stream);
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    return executable;
}

int main(void) {
    CUcontext context;
    CUstream stream;
    CUmemoryPool pool;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuStreamCreate(&stream, 1));
    /* As PyTorch's asynchronous allocator does. */
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    CUgraphExec first = graph_that_allocates(stream), second = graph_that_allocates(stream);
    COUNT("allocation", allocate_and_free(stream))
    COUNT("null-stream", allocate_and_free(NULL))
    COUNT("wait", OK(cuStreamSynchronize(stream)))
    COUNT("graph", OK(cuGraphLaunch(first, stream)))
    COUNT("two-graphs", OK(cuGraphLaunch(first, stream) || cuGraphLaunch(second, stream)))
    return 0;
}
