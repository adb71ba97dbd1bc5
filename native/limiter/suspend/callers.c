#include "suspend/callers.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <stdlib.h>

THREAD_LOCAL struct caller *this_caller;
int calls;

static struct caller *callers;
static int waiting, notices;

static bool has_ended(int thread) { return syscall(SYS_tgkill, getpid(), thread, 0) != 0 && errno == ESRCH; }

/* The forking thread is the only one, and has another id. */
static void in_child(void) {
    for (struct caller *caller = callers; caller; caller = caller->next)
        if (caller == this_caller)
            caller->thread = getpid();
    calls = CALLS_PASS;
    waiting = 0;
}

static struct caller *take_over(int thread) {
    for (struct caller *caller = PEEK(callers); caller; caller = caller->next) {
        int owner = PEEK(caller->thread);
        if (has_ended(owner) && REPLACE(caller->thread, owner, thread)) {
            POKE(caller->depth, 0);
            return caller;
        }
    }
    return NULL;
}

struct caller *caller_register(void) {
    int error = errno, thread = syscall(SYS_gettid);
    struct caller *caller = take_over(thread);
    if (!caller && (caller = aligned_alloc(_Alignof(struct caller), sizeof *caller))) {
        *caller = (struct caller){.next = PEEK(callers), .thread = thread};
        while (!REPLACE(callers, caller->next, caller)) {
        }
        if (!caller->next)
            pthread_atfork(NULL, NULL, in_child);
    }
    errno = error;
    return this_caller = caller;
}

bool caller_wait(struct caller *caller) {
    int error = errno, verdict;
    __atomic_add_fetch(&waiting, 1, __ATOMIC_SEQ_CST);
    while ((verdict = LOAD(calls)) == CALLS_WAIT) {
        STORE(caller->depth, 0);
        callers_notify();
        sleep_on(&calls, CALLS_WAIT, 60 * SECOND);
        STORE(caller->depth, 1);
    }
    __atomic_sub_fetch(&waiting, 1, __ATOMIC_SEQ_CST);
    errno = error;
    return verdict == CALLS_PASS;
}

void callers_notify(void) {
    STORE(notices, 1);
    wake_all(&notices);
}

void callers_await_notice(uint64_t longest) {
    sleep_on(&notices, 0, longest);
    STORE(notices, 0);
}

static bool is_in_call(const struct caller *caller) { return LOAD(caller->depth) && !has_ended(PEEK(caller->thread)); }

static bool any_is_in_call(void) {
    const struct caller *caller = PEEK(callers);
    while (caller && !is_in_call(caller))
        caller = caller->next;
    return caller != NULL;
}

bool callers_can_be_held_back(void) {
    return syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0) == 0;
}

/* After the barrier, each thread has either been seen to enter, or sees that it must wait. */
bool callers_hold_back(uint64_t deadline) {
    STORE(calls, CALLS_WAIT);
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0) != 0)
        return false;
    while (any_is_in_call()) {
        if (now() > deadline)
            return false;
        sleep_for(MILLISECOND);
    }
    return true;
}

void callers_release(int verdict) {
    STORE(calls, verdict);
    wake_all(&calls);
}

bool callers_are_waiting(void) { return LOAD(waiting); }

bool callers_have_called(void) {
    bool have = false;
    for (struct caller *caller = PEEK(callers); caller; caller = caller->next)
        have |= __atomic_exchange_n(&caller->has_called, false, __ATOMIC_SEQ_CST) || is_in_call(caller);
    return have;
}
