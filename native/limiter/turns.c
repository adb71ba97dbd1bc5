#include "turns.h"

#include "amounts.h"

#define TIME_SLICE (2 * MILLISECOND) /* about NVIDIA's default */
#define BETWEEN_TIMINGS (10 * MILLISECOND)
#define LONGEST_TIMING (200 * MILLISECOND)
#define MEMORY (5 * SECOND)

static void note(struct turns *turns, uint64_t work, uint64_t time) {
    bool remembered = time - turns->noted_at < MEMORY;
    turns->work = (remembered ? turns->work - turns->work / 16 : 0) + work;
    turns->slices = (remembered ? turns->slices - turns->slices / 16 : 0) + round_up(most(work, 1), TIME_SLICE);
    turns->noted_at = time;
    POKE(turns->lane, NULL);
    POKE(turns->due, false);
}

void turns_before_launch(struct pacer *pacer, struct lane *lane) {
    struct turns *turns = &pacer->turns;
    bool has_waited = turns->has_waited;
    POKE(turns->has_waited, false);
    if (turns->lane && turns->lane != lane && !turns->ended)
        note(turns, TIME_SLICE, now());
    if (turns->lane || !has_waited || !turns->due)
        return;
    uint64_t time = now();
    if (!lanes_are_busy(pacer) && lane_record(lane, &lane->began, CU_EVENT_DEFAULT)) {
        POKE(turns->lane, lane);
        turns->began_at = time;
        turns->ended = false;
    } else {
        note(turns, TIME_SLICE, time);
    }
}

void turns_before_waiting(struct pacer *pacer) {
    struct turns *turns = &pacer->turns;
    POKE(turns->has_waited, true);
    if (turns->lane && !turns->ended && !PEEK(books.pauses))
        turns->ended = lane_record(turns->lane, &turns->lane->ended, CU_EVENT_DEFAULT);
}

unsigned turns_length(struct pacer *pacer, uint64_t time) {
    struct turns *turns = &pacer->turns;
    float milliseconds;
    if (turns->lane && turns->ended &&
        REAL(cuEventElapsedTime)(&milliseconds, turns->lane->began, turns->lane->ended) == CUDA_SUCCESS)
        note(turns, milliseconds > 0 ? least(milliseconds * MILLISECOND, LONGEST_TIMING) : 0, time);
    else if (turns->lane && time > turns->began_at + LONGEST_TIMING)
        note(turns, LONGEST_TIMING, time);
    POKE(turns->due, time >= turns->noted_at + BETWEEN_TIMINGS);
    bool known = turns->slices && time - turns->noted_at < MEMORY;
    return known ? most(least(SHARE_WHOLE_TURN * turns->work / turns->slices, SHARE_WHOLE_TURN), 1) : SHARE_WHOLE_TURN;
}
