/* tenant calls            prints the nanoseconds that each of the calls in `time_calls` takes
 * tenant LOAD SECONDS     keeps the GPU busy, and prints the part of the time that its kernels had after a warm-up
 *
 * It is for the simulated GPU, where a kernel runs for as many nanoseconds as its parameter says.
 */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "amounts.h"
#include "functions.h"

#define OK(call) assert((call) == CUDA_SUCCESS)
#define BATCH 2000
#define WARM_UP (3 * SECOND)

CUresult cuInit(unsigned), cuCtxSetCurrent(CUcontext), cuStreamCreate(CUstream *, unsigned);
CUresult cuModuleLoadData(void **, const void *), cuModuleGetFunction(CUfunction *, void *, const char *);

static CUfunction kernel, nccl_collective, other_collective, send_or_receive;
static CUstream stream;

static uint64_t launch(uint64_t nanoseconds) {
    OK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&nanoseconds}, NULL));
    return nanoseconds;
}

static uint64_t exchange(CUfunction collective) {
    uint64_t nanoseconds = 100 * MICROSECOND, ranks = 2;
    OK(cuLaunchKernel(collective, 1, 1, 1, 1, 1, 1, 0, stream, (void *[]){&nanoseconds, &ranks}, NULL));
    return nanoseconds;
}

static uint64_t launch_many(int count, uint64_t nanoseconds) {
    for (int launched = 0; launched < count; launched++)
        launch(nanoseconds);
    return count * nanoseconds;
}

static void allocate_and_free(void) {
    CUdeviceptr pointer;
    OK(cuMemAllocAsync(&pointer, 2 * MIB, stream));
    OK(cuMemFreeAsync(pointer, stream));
}

/* By the quickest batch, since what else the machine does is more than what is measured. */
#define TIME(count, calls)                                          \
    do {                                                            \
        uint64_t quickest = UINT64_MAX;                             \
        for (int batch = 0; batch < (count) / BATCH; batch++) {     \
            uint64_t began = now();                                 \
            for (int call = 0; call < BATCH; call++)                \
                calls;                                              \
            quickest = least(quickest, now() - began);              \
        }                                                           \
        printf("%f ", (double)quickest / BATCH);                    \
    } while (0)

