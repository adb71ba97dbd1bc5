/* A GPU's memory, charged to the container's shares of it. Callers hold the state's lock. */
#pragma once

#include "state/state.h"

/* False if it does not fit by the ledgers, or by NVML's figure for the shares' processes. */
bool budget_take(struct gpu *gpu, uint64_t bytes);
/* The same for memory that CUDA has taken already, and which that figure therefore has in it. */
bool budget_take_afterwards(struct gpu *gpu, uint64_t bytes);
/* For memory that CUDA has taken already, whether it fits or not. */
void budget_force(struct gpu *gpu, uint64_t bytes);
bool budget_is_overdrawn(struct gpu *gpu);
void budget_return(struct gpu *gpu, uint64_t bytes);
/* NVML's figure for the shares, or 0 if there is none. It renews their excess. */
uint64_t budget_measured(struct gpu *gpu);
/* With what NVML last showed beyond the ledgers. */
uint64_t budget_used(struct gpu *gpu);
