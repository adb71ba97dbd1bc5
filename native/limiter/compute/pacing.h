/* Holding launches back until the share has paid for the GPU time that it has had. */
#pragma once

#include "compute/collectives.h"
#include "compute/gpu_time.h"

struct launch {
    struct gpu *gpu; /* NULL if it is not paced */
    CUcontext context;
    CUstream stream;
    enum exchange exchange;
    bool is_watched;
};

/* `kernel` is NULL for a graph. */
struct launch before_launch(CUstream stream, CUfunction kernel);
void after_launch(const struct launch *launch);
void before_waiting(void);
void after_waiting(void);

/* In between, nothing is sampled or held back: a look at a stream could spoil a capture, or find its context gone. */
void pause_pacing(void);
void resume_pacing(void);
/* On one GPU, or with NULL on all. */
void forget_streams(struct gpu *gpu);
void forget_stream(CUstream stream);

static inline bool is_measured(const struct gpu *gpu) {
    for (const struct account *account = gpu->paced ? gpu->accounts : NULL; account; account = account->next)
        if (account_is_measured(account))
            return true;
    return false;
}

static inline bool may_be_measured(void) {
    enum pacing pacing = PEEK(state.pacing);
    for (const struct gpu *gpu = pacing == PACING_ON ? state.gpus : NULL; gpu; gpu = gpu->next)
        if (is_measured(gpu))
            return true;
    return pacing == PACING_UNKNOWN;
}

/* The stream, if a launch on it has nothing to wait for and nothing to time. It takes no lock. */
static inline struct paced_stream *unlimited_stream(CUstream stream) {
    struct paced_stream *paced = stream_cached(stream);
    if (!paced || PEEK(state.pauses) || !PEEK(paced->pacer->unlimited) || PEEK(paced->pacer->timing.has_waited))
        return NULL;
    const struct paced_stream *timed = PEEK(paced->pacer->timing.timed);
    return !timed || timed == paced ? paced : NULL;
}

static inline void after_launch_on_unlimited_stream(struct paced_stream *paced) {
    POKE(paced->active, true);
    POKE(paced->pacer->launched, true);
}
