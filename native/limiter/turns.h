/* How much of a time slice the process uses when its turn comes. Callers hold the GPU's pacer.
 *
 * One that waits for each short kernel always has work queued, yet gets far less of a crowded GPU than its neighbours.
 * So now and then, a pair of events times what lies between two of its waits.
 */
#pragma once

#include "lanes.h"

void turns_before_launch(struct pacer *pacer, struct lane *lane);
void turns_before_waiting(struct pacer *pacer);
/* From 1 to SHARE_WHOLE_TURN. */
unsigned turns_length(struct pacer *pacer, uint64_t time);

/* Needs no lock. */
static inline bool turns_heed_waits(const struct pacer *pacer) {
    return PEEK(pacer->turns.due) || PEEK(pacer->turns.lane);
}
