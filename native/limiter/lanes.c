#include "lanes.h"

#include <stdlib.h>

struct lane *lane_find(struct pacer *pacer, CUcontext context, CUstream stream) {
    struct lane *lane = pacer->lanes;
    while (lane && (lane->stream != stream || lane->context != context))
        lane = lane->next;
    return lane;
}

struct lane *lane_for(struct pacer *pacer, CUcontext context, CUstream stream) {
    struct lane *lane = lane_find(pacer, context, stream);
    if (!lane && (lane = malloc(sizeof *lane))) {
        *lane = (struct lane){.next = pacer->lanes, .context = context, .stream = stream, .batch = 1};
        pacer->lanes = lane;
    }
    return lane;
}

bool lane_record(const struct lane *lane, CUevent *event, unsigned flags) {
    CUcontext popped;
    if (!*event && REAL(cuCtxPushCurrent_v2)(lane->context) == CUDA_SUCCESS) {
        if (REAL(cuEventCreate)(event, flags) != CUDA_SUCCESS)
            *event = NULL;
        REAL(cuCtxPopCurrent_v2)(&popped);
    }
    return *event && lane->stream && !is_capturing(lane->stream) &&
           REAL(cuEventRecord)(*event, lane->stream) == CUDA_SUCCESS;
}

void lane_mark(struct lane *lane) {
    lane_record(lane, &lane->mark, CU_EVENT_DISABLE_TIMING);
    lane->since_mark = 0;
}

bool lane_mark_is_pending(const struct lane *lane) {
    return lane->mark && REAL(cuEventQuery)(lane->mark) == CUDA_ERROR_NOT_READY;
}

static void drop(struct pacer *pacer, struct lane **link) {
    struct lane *lane = *link;
    *link = lane->next;
    if (pacer->turns.lane == lane)
        pacer->turns.lane = NULL;
    const CUevent events[] = {lane->mark, lane->began, lane->ended};
    for (unsigned index = 0; index < sizeof events / sizeof *events; index++)
        if (events[index])
            REAL(cuEventDestroy_v2)(events[index]);
    free(lane);
}

void lanes_retire_stream(struct pacer *pacer, CUstream stream) {
    for (struct lane **link = &pacer->lanes, *lane; (lane = *link); link = &lane->next)
        if (lane->stream == stream) {
            if (lane->active) {
                lane_mark(lane);
                lane->stream = NULL;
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
        return lane_mark_is_pending(lane);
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
        if (lane->active && !(busy && lane->stream))
            busy |= lane->active = is_busy(lane);
        if (lane->stream || lane->active)
            link = &lane->next;
        else
            drop(pacer, link);
    }
    return busy;
}

bool lanes_were_busy(const struct pacer *pacer) {
    const struct lane *lane = pacer->lanes;
    while (lane && !lane->active)
        lane = lane->next;
    return lane != NULL;
}
