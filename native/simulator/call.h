/* What every simulated NVML function does first: lock the machine, apply faults, resolve its handle. */
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "state.h"

enum handle_kind { NO_HANDLE = 0, GPU = 1, MIG_DEVICE = 2, GPU_INSTANCE = 4, COMPUTE_INSTANCE = 8 };

struct call {
    nvmlReturn_t status;
    bool privileged;
    struct sim_machine *machine; /* NULL while the call does not hold its lock */
    struct sim_gpu *gpu;
    struct sim_instance *instance; /* NULL for a GPU */
    struct sim_profile *profile;   /* of that instance */
    struct sim_compute *compute;   /* NULL for a GPU or a GPU instance */
};

HIDDEN struct call call_enter(const char *function, const void *handle, unsigned kinds);
HIDDEN void call_leave(struct call *call);
/* Both let go of the machine while they wait. False, and not locked, if NVML was shut down meanwhile. */
HIDDEN bool call_outlast_hang(struct call *call, int gpu); /* the machine's, and that GPU's unless it is -1 */
HIDDEN bool call_await_change(struct call *call, unsigned milliseconds); /* or for that long */
HIDDEN void call_wake_waiters(void);
/* As nvml.h says, a process attaches a GPU by getting its handle. It stays attached until NVML is shut down. */
HIDDEN void call_attach(const struct sim_gpu *gpu);
HIDDEN bool call_is_attached_elsewhere(const struct sim_gpu *gpu);
HIDDEN void *handle_of(const struct call *call, enum handle_kind kind, const struct sim_gpu *gpu,
                       const struct sim_instance *instance, const struct sim_compute *compute);
HIDDEN nvmlReturn_t copy_text(char *out, unsigned size, const char *text);

/* Declares `call`, which holds the machine's lock until the function returns. */
#define ENTER(handle, kinds)                                                                      \
    struct call call __attribute__((cleanup(call_leave))) = call_enter(__func__, handle, kinds); \
    if (call.status != NVML_SUCCESS)                                                              \
    return call.status

#define REQUIRE(condition, error) \
    if (!(condition))             \
    return NVML_ERROR_##error

#define GETTER(function, kinds, type, value)                \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        ENTER(device, kinds);                               \
        REQUIRE(out, INVALID_ARGUMENT);                     \
        *out = value;                                       \
        return NVML_SUCCESS;                                \
    }

static inline struct sim_profile *profile_of(struct sim_gpu *gpu, const struct sim_instance *instance) {
    return &gpu->profiles[instance->profile];
}

static inline const struct sim_profile *largest_profile(const struct sim_gpu *gpu) {
    const struct sim_profile *largest = gpu->profiles;
    for (unsigned i = 1; i < gpu->profile_count; i++)
        if (gpu->profiles[i].slices > largest->slices)
            largest = &gpu->profiles[i];
    return largest;
}

/* Slices by NVML_COMPUTE_INSTANCE_PROFILE_*. For compute instances the id equals that number. */
static const unsigned slices_of_kind[] = {1, 2, 3, 4, 7};

static inline unsigned compute_slices(const struct sim_compute *compute) { return slices_of_kind[compute->kind]; }

static inline bool instance_in_use(const struct sim_gpu *gpu, const struct sim_instance *instance) {
    for (const struct sim_client *client = gpu->clients; client < gpu->clients + SIM_MAX_CLIENTS; client++)
        if ((client->kind == SIM_WORKLOAD || client->kind == SIM_MPS) && client->instance == instance - gpu->instances)
            return true;
    return false;
}
