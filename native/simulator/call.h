/* What every simulated NVML function does first: lock the machine, apply faults, resolve its handle. */
#pragma once

#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include <nvml.h>

#include "state.h"

enum handle_kind { NO_HANDLE = 0, GPU = 1, MIG_DEVICE = 2, GPU_INSTANCE = 4, COMPUTE_INSTANCE = 8 };

enum { POLL_MS = 20 };

struct call {
    nvmlReturn_t status;
    bool locked, privileged;
    struct sim_machine *machine;
    struct sim_gpu *gpu;
    struct sim_instance *instance; /* NULL for a GPU */
    struct sim_compute *compute;   /* NULL for a GPU or a GPU instance */
};

HIDDEN struct call call_enter(const char *function, const void *handle, unsigned kinds);
HIDDEN void call_leave(struct call *call);
/* Lets go of the machine for that long. False, and not locked, if NVML was shut down meanwhile. */
HIDDEN bool call_pause(struct call *call, unsigned milliseconds);
/* Pauses for as long as the machine hangs, or the GPU with that index unless it is -1. Fails as `call_pause` does. */
HIDDEN bool call_outlast_hang(struct call *call, int gpu);
HIDDEN bool call_await_change(struct call *call, unsigned milliseconds); /* as call_pause, but may end sooner */
HIDDEN void call_wake_waiters(void);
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

static inline struct sim_profile *profile_of(struct sim_gpu *gpu, const struct sim_instance *instance) {
    return &gpu->profiles[instance->profile];
}

static inline bool runs_work(const struct sim_client *client) {
    return client->kind == SIM_WORKLOAD || client->kind == SIM_MPS;
}

/* Slices by NVML_COMPUTE_INSTANCE_PROFILE_*. For compute instances the id equals that number. */
static const unsigned slices_of_kind[] = {1, 2, 3, 4, 7};

static inline unsigned compute_slices(const struct sim_compute *compute) { return slices_of_kind[compute->kind]; }

static inline bool instance_in_use(const struct sim_gpu *gpu, const struct sim_instance *instance) {
    for (unsigned i = 0; i < SIM_MAX_CLIENTS; i++)
        if (runs_work(&gpu->clients[i]) && gpu->clients[i].instance == instance - gpu->instances)
            return true;
    return false;
}
