/* Kernels that spin until other ranks arrive, as NCCL's do. Callers hold the GPU's pacer, but for the first two. */
#pragma once

#include "compute/streams.h"

enum exchange { NO_EXCHANGE, COLLECTIVE, POINT_TO_POINT };

enum exchange exchange_named(const char *name);
/* By its name, which drivers before CUDA 12.3 do not tell. */
enum exchange exchange_in(CUfunction kernel);
/* Around the launch of one. If the first is true, it can be watched, and the second must follow. */
bool collectives_before_launch(struct pacer *pacer, struct paced_stream *paced, uint64_t time);
void collectives_watch(struct pacer *pacer, struct paced_stream *paced, enum exchange exchange);

bool collectives_are_recent(const struct pacer *pacer, uint64_t time);
/* Whether the process is only waiting in the watched one for a peer, and is not to pay for that. Asked at each tick. */
bool collective_waits_for_free(struct pacer *pacer, uint64_t paid_until, uint64_t time);
