/* How much of a time slice the process uses when its turn comes. Callers hold the GPU's pacer.
 *
 * One that waits for each short kernel always has work queued, yet gets far less of a crowded GPU than its neighbours.
 * So now and then, a pair of events times what lies between two of its waits.
 */
#pragma once

#include "compute/streams.h"

void timing_before_launch(struct pacer *pacer, struct paced_stream *paced);
void timing_before_waiting(struct pacer *pacer);
/* From 1 to SHARE_WHOLE_TURN. */
unsigned time_slice_used(struct pacer *pacer, uint64_t time);

/* Needs no lock. */
static inline bool timing_heeds_waits(const struct pacer *pacer) {
    return PEEK(pacer->timing.due) || PEEK(pacer->timing.timed);
}
