#include "compute/pacing.h"

#include "amounts.h"
#include "compute/sampler.h"
#include "compute/steps.h"
#include "compute/time_slices.h"

/* What is queued can no longer be held back. So a stream may have two batches queued, which the credit pays for. */
#define SHORTEST_BATCH (4 * MILLISECOND)
#define LONGEST_BATCH (100 * MILLISECOND)
enum { LARGEST_BATCH = 128, LARGEST_BATCH_ON_CREDIT = 512, MOST_PASSES = 1 << 16 };
/* Work that has not ended by then may be waiting for the very launch that is held back. */
#define PATIENCE (10 * SECOND)
#define BRIEF (50 * MILLISECOND)

static void resize_batch(struct paced_stream *paced, const struct account *account, uint64_t waited, uint64_t time) {
    uint64_t credit = minus(time, account_paid_until(account, time)) * account_permille(account, time) / 1000;
    uint64_t wanted = least(most(credit / 2, SHORTEST_BATCH), LONGEST_BATCH);
    uint64_t took = account_gpu_time(account, waited, time);
    uint64_t batch = paced->batch;
    if (took > 2 * wanted)
        batch = most(batch * wanted / took, 1);
    else if (took < wanted / 2)
        batch *= 2;
    paced->batch = least(batch, wanted == LONGEST_BATCH ? LARGEST_BATCH_ON_CREDIT : LARGEST_BATCH);
}

static uint64_t sleep_unlocked(struct pacer *pacer, uint64_t duration) {
    pthread_mutex_unlock(&pacer->mutex);
    sleep_for(duration);
    pthread_mutex_lock(&pacer->mutex);
    return now();
}

static uint64_t until_next_look(uint64_t waited) { return least(waited / 8 + 20 * MICROSECOND, MILLISECOND); }

/* Ranks that never wait have only this point in common. The peer may need a later launch first, hence the limit. */
static uint64_t end_step_at_collective(struct pacer *pacer, uint64_t began, uint64_t paid_until) {
    uint64_t time = began;
    struct paced_stream *paced = pacer->collectives.latest;
    stream_mark(paced);
    while (time < paid_until + BRIEF && !PEEK(state.pauses) && is_pending(paced->mark))
        time = sleep_unlocked(pacer, until_next_look(time - began));
    steps_end(&pacer->steps, time, false);
    return time;
}

static bool pauses_are_in_vain(const struct pacer *pacer, const struct account *account, uint64_t time) {
    return time > pacer->idle_at + PATIENCE && account_paid_until(account, time) > time + OVERDUE;
}

/* Waits only for the pause that it finds, so that the share's busier processes cannot starve it. */
static void wait_for_turn(const struct launch *launch, const struct account *account, uint64_t began, uint64_t ready) {
    struct pacer *pacer = &launch->gpu->pacer;
    uint64_t waited = 0;
    struct paced_stream *paced;
    for (uint64_t time = began; !PEEK(state.pauses) && (paced = stream_find(pacer, launch->context, launch->stream));) {
        bool batch_is_full = paced->since_mark >= paced->batch;
        bool queued = batch_is_full && is_pending(paced->mark);
        if (account_permille(account, time) == 1000)
            return;
        if (!queued && time >= ready) {
            paced->grace = 0;
            if (batch_is_full) {
                resize_batch(paced, account, waited, time);
                stream_mark(paced);
            }
            return;
        }
        if (queued ? time - began > PATIENCE : pauses_are_in_vain(pacer, account, time)) {
            paced->passes = paced->grace = least(8 * (paced->grace + 1), MOST_PASSES);
            return;
        }
        if (time < ready)
            account_note_held(account, time);
        time = sleep_unlocked(pacer, queued ? until_next_look(waited) : least(ready - time, BRIEF));
        waited = queued ? time - began : waited;
    }
}

