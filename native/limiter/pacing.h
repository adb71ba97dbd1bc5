/* Holding launches back until the share has paid for the GPU time that it has had. */
#pragma once

#include "books.h"

struct launch {
    struct gpu *gpu; /* NULL if it is not paced */
    CUcontext context;
    CUstream stream;
};

struct launch before_launch(CUstream stream);
void after_launch(const struct launch *launch);
void before_waiting(void);

/* In between, nothing is sampled or held back: a look at a stream could spoil a capture, or find its context gone. */
void pause_pacing(void);
void resume_pacing(void);
/* On one GPU, or with NULL on all. */
void forget_lanes(struct gpu *gpu);
void forget_stream(CUstream stream);
