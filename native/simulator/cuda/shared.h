/* The CUDA state, which all processes of a machine map: who holds memory, and whose work waits for which device.
 *
 * No total or list is derived from it, so a process that is killed under the lock leaves nothing to repair.
 */
#pragma once

#include "device.h"

#include <pthread.h>

enum { MAX_QUEUES = 256, QUEUE_LENGTH = 1024 };

/* A context's work. Its counts never go back, not even for the next owner, which keeps every mark meaningful. */
struct queue {
    uint32_t open, account, engine;
    _Atomic uint64_t submitted, completed;
    uint64_t asked_ns, given_ns, seen_alive;
    uint64_t arrivals, arrived_at[2]; /* at collectives. No rank can be more than one ahead of another */
    bool has_arrived;                 /* at the one that is next */
    bool is_rank;
    struct work {
        uint64_t until_ns; /* done once the queue has been given this much in all */
        uint64_t finished;
        uint64_t ranks; /* of a collective, which first spins until that many queues have reached theirs */
    } ring[QUEUE_LENGTH];
};

/* A GPU or a compute instance, whose past is known up to `clock`. */
struct engine {
    uint64_t clock;
    uint32_t running, slice_left;
};

struct shared {
    struct sim_account accounts[SIM_MAX_ACCOUNTS];
    pthread_mutex_t mutex;
    uint32_t account_count, queue_count; /* none beyond these has ever been open */
    struct engine engines[SIM_MAX_GPUS * SIM_MAX_INSTANCES * SIM_MAX_COMPUTES];
    struct queue queues[MAX_QUEUES];
};

extern struct shared *shared;
void shared_lock(void);
void shared_unlock(void);
/* Under the lock. Drops the account's memory and work if its process has died. */
bool account_survives(unsigned index);
/* A NULL device is the host, which never runs out. */
bool device_take(struct device *device, uint64_t bytes);
void device_give(struct device *device, uint64_t bytes);
uint64_t device_used(const struct device *device);