static void hold_back(const struct launch *launch, const struct account *account, uint64_t time) {
    struct pacer *pacer = &launch->gpu->pacer;
    uint64_t paid_until = account_paid_until(account, time);
    bool follows_collective = pacer->collectives.latest && !PEEK(state.pauses);
    if (follows_collective && paid_until > time && steps_lack_waits(&pacer->steps, time))
        time = end_step_at_collective(pacer, time, paid_until);
    uint64_t ready = steps_ready_at(&pacer->steps, account, time, collectives_are_recent(pacer, time));
    wait_for_turn(launch, account, time, ready);
}

struct launch before_launch(CUstream stream, CUfunction kernel) {
    struct launch launch = {.stream = stream};
    if (PEEK(state.pauses))
        return launch;
    struct gpu *gpu = gpu_of_device(device_of_stream(stream, &launch.context));
    if (!gpu || !is_measured(gpu))
        return launch;
    launch.gpu = gpu;
    sampler_prepare();
    struct pacer *pacer = &gpu->pacer;
    uint64_t time = now();
    const struct account *account = least_indebted(gpu, time);
    bool limited = account_permille(account, time) < 1000;
    launch.exchange = limited ? exchange_in(kernel) : NO_EXCHANGE;
    pthread_mutex_lock(&pacer->mutex);
    struct paced_stream *paced = stream_for(pacer, launch.context, stream);
    if (paced && paced->passes)
        paced->passes--;
    else if (paced && limited)
        hold_back(&launch, account, time);
    if (!PEEK(state.pauses) && (paced = stream_find(pacer, launch.context, stream))) {
        timing_before_launch(pacer, paced);
        launch.is_watched = launch.exchange && collectives_before_launch(pacer, paced, time);
    }
    pthread_mutex_unlock(&pacer->mutex);
    return launch;
}

void after_launch(const struct launch *launch) {
    if (!launch->gpu)
        return;
    struct pacer *pacer = &launch->gpu->pacer;
    pthread_mutex_lock(&pacer->mutex);
    struct paced_stream *paced = stream_find(pacer, launch->context, launch->stream);
    pacer->collectives.latest = launch->exchange ? paced : NULL;
    pacer->collectives.running_since = 0; /* the process has more to do than wait */
    if (paced) {
        paced->since_mark++;
        POKE(paced->active, true);
        if (launch->is_watched && !PEEK(state.pauses))
            collectives_watch(pacer, paced, launch->exchange);
        sampler_wake(launch->gpu);
    }
    pthread_mutex_unlock(&pacer->mutex);
}

/* The list of GPUs never changes once the shares have been read. */
#define EACH_PACER_IF(each, condition, statement)                                                         \
    for (struct gpu *each = PEEK(state.pacing) == PACING_ON ? state.gpus : NULL; each; each = each->next) \
        if (condition) {                                                                                  \
            pthread_mutex_lock(&each->pacer.mutex);                                                       \
            statement;                                                                                    \
            pthread_mutex_unlock(&each->pacer.mutex);                                                     \
        }
#define EACH_PACER(each, statement) EACH_PACER_IF(each, true, statement)

void before_waiting(void) {
    EACH_PACER_IF(each, timing_heeds_waits(&each->pacer), timing_before_waiting(&each->pacer));
}

void after_waiting(void) {
    EACH_PACER_IF(each, is_measured(each) && !PEEK(each->pacer.unlimited), steps_end(&each->pacer.steps, now(), true));
}

/* A last look shows the sampler what is still running. Passing through each lock waits out whoever missed the pause. */
void pause_pacing(void) {
    EACH_PACER(each, if (!PEEK(state.pauses)) streams_are_busy(&each->pacer));
    __atomic_add_fetch(&state.pauses, 1, __ATOMIC_SEQ_CST);
    EACH_PACER(each, );
}

void resume_pacing(void) { __atomic_sub_fetch(&state.pauses, 1, __ATOMIC_SEQ_CST); }

void forget_streams(struct gpu *gpu) { EACH_PACER(each, if (!gpu || each == gpu) streams_drop_all(&each->pacer)); }

void forget_stream(CUstream stream) { EACH_PACER(each, streams_retire(&each->pacer, stream)); }