/* The pool keeps what is freed, as that of PyTorch's asynchronous allocator does. */
static void time_pool_calls(void) {
    enum { CALLS = 100000 };
    CUmemoryPool pool;
    CUgraph graph;
    CUgraphExec executable;
    OK(cuDeviceGetDefaultMemPool(&pool, 0));
    OK(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    TIME(CALLS, allocate_and_free());
    TIME(CALLS, OK(cuStreamSynchronize(stream)));
    OK(cuStreamBeginCapture_v2(stream, 0));
    allocate_and_free();
    OK(cuStreamEndCapture(stream, &graph));
    OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
    TIME(CALLS, OK(cuGraphLaunch(executable, stream)));
}

static void *rest(void *unused __attribute__((unused))) {
    pause();
    return NULL;
}

/* NVIDIA's libcuda starts threads, and glibc's locks are cheaper in a process that has never had one. */
static void time_calls(void) {
    enum { CALLS = 500000, KEPT = 1000 };
    static CUdeviceptr pointers[KEPT];
    pthread_create(&(pthread_t){0}, NULL, rest, NULL);
    launch(0);
    sleep_for(5 * MILLISECOND);
    CUresult (*get_current)(CUcontext *);
    OK(cuGetProcAddress_v2("cuCtxGetCurrent", (void **)&get_current, 12000, 0, NULL));
    TIME(CALLS, launch(0));
    for (int index = 0; index < KEPT; index++)
        OK(cuMemAlloc_v2(&pointers[index], 2 * MIB));
    TIME(CALLS, OK(cuMemFree_v2(pointers[call % KEPT]) || cuMemAlloc_v2(&pointers[call % KEPT], 2 * MIB)));
    time_pool_calls();
    TIME(10 * CALLS, OK(get_current(&(CUcontext){0})));
}

/* Launches one step of the load, and gives its GPU time. */
static uint64_t step(const char *load) {
    static CUgraphExec executable;
    uint64_t time = 0;
    if (strcmp(load, "short") == 0) {
        time += launch_many(500, 20 * MICROSECOND);
    } else if (strcmp(load, "long") == 0) {
        time += launch_many(5, 20 * MILLISECOND);
    } else if (strcmp(load, "endless") == 0) {
        return launch_many(10, MILLISECOND);
    } else if (strcmp(load, "overlapping") == 0) {
        time += launch_many(100, MILLISECOND);
        sleep_for(90 * MILLISECOND);
    } else if (strcmp(load, "rank") == 0 || strcmp(load, "rank-without-nccl") == 0) {
        time += launch_many(20, MILLISECOND);
        time += exchange(strcmp(load, "rank") == 0 ? nccl_collective : other_collective);
        time += launch(900 * MICROSECOND);
    } else if (strcmp(load, "rank-first-stage") == 0 || strcmp(load, "rank-second-stage") == 0) {
        for (int stage = 0; stage < 2; stage++) {
            time += launch_many(stage == !strstr(load, "first") ? 21 : 0, MILLISECOND);
            time += exchange(send_or_receive);
        }
    } else if (strcmp(load, "light") == 0) {
        sleep_for(600 * MICROSECOND);
        time += launch(50 * MICROSECOND);
    } else if (strcmp(load, "bursts") == 0) {
        sleep_for(400 * MILLISECOND);
        time += launch_many(100, MILLISECOND);
    } else if (strcmp(load, "rank-that-never-waits") == 0) {
        time += launch_many(21, MILLISECOND);
        return time + exchange(nccl_collective);
    } else if (strcmp(load, "rank-that-seldom-waits") == 0) {
        for (int count = 0; count < 40; count++)
            time += launch_many(21, MILLISECOND) + exchange(nccl_collective);
    } else if (strcmp(load, "rank-with-long-steps") == 0 || strcmp(load, "rank-with-short-steps") == 0) {
        for (int layer = 0; layer < 10; layer++) {
            time += launch_many(10, strstr(load, "long") ? 3 * MILLISECOND : 30 * MICROSECOND);
            time += exchange(nccl_collective);
        }
    } else if (strcmp(load, "stepwise") == 0) {
        time += launch(500 * MICROSECOND);
    } else if (strcmp(load, "mixed") == 0) {
        for (int count = 0; count < 200; count++)
            time += launch(rand() % 50 ? 20 * MICROSECOND : 10 * MILLISECOND);
    } else {
        assert(strcmp(load, "graphs") == 0);
        if (!executable) {
            CUgraph graph;
            OK(cuStreamBeginCapture_v2(stream, 0));
            for (int count = 0; count < 100; count++)
                launch(50 * MICROSECOND);
            OK(cuStreamEndCapture(stream, &graph));
            OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        }
        for (int count = 0; count < 10; count++, time += 5 * MILLISECOND)
            OK(cuGraphLaunch(executable, stream));
    }
    OK(cuStreamSynchronize(stream));
    return time;
}

/* A step that straddles an end of the window counts in proportion. A rank then stays, since its peer may need it. */
static void saturate(const char *load, uint64_t duration) {
    uint64_t from = now() + WARM_UP, to = from + duration;
    double had = 0;
    for (uint64_t began = now(), ended; began < to; began = ended) {
        uint64_t time = step(load);
        ended = now();
        had += (double)time * minus(least(ended, to), most(began, from)) / (ended - began);
    }
    printf("%f\n", had / duration);
    fflush(stdout);
    while (strstr(load, "rank"))
        step(load);
}

int main(int count, char **arguments) {
    CUcontext context;
    void *module;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxSetCurrent(context));
    OK(cuModuleLoadData(&module, "any"));
    OK(cuModuleGetFunction(&kernel, module, "spin"));
    OK(cuModuleGetFunction(&nccl_collective, module, "ncclDevKernel_AllReduce"));
    OK(cuModuleGetFunction(&send_or_receive, module, "ncclDevKernel_SendRecv"));
    OK(cuModuleGetFunction(&other_collective, module, "AllReduce"));
    OK(cuStreamCreate(&stream, 1));
    if (count == 2)
        time_calls();
    else
        saturate(arguments[1], atoi(arguments[2]) * SECOND);
    return 0;
}
