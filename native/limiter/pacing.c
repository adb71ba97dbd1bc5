#include "pacing.h"

#include "amounts.h"
#include "gpu_time.h"
#include "lanes.h"
#include "sampler.h"
#include "turns.h"

/* What is queued can no longer be held back, so a stream may have two batches queued, each of about this long. */
#define BATCH_TIME (4 * MILLISECOND)
enum { LARGEST_BATCH = 128, MOST_PASSES = 1 << 16 };
/* A debt is paid off at once when it reaches this. Shorter spells of work would waste much of their time slices. */
#define SLACK (80 * MILLISECOND)
/* Work that has not ended by then may be waiting for the very launch that is held back. */
#define PATIENCE (10 * SECOND)
#define BRIEF (50 * MILLISECOND)

static void resize_batch(struct lane *lane, uint64_t waited) {
    if (waited > 2 * BATCH_TIME)
        lane->batch = most(lane->batch * BATCH_TIME / waited, 1);
    else if (waited < BATCH_TIME / 2)
        lane->batch = least(2 * lane->batch, LARGEST_BATCH);
}

/* Waits only for the debt that it finds, so that the share's busier processes cannot starve it. */
static void wait_for_turn(const struct launch *launch, const struct account *account, uint64_t began, uint64_t paid) {
    struct pacer *pacer = &launch->gpu->pacer;
    uint64_t waited = 0;
    struct lane *lane;
    for (uint64_t time = began; !PEEK(books.pauses) && (lane = lane_find(pacer, launch->context, launch->stream));) {
        bool batch_is_full = lane->since_mark >= lane->batch, queued = batch_is_full && lane_mark_is_pending(lane);
        if (!queued && time >= paid) {
            lane->grace = 0;
            if (batch_is_full) {
                resize_batch(lane, account_gpu_time(account, waited, time));
                lane_mark(lane);
            }
            return;
        }
        if (time - began > PATIENCE && (queued || account_busy_at(account) > time - BRIEF)) {
            lane->passes = lane->grace = least(8 * (lane->grace + 1), MOST_PASSES);
            return;
        }
        if (time < paid)
            account_note_held(account, time);
        pthread_mutex_unlock(&pacer->mutex);
        doze(queued ? least(waited / 8 + 20 * MICROSECOND, MILLISECOND) : least(paid - time, BRIEF));
        pthread_mutex_lock(&pacer->mutex);
        time = now();
        waited = queued ? time - began : waited;
    }
}

struct launch before_launch(CUstream stream) {
    struct launch launch = {.stream = stream};
    if (PEEK(books.pauses))
        return launch;
    struct gpu *gpu = gpu_of_device(device_of_stream(stream, &launch.context));
    if (!gpu || !gpu->paced || !gpu->accounts)
        return launch;
    launch.gpu = gpu;
    sampler_prepare();
    uint64_t time = now();
    const struct account *account = least_indebted(gpu, time);
    uint64_t paid = account_paid_until(account, time);
    paid = paid > time + SLACK ? paid : 0;
    pthread_mutex_lock(&gpu->pacer.mutex);
    struct lane *lane = lane_for(&gpu->pacer, launch.context, stream);
    if (lane && lane->passes)
        lane->passes--;
    else if (lane && (time < paid || lane->since_mark >= lane->batch))
        wait_for_turn(&launch, account, time, paid);
    if (!PEEK(books.pauses) && (lane = lane_find(&gpu->pacer, launch.context, stream)))
        turns_before_launch(&gpu->pacer, lane, time);
    pthread_mutex_unlock(&gpu->pacer.mutex);
    return launch;
}

void after_launch(const struct launch *launch) {
    if (!launch->gpu)
        return;
    struct pacer *pacer = &launch->gpu->pacer;
    pthread_mutex_lock(&pacer->mutex);
    struct lane *lane = lane_find(pacer, launch->context, launch->stream);
    if (lane) {
        lane->since_mark++;
        lane->active = true;
        sampler_wake(launch->gpu);
    }
    pthread_mutex_unlock(&pacer->mutex);
}

/* The list of GPUs never changes once the shares have been read. */
#define EACH_PACER(each, statement)                                                                         \
    for (struct gpu *each = PEEK(books.pacing) == PACING_ON ? books.gpus : NULL; each; each = each->next) { \
        pthread_mutex_lock(&each->pacer.mutex);                                                             \
        statement;                                                                                          \
        pthread_mutex_unlock(&each->pacer.mutex);                                                           \
    }

void before_waiting(void) { EACH_PACER(each, turns_before_waiting(&each->pacer)); }

/* A last look shows the sampler what is still running. Passing through each lock waits out whoever missed the pause. */
void pause_pacing(void) {
    EACH_PACER(each, if (!PEEK(books.pauses)) lanes_are_busy(&each->pacer));
    __atomic_add_fetch(&books.pauses, 1, __ATOMIC_SEQ_CST);
    EACH_PACER(each, );
}

void resume_pacing(void) { __atomic_sub_fetch(&books.pauses, 1, __ATOMIC_SEQ_CST); }

void forget_lanes(struct gpu *gpu) { EACH_PACER(each, if (!gpu || each == gpu) lanes_drop_all(&each->pacer)); }

void forget_stream(CUstream stream) { EACH_PACER(each, lanes_retire_stream(&each->pacer, stream)); }
