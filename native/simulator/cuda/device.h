/* The devices that a process sees, which are settled at cuInit. */
#pragma once

#include "driver.h"

struct device {
    int ordinal, instance; /* the GPU instance id, or -1 */
    unsigned gpu, compute;
    char name[128];
    CUuuid gpu_uuid, uuid;
    uint64_t total, context_bytes;
    uint32_t flipped_bits;
    struct sim_account *account; /* NULL until first used */
};

/* A copy, for the caller to free, or NULL. */
struct sim_machine *read_machine(void);
CUresult devices_find(void);
struct device *device_at(CUdevice ordinal);
/* Gives NULL for a location on the host. */
CUresult device_of(const CUmemLocation *location, struct device **device);
