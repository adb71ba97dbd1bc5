/* Moving the process's GPU memory to the host and back, by NVIDIA's checkpoint calls. For the limiter's own thread. */
#pragma once

#include "state/state.h"

enum outcome {
    DONE,
    NOT_NOW, /* nothing has changed */
    BROKEN,  /* CUDA has given the process up, and its calls fail from now on */
};

struct checkpoint {
    uint64_t bytes;  /* of the GPU, that the process needs back */
    uint64_t margin; /* as it was then */
    enum share_obstacle obstacle; /* if one is why it was not done */
};

/* With `unless_called`, it gives way to a call for as long as it can. */
enum outcome suspend_process(struct gpu *gpu, bool unless_called, struct checkpoint *made);
/* Only if that much is free, and nobody can take it meanwhile. `on_begin` is called then. */
enum outcome resume_process(struct gpu *gpu, uint64_t free_bytes, void (*on_begin)(void));
/* In a forked child. */
void checkpoint_abandon(void);
