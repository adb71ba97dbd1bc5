/* Kernels that spin until other ranks arrive, as NCCL's do. Callers hold the GPU's pacer, but for the first. */
#pragma once

#include "lanes.h"

/* By its name, which drivers before CUDA 12.3 do not tell. */
bool is_collective(CUfunction kernel);
/* Around the launch of one. If the first is true, it can be watched, and the second must follow. */
bool collectives_before_launch(struct pacer *pacer, struct lane *lane, uint64_t time);
void collectives_watch(struct pacer *pacer, struct lane *lane);

bool collectives_are_recent(const struct pacer *pacer, uint64_t time);
/* Of the one that is watched. */
bool collective_is_pending(struct pacer *pacer);
/* Whether it has run for so long that it must be waiting for a peer. Asked at each tick. */
bool collective_is_waiting(struct pacer *pacer, uint64_t time);
