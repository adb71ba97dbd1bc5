/* What every simulated CUDA function stands on. All that is private to the process is under one lock. */
#pragma once

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../state.h"
#include "types.h"

#define MIB (1ull << 20)
#define PAGE (2 * MIB)
#define LARGEST (1ull << 44) /* of any size asked for, so that no sum overflows */

#define REQUIRE(condition, error) \
    if (!(condition))             \
    return CUDA_ERROR_##error

#define TRY(call)                           \
    for (CUresult failed = (call); failed;) \
    return failed

/* Holds the lock until the function returns, but for the time spent in wait_for. */
#define ENTER()                                                             \
    bool entered __attribute__((cleanup(driver_leave))) = driver_enter(); \
    REQUIRE(entered, NOT_INITIALIZED)

/* Defines `name` and `name`_ptsz, which differ in the default stream that they hand to `body` first. */
#define WITH_PTSZ(name, parameters, body, ...)                                \
    CUresult name parameters { return body(CU_STREAM_LEGACY, __VA_ARGS__); } \
    CUresult name##_ptsz parameters { return body(CU_STREAM_PER_THREAD, __VA_ARGS__); }

static inline uint64_t round_up(uint64_t size, uint64_t step) { return (size + step - 1) / step * step; }

/* A point in a context's work. It can be asked about even after the context has gone. All zeros is long past. */
struct mark {
    unsigned queue;
    uint64_t count;
};

struct device {
    int ordinal, instance; /* the GPU instance id, or -1 */
    unsigned gpu, compute;
    char name[128];
    CUuuid gpu_uuid, uuid;
    uint64_t total, context_bytes;
    uint32_t flipped_bits;
    struct sim_account *account; /* NULL until first used */
};

/* init.c */
bool driver_enter(void);
void driver_leave(const bool *entered);
/* Sleeps without the lock, so every object must be looked up again afterwards. */
void wait_for(struct mark mark);
/* Unlike a pthread_t, never used again. */
uint64_t this_thread(void);

/* device.c */
CUresult devices_find(void);
struct device *device_at(CUdevice ordinal);
/* Gives NULL for a location on the host. */
CUresult device_of(const CUmemLocation *location, struct device **device);

/* handles.c */
enum kind { CONTEXT, STREAM, EVENT, MODULE, FUNCTION, ARRAY, MIPMAP, PHYSICAL, POOL, GRAPH, NODE, EXECUTABLE, KINDS };

/* The first member of all that has a handle. */
struct object {
    void *handle;
    struct context *context; /* with which it goes, or NULL */
};

void *must(void *allocated);
void *object_new(enum kind kind, size_t size, struct context *context);
void *object_find(enum kind kind, const void *handle);
/* Walks a kind from `*cursor` = 0 until NULL. Objects may be deleted on the way. */
void *object_next(enum kind kind, size_t *cursor);
void object_delete(void *object);
void objects_delete(enum kind kind, const struct context *context);

#define FOR_EACH(type, name, kind) \
    size_t name##_cursor = 0;      \
    for (type *name; (name = object_next(kind, &name##_cursor));)

/* launch.c */
void modules_drop(const struct context *context);

/* context.c */
enum { QUEUE_LENGTH = 1024 };

struct context {
    struct object object;
    struct device *device;
    bool active; /* a primary context keeps its handle while it is not */
    unsigned retains;
    uint64_t small_bytes; /* of allocations that share pages */
    struct mark last, last_blocking;
    struct stream *legacy;
    CUevent recorded[QUEUE_LENGTH]; /* by place in the queue */
};

CUresult context_current(struct context **context);
