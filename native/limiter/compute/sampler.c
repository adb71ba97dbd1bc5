#include "compute/sampler.h"

#include <stdlib.h>
#include <sys/prctl.h>

#include "amounts.h"
#include "compute/collectives.h"
#include "compute/gpu_time.h"
#include "compute/steps.h"
#include "compute/time_slices.h"
#include "state/threads.h"

/* If it slept whenever the GPU did, each launch would wake it, and short work would end before its first look. */
#define LINGER (200 * MILLISECOND)
/* A process that was stopped for longer does not pay for all of that time. */
#define LONGEST_SAMPLE (200 * MILLISECOND)

/* Of the shares that only yield, all those that book compute have a part in the process's time. */
static unsigned weight_of(const struct account *account) {
    return account->limits.yields_compute ? account->limits.compute_request : 0;
}

static unsigned total_weight(const struct gpu *gpu) {
    unsigned total = 0;
    for (const struct account *account = gpu->accounts; account; account = account->next)
        total += weight_of(account);
    return total;
}

const struct account *least_indebted(const struct gpu *gpu, uint64_t time) {
    bool is_divided = total_weight(gpu);
    const struct account *best = NULL;
    for (const struct account *other = gpu->accounts; other; other = other->next)
        if (!is_divided || weight_of(other))
            if (!best || account_paid_until(other, time) < account_paid_until(best, time))
                best = other;
    return best;
}

/* Shares with a weight each show their part of the turn, so that the driver sees every booking to be wanted. */
static void record(const struct gpu *gpu, uint64_t from, uint64_t to, unsigned turn, bool is_free) {
    unsigned total = total_weight(gpu);
    const struct account *only = total ? NULL : least_indebted(gpu, to);
    for (const struct account *account = gpu->accounts; account; account = account->next) {
        if (only ? account != only : !weight_of(account))
            continue;
        account_note_busy(account, from, to, only ? turn : most(turn * weight_of(account) / total, 1));
        if (!is_free)
            account_spend(account, from, to);
    }
}

/* Returns once the GPU has been idle for a while. */
static void sample(struct gpu *gpu) {
    struct pacer *pacer = &gpu->pacer;
    bool idle = false;
    for (uint64_t last = now(), busy_at = last, known_at = last, time; !idle; last = time) {
        sleep_for(SHARE_TICK_NS);
        pthread_mutex_lock(&pacer->mutex);
        __atomic_store_n(&pacer->sampling, true, __ATOMIC_SEQ_CST);
        bool paused = __atomic_load_n(&state.pauses, __ATOMIC_SEQ_CST);
        bool launched = __atomic_exchange_n(&pacer->launched, false, __ATOMIC_SEQ_CST);
        known_at = !paused || launched ? last : known_at;
        /* What was running when a pause began is taken to go on for a while. */
        bool busy = paused ? last - known_at < LONGEST_SAMPLE && streams_were_busy(pacer) : streams_are_busy(pacer);
        time = now();
        unsigned turn = paused ? SHARE_WHOLE_TURN : time_slice_used(pacer, time);
        const struct account *account = least_indebted(gpu, time);
        bool is_free = busy && !paused && collective_waits_for_free(pacer, account_paid_until(account, time), time);
        pacer->idle_at = busy ? pacer->idle_at : time;
        busy_at = busy || (paused && !PEEK(state.is_suspended)) || launched ? time : busy_at;
        idle = time - busy_at > LINGER;
        bool unlimited = account_permille(account, time) == 1000;
        if (unlimited)
            steps_reset(&pacer->steps, time);
        POKE(pacer->unlimited, unlimited && !idle);
        POKE(pacer->awake, !idle);
        POKE(pacer->sampling, false);
        pthread_mutex_unlock(&pacer->mutex);
        if (busy)
            record(gpu, most(last, minus(time, LONGEST_SAMPLE)), time, turn, is_free);
    }
}

static void *run(void *argument) {
    struct gpu *gpu = argument;
    prctl(PR_SET_NAME, "gpu-limiter");
    REAL(cuThreadExchangeStreamCaptureMode)(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED});
    for (;;) {
        while (!PEEK(gpu->pacer.awake))
            syscall(SYS_futex, &gpu->pacer.awake, FUTEX_WAIT_PRIVATE, 0, NULL);
        sample(gpu);
    }
    return NULL;
}

/* Takes no lock, since a signal handler that calls exit may have interrupted the holder. */
static void stop_sampling(void) {
    __atomic_add_fetch(&state.pauses, 1, __ATOMIC_SEQ_CST);
    uint64_t deadline = now() + SECOND;
    for (const struct gpu *gpu = PEEK(state.pacing) == PACING_ON ? state.gpus : NULL; gpu; gpu = gpu->next)
        while (__atomic_load_n(&gpu->pacer.sampling, __ATOMIC_SEQ_CST) && now() < deadline)
            sleep_for(SHARE_TICK_NS);
}

void sampler_prepare(void) {
    static bool is_prepared;
    if (PEEK(is_prepared))
        return;
    threads_prepare();
    /* Handlers run last first, so this one comes before CUDA takes itself apart. */
    atexit(stop_sampling);
    POKE(is_prepared, true);
}

void sampler_wake(struct gpu *gpu) {
    struct pacer *pacer = &gpu->pacer;
    bool slept = !PEEK(pacer->awake);
    POKE(pacer->launched, true);
    POKE(pacer->awake, 1);
    if (!pacer->has_sampler) {
        steps_reset(&pacer->steps, now());
        start_thread(run, gpu, "GPU time is not limited");
    } else if (slept) {
        wake_all(&pacer->awake);
    }
    pacer->has_sampler = true;
}
