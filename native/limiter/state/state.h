/* All that the limiter knows in this process: the GPUs on which it has shares, and what it holds on them. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "amounts.h"
#include "loader/real.h"
#include "state/account.h"
#include "state/host_ranges.h"
#include "state/measurement.h"
#include "state/pacer.h"
#include "state/table.h"

/* A GPU or a MIG device. The shares that several claims give a container on it add up. */
struct gpu {
    struct gpu *next;
    const char *uuid;
    struct account *accounts; /* none, so that nothing fits, if they are unusable */
    uint64_t context_memory;
    bool joined, paced, has_primary_context, has_explained;
    int primary_references;
    struct measuring measuring;
    struct pacer pacer;
};

/* Graphs that were uploaded in one series can be launched again without taking more memory. */
struct uploads {
    uint64_t series;
    CUstream stream; /* on which another graph can join it. NULL if none can */
};

enum { KNOWN_DEVICES = 64 };
enum pacing { PACING_UNKNOWN, PACING_OFF, PACING_ON };

struct state {
    pthread_mutex_t mutex;
    enum pacing pacing; /* known once the shares have been read */
    struct gpu *gpus;
    bool has_unreadable_share;
    bool uses_cuda; /* and not only NVML */
    struct gpu *devices[KNOWN_DEVICES]; /* by CUDA's number */
    struct table contexts, pointers, arrays, mipmaps, handles, mappings, graphs, captures;
    int capture_count; /* with those that are just beginning */
    struct host_ranges host_ranges;
    struct table stream_pools;
    uint64_t pool_changes; /* each of which has emptied that table */
    struct uploads uploads;
    struct pool *pools;
    bool pools_have_slack, has_graphs;
    struct paced_stream *cached_streams[CACHED_STREAMS];
    int pauses;        /* while there are any, streams and events are left alone */
    bool is_suspended; /* or about to be, so that a call to CUDA would block */
};

#pragma GCC visibility push(hidden)
extern struct state state;

/* Guards the state but for the pacers. Never held across a call that may wait for the GPU, or load a library. */
void lock_state(void);
void unlock_state(void);
/* table_take under the lock. It comes before CUDA frees a handle, since another thread may then be given the same. */
void *withdraw(struct table *table, uint64_t key);

/* Each is NULL for a device on which the container has no share. */
struct gpu *gpu_with_uuid(const char *uuid);
struct gpu *gpu_of_device(CUdevice device);
/* -1 if there is none. */
CUdevice current_device(void);
CUdevice device_of_stream(CUstream stream, CUcontext *context);
CUdevice device_at(const CUmemLocation *location, CUmemAllocationType type);
#pragma GCC visibility pop

#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define POKE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
/* Any other model needs the loader. */
#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

/* Of all its shares, as they are now. */
static inline uint64_t memory_limit(const struct gpu *gpu) {
    uint64_t limit = 0;
    for (const struct account *account = gpu->accounts; account; account = account->next)
        limit = plus(limit, account_memory_limit(account));
    return limit;
}

/* The null stream by its own name, which means the same to every function. */
static inline CUstream legacy(CUstream stream) { return stream ? stream : CU_STREAM_LEGACY; }
static inline CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }
/* All contexts' default streams have the same handles. */
static inline bool is_default(CUstream stream) { return (uintptr_t)stream <= (uintptr_t)CU_STREAM_PER_THREAD; }

static inline bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status;
    return REAL(cuStreamIsCapturing)(stream, &status) == CUDA_SUCCESS && status != CU_STREAM_CAPTURE_STATUS_NONE;
}
