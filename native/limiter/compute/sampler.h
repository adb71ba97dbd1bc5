/* A thread for each paced GPU that looks, once a tick, whether the process has work on it, and charges that time. */
#pragma once

#include "state/state.h"

/* After each launch. The caller holds the GPU's pacer. */
void sampler_wake(struct gpu *gpu);
/* Before the first, and with no lock held, since it needs the loader. */
void sampler_prepare(void);
/* Of the GPU's shares, the one that owes least. */
const struct account *least_indebted(const struct gpu *gpu, uint64_t time);
