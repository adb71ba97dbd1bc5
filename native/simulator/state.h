#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#include "machine.h"

#define HIDDEN __attribute__((visibility("hidden")))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Comes first: it also learns whether this is a container, on which visibility depends. */
HIDDEN bool find_state(char *path, size_t size);
HIDDEN bool gpu_is_visible(const struct sim_gpu *gpu);
HIDDEN bool compute_is_visible(const struct sim_gpu *gpu, const struct sim_instance *instance, unsigned compute);

HIDDEN int open_cuda_state(int mode);
/* Locks taken through `fd` itself do not count. */
HIDDEN bool byte_is_locked(int fd, unsigned offset);
/* Of the live processes that hold memory, in one GPU instance or, given -1, in the whole GPU. Gives how many. */
HIDDEN unsigned read_accounts(unsigned gpu, int instance, struct sim_account accounts[SIM_MAX_ACCOUNTS]);
/* As NVML's caller knows this process, or 0. */
HIDDEN unsigned host_pid(void);

static inline bool awaits_fabric(const struct sim_machine *machine, const struct sim_gpu *gpu) {
    return gpu->on_fabric && machine->fabric != SIM_FABRIC_READY;
}

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}
