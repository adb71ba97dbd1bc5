/* A restore that finds no room breaks its process, so nobody may take a GPU's memory between the look and the restore.
 *
 * The shares of one GPU have one file `lock`, and so need no driver to agree. Whoever takes memory has a shared lock on
 * it, and whoever is being suspended or resumed an exclusive one.
 */
#pragma once

#include "state/state.h"

/* What the calling thread's current call has asked of the shares. */
struct asked {
    struct gpu *gpu; /* NULL if nothing */
    uint64_t bytes;
    bool is_refused;
    int lock; /* a descriptor, or 0 */
};

#pragma GCC visibility push(hidden)
extern THREAD_LOCAL struct asked asked;

/* Before CUDA is asked for memory. It waits for whoever is being suspended or resumed. */
void room_ask(struct gpu *gpu, uint64_t bytes);
/* The same for a call that takes memory of the current context's GPU without saying how much. With no lock held. */
void room_ask_here(void);
/* That GPU, if it has a margin. A process that has none makes no CUDA call for this. */
struct gpu *gpu_with_margin(void);
/* When the call has ended. */
void room_conclude(void);
/* The free bytes that a process keeps in hand when it waits for room. 0 if nothing on the GPU is suspended. */
static inline uint64_t room_margin(const struct gpu *gpu) {
    return gpu->accounts ? LOAD(gpu->accounts->renewed->margin) : 0;
}
/* A descriptor of `lock` above the standard ones. -1, with errno set, if there is none. */
int room_open_lock(const struct gpu *gpu);
void room_unlock(int lock);
#pragma GCC visibility pop
