/* Holding launches back until the share has paid for the GPU time that it has had. */
#pragma once

#include "collectives.h"
#include "gpu_time.h"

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
void forget_lanes(struct gpu *gpu);
void forget_stream(CUstream stream);

static inline bool is_measured(const struct gpu *gpu) {
    for (const struct account *account = gpu->paced ? gpu->accounts : NULL; account; account = account->next)
        if (account_is_measured(account))
            return true;
    return false;
}

static inline bool may_be_measured(void) {
    enum pacing pacing = PEEK(books.pacing);
    for (const struct gpu *gpu = pacing == PACING_ON ? books.gpus : NULL; gpu; gpu = gpu->next)
        if (is_measured(gpu))
            return true;
    return pacing == PACING_UNKNOWN;
}

/* The stream's lane, if a launch on it has nothing to wait for and nothing to time. It takes no lock. */
static inline struct lane *open_lane(CUstream stream) {
    struct lane *lane = lane_cached(stream);
    if (!lane || PEEK(books.pauses) || !PEEK(lane->pacer->unlimited) || PEEK(lane->pacer->turns.has_waited))
        return NULL;
    const struct lane *timed = PEEK(lane->pacer->turns.lane);
    return !timed || timed == lane ? lane : NULL;
}

static inline void after_launch_on_open_lane(struct lane *lane) {
    POKE(lane->active, true);
    POKE(lane->pacer->launched, true);
}
