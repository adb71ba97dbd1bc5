/* A GPU's memory by NVML, since a suspended process cannot ask CUDA. For the limiter's own thread. */
#pragma once

#include "state/state.h"

struct free_memory {
    uint64_t free, usable; /* both 0 if NVML does not answer */
};

struct free_memory free_memory_of(const struct gpu *gpu);
