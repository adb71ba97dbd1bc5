#include "compute/time_slices.h"

#include "amounts.h"

#define TIME_SLICE (2 * MILLISECOND) /* about NVIDIA's default */
#define BETWEEN_TIMINGS (10 * MILLISECOND)
#define LONGEST_TIMING (200 * MILLISECOND)
#define MEMORY (5 * SECOND)

static void note(struct slice_timing *timing, uint64_t work, uint64_t time) {
    bool remembered = time - timing->noted_at < MEMORY;
    timing->work = (remembered ? timing->work - timing->work / 16 : 0) + work;
    timing->slices = (remembered ? timing->slices - timing->slices / 16 : 0) + round_up(most(work, 1), TIME_SLICE);
    timing->noted_at = time;
    POKE(timing->timed, NULL);
    POKE(timing->due, false);
}

void timing_before_launch(struct pacer *pacer, struct paced_stream *paced) {
    struct slice_timing *timing = &pacer->timing;
    bool has_waited = timing->has_waited;
    POKE(timing->has_waited, false);
    if (timing->timed && timing->timed != paced && !timing->ended)
        note(timing, TIME_SLICE, now());
    if (timing->timed || !has_waited || !timing->due)
        return;
    uint64_t time = now();
    if (!streams_are_busy(pacer) && stream_record(paced, &paced->began, CU_EVENT_DEFAULT)) {
        POKE(timing->timed, paced);
        timing->began_at = time;
        timing->ended = false;
    } else {
        note(timing, TIME_SLICE, time);
    }
}

void timing_before_waiting(struct pacer *pacer) {
    struct slice_timing *timing = &pacer->timing;
    POKE(timing->has_waited, true);
    if (timing->timed && !timing->ended && !PEEK(state.pauses))
        timing->ended = stream_record(timing->timed, &timing->timed->ended, CU_EVENT_DEFAULT);
}

unsigned time_slice_used(struct pacer *pacer, uint64_t time) {
    struct slice_timing *timing = &pacer->timing;
    float milliseconds;
    if (timing->timed && timing->ended &&
        REAL(cuEventElapsedTime)(&milliseconds, timing->timed->began, timing->timed->ended) == CUDA_SUCCESS)
        note(timing, milliseconds > 0 ? least(milliseconds * MILLISECOND, LONGEST_TIMING) : 0, time);
    else if (timing->timed && time > timing->began_at + LONGEST_TIMING)
        note(timing, LONGEST_TIMING, time);
    POKE(timing->due, time >= timing->noted_at + BETWEEN_TIMINGS);
    if (!timing->slices || time - timing->noted_at >= MEMORY)
        return SHARE_WHOLE_TURN;
    return most(least(SHARE_WHOLE_TURN * timing->work / timing->slices, SHARE_WHOLE_TURN), 1);
}
