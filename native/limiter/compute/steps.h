/* When a process pauses to pay for its GPU time, and for how long. Callers hold the GPU's pacer.
 *
 * A step is the work between two of the program's waits for the GPU, and a pause follows each. The ranks of a job wait
 * at the same points, so they pause together. Otherwise one would spin in a collective while the other pauses, and be
 * charged for that. To pay such a debt at once would make the other spin for longer still, so it is paid in parts.
 */
#pragma once

#include "amounts.h"
#include "state/state.h"

/* With this much debt, every launch ends a step. */
#define OVERDUE (25 * SECOND)

/* For a share that owes nothing. */
void steps_reset(struct steps *steps, uint64_t time);
void steps_end(struct steps *steps, uint64_t time, bool in_wait);
/* Whether the program has lately gone so long without waiting that its collectives have to end its steps. */
bool steps_lack_waits(struct steps *steps, uint64_t time);
/* Before a launch: when it may go. */
uint64_t steps_ready_at(struct steps *steps, const struct account *account, uint64_t time, bool is_rank);
