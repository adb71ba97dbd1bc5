/* The threads that call CUDA, and keeping them out of it.
 *
 * A call that reached a locked libcuda would block, and nothing would resume the process. So calls are held back
 * first, and the process is locked only once none is under way.
 */
#pragma once

#include "state/state.h"

/* Only its thread writes `depth`, so a call costs no atomic operation. */
struct caller {
    struct caller *next;
    int thread;     /* the kernel's id. Once that thread has ended, another takes this over */
    unsigned depth; /* of calls within calls */
    bool has_called;
} __attribute__((aligned(64)));

enum { CALLS_PASS, CALLS_WAIT, CALLS_FAIL };

#pragma GCC visibility push(hidden)
extern THREAD_LOCAL struct caller *this_caller;
extern int calls; /* one of the three */

/* NULL if the host is out of memory. */
struct caller *caller_register(void);
/* For a caller at depth 1. False if the process is broken. */
bool caller_wait(struct caller *caller);
/* Has the limiter's thread look at once. */
void callers_notify(void);

/* The rest is for that thread. */
void callers_await_notice(uint64_t longest);
/* Whether the kernel has what `callers_hold_back` needs. */
bool callers_can_be_held_back(void);
/* False if a call is still under way at the deadline. They are held back either way. */
bool callers_hold_back(uint64_t deadline);
void callers_release(int verdict);
bool callers_are_waiting(void);
/* Since this was last asked. */
bool callers_have_called(void);
#pragma GCC visibility pop

/* False if the process is broken. Either way `caller_leave` must follow. */
static inline bool caller_enter(struct caller *caller) {
    unsigned depth = caller->depth;
    POKE(caller->depth, depth + 1);
    POKE(caller->has_called, true);
    __atomic_signal_fence(__ATOMIC_SEQ_CST); /* membarrier makes a full fence of this */
    return __builtin_expect(PEEK(calls) == CALLS_PASS, 1) || depth || caller_wait(caller);
}

static inline void caller_leave(struct caller *caller) { POKE(caller->depth, caller->depth - 1); }
