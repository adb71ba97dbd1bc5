/* The process's lock, whether cuInit has run, and what a fork leaves of both. */
#include "driver.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum { FRESH, STARTING, READY, FORKED } phase;
CUprocessState process_state;

/* Nothing is locked before a fork, so no order arises between this lock and those of other fork handlers.
 * The child keeps its descriptors, and as with NVIDIA's driver its parent's memory stays until it execs or ends.
 */
static void in_child(void) {
    pthread_mutex_init(&mutex, NULL);
    if (phase != FRESH)
        phase = FORKED;
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, in_child); }

CUresult driver_start(CUresult (*start)(void)) {
    REQUIRE(phase != FORKED, NOT_INITIALIZED);
    CUresult status = CUDA_SUCCESS;
    pthread_mutex_lock(&mutex);
    if (phase == FRESH) {
        phase = STARTING;
        status = start();
        phase = status ? FRESH : READY;
    }
    pthread_mutex_unlock(&mutex);
    return status;
}

bool driver_enter_even_if_locked(void) { return phase == READY && pthread_mutex_lock(&mutex) == 0; }

bool driver_enter(void) {
    bool entered = driver_enter_even_if_locked();
    while (entered && process_state != CU_PROCESS_STATE_RUNNING)
        driver_sleep(1000000);
    return entered;
}

void driver_leave(const bool *entered) {
    if (*entered)
        pthread_mutex_unlock(&mutex);
}

void driver_sleep(uint64_t nanoseconds) {
    pthread_mutex_unlock(&mutex);
    nanosleep(&(struct timespec){.tv_nsec = nanoseconds}, NULL);
    pthread_mutex_lock(&mutex);
}

uint64_t this_thread(void) {
    static uint64_t last;
    static __thread uint64_t mine;
    return mine ?: (mine = ++last);
}

void *must(void *allocated) {
    if (!allocated)
        abort();
    return allocated;
}
