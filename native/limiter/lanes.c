#include "lanes.h"

#include <stdlib.h>

struct lane *lane_find(struct pacer *pacer, CUcontext context, CUstream stream) {
    pthread_t thread = thread_of(stream);
    struct lane *lane = pacer->lanes;
    while (lane && (lane->stream != stream || lane->context != context || lane->thread != thread))
        lane = lane->next;
    return lane;
}

static struct lane *spare_lane(struct pacer *pacer) {
    struct lane *lane = pacer->spare_lanes;
    if (lane)
        pacer->spare_lanes = lane->next;
    else if ((lane = calloc(1, sizeof *lane)))
        lane->pacer = pacer;
    return lane;
}

struct lane *lane_for(struct pacer *pacer, CUcontext context, CUstream stream) {
    struct lane *lane = lane_find(pacer, context, stream);
    if (!lane && (lane = spare_lane(pacer))) {
        lane->batch = 1;
        lane->since_mark = lane->passes = lane->grace = 0;
        POKE(lane->context, context);
        POKE(lane->thread, thread_of(stream));
        POKE(lane->stream, stream);
        lane->next = pacer->lanes;
        pacer->lanes = lane;
    }
    POKE(*place_in_cache(context, stream, thread_of(stream)), lane);
    return lane;
}

bool lane_record(const struct lane *lane, CUevent *event, unsigned flags) {
    CUcontext popped;
    if (!*event && REAL(cuCtxPushCurrent_v2)(lane->context) == CUDA_SUCCESS) {
        if (REAL(cuEventCreate)(event, flags) != CUDA_SUCCESS)
            *event = NULL;
        REAL(cuCtxPopCurrent_v2)(&popped);
    }
    return *event && lane->stream && lane->thread == thread_of(lane->stream) && !is_capturing(lane->stream) &&
           REAL(cuEventRecord)(*event, lane->stream) == CUDA_SUCCESS;
}

void lane_mark(struct lane *lane) {
    lane_record(lane, &lane->mark, CU_EVENT_DISABLE_TIMING);
    lane->since_mark = 0;
}

bool is_pending(CUevent event) { return event && REAL(cuEventQuery)(event) == CUDA_ERROR_NOT_READY; }

static void drop(struct pacer *pacer, struct lane **link) {
    struct lane *lane = *link;
    *link = lane->next;
    if (pacer->turns.lane == lane)
        POKE(pacer->turns.lane, NULL);
    if (pacer->collectives.lane == lane)
        pacer->collectives.lane = NULL;
    if (pacer->collectives.latest == lane)
        pacer->collectives.latest = NULL;
    CUevent *events[] = {&lane->mark, &lane->began, &lane->ended, &lane->before_collective, &lane->after_collective};
    for (unsigned index = 0; index < sizeof events / sizeof *events; index++) {
        if (*events[index])
            REAL(cuEventDestroy_v2)(*events[index]);
        *events[index] = NULL;
    }
    POKE(lane->stream, NULL);
    POKE(lane->active, false);
    lane->next = pacer->spare_lanes;
    pacer->spare_lanes = lane;
}

void lanes_retire_stream(struct pacer *pacer, CUstream stream) {
    for (struct lane **link = &pacer->lanes, *lane; (lane = *link); link = &lane->next)
        if (lane->stream == stream) {
            if (PEEK(lane->active)) {
                lane_mark(lane);
                POKE(lane->stream, NULL);
            } else {
                drop(pacer, link);
            }
            return;
        }
}

void lanes_drop_all(struct pacer *pacer) {
    while (pacer->lanes)
        drop(pacer, &pacer->lanes);
}

static bool is_busy(const struct lane *lane) {
    if (!lane->stream)
        return is_pending(lane->mark);
    /* Another thread's own stream has no name here, but the legacy stream waits for it. */
    CUstream stream = lane->stream == CU_STREAM_PER_THREAD ? CU_STREAM_LEGACY : lane->stream;
    CUcontext popped;
    if (REAL(cuCtxPushCurrent_v2)(lane->context) != CUDA_SUCCESS)
        return false;
    bool busy = !is_capturing(stream) && REAL(cuStreamQuery)(stream) == CUDA_ERROR_NOT_READY;
    REAL(cuCtxPopCurrent_v2)(&popped);
    return busy;
}

bool lanes_are_busy(struct pacer *pacer) {
    bool busy = false;
    for (struct lane **link = &pacer->lanes, *lane; (lane = *link);) {
        /* One busy stream answers the question, but those that are gone are cleared away even so. */
        bool needs_look = !(busy && lane->stream);
        /* Cleared before the look, or a launch in between would be lost. */
        if (needs_look && __atomic_exchange_n(&lane->active, false, __ATOMIC_SEQ_CST) && is_busy(lane)) {
            POKE(lane->active, true);
            busy = true;
        }
        if (lane->stream || PEEK(lane->active))
            link = &lane->next;
        else
            drop(pacer, link);
    }
    return busy;
}

bool lanes_were_busy(const struct pacer *pacer) {
    const struct lane *lane = pacer->lanes;
    while (lane && !PEEK(lane->active))
        lane = lane->next;
    return lane != NULL;
}
