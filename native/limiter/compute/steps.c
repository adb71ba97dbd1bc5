#include "compute/steps.h"

#include "compute/gpu_time.h"

/* A step that has run up this much debt is ended at any launch. That splits ranks up, so they are given longer. */
#define LONGEST_PAUSE (200 * MILLISECOND)
#define LONGEST_PAUSE_OF_RANKS (8 * SECOND)
#define LONGEST_WITHOUT_WAIT (500 * MILLISECOND)
#define LASTING (10 * SECOND)
/* Short steps are measured roughly, so their debt is spread over this long. */
#define SPREAD (400 * MILLISECOND)
#define LEAST_PERMILLE_PAID 60

void steps_reset(struct steps *steps, uint64_t time) { *steps = (struct steps){.resumed_at = time}; }

void steps_end(struct steps *steps, uint64_t time, bool in_wait) {
    steps->ended_at = time;
    steps->ended_in_wait = in_wait;
}

/* It lasts, since ranks may notice it one collective apart, and lose some seconds each time that they do. */
bool steps_lack_waits(struct steps *steps, uint64_t time) {
    if (steps->ended_at)
        return false;
    if (time > steps->resumed_at + LONGEST_WITHOUT_WAIT)
        steps->lacks_waits_until = time + LASTING;
    return time < steps->lacks_waits_until;
}

static uint64_t owed(int64_t debt) { return debt > 0 ? debt : 0; }

/* The least, since spinning only ever adds to it. A rank's first steps may be nothing else. */
static uint64_t usual_growth(const struct steps *steps, bool is_rank) {
    if (is_rank && steps->count < REMEMBERED_STEPS)
        return 0;
    uint64_t usual = UINT64_MAX;
    for (unsigned step = 0; step < least(steps->count, REMEMBERED_STEPS); step++)
        usual = least(usual, owed(steps->growth[step]));
    return usual;
}

/* A peer's spinning costs it 1000 / permille times its length. So to pay that part of a debt just evens them out. */
static uint64_t pause_for(uint64_t debt, uint64_t usual, uint64_t period, unsigned permille) {
    /* Long steps pay what they usually cost at once, or their debt would take many of them to build up. */
    uint64_t at_once = least(debt, minus(usual, SPREAD * permille / 1000));
    uint64_t rest = debt - at_once;
    uint64_t by_allowance = rest * most(permille, LEAST_PERMILLE_PAID) / 1000;
    uint64_t by_period = rest / MICROSECOND * least(period, SPREAD) / (SPREAD / MICROSECOND);
    return at_once + least(by_allowance, by_period);
}

static void begin_step(struct steps *steps, uint64_t paid_until, unsigned permille, uint64_t time, bool is_rank) {
    int64_t debt = paid_until - steps->ended_at;
    steps->growth[steps->count++ % REMEMBERED_STEPS] = debt - steps->first_debt;
    uint64_t period = steps->ended_at - steps->last_ended_at;
    uint64_t pause = pause_for(owed(debt), usual_growth(steps, is_rank), period, permille);
    steps->ready_at = most(steps->ready_at, steps->ended_at + pause);
    uint64_t begins_at = most(steps->ready_at, time);
    steps->first_debt = paid_until - begins_at;
    if (steps->ended_in_wait)
        steps->resumed_at = begins_at;
    steps->last_ended_at = steps->ended_at;
    steps->ended_at = 0;
}

uint64_t steps_ready_at(struct steps *steps, const struct account *account, uint64_t time, bool is_rank) {
    uint64_t paid_until = account_paid_until(account, time);
    uint64_t longest = is_rank ? LONGEST_PAUSE_OF_RANKS : LONGEST_PAUSE;
    uint64_t most_debt = least(owed(steps->first_debt) + longest, OVERDUE);
    if (!steps->ended_at && time >= steps->ready_at && paid_until > time + most_debt)
        steps_end(steps, time, false);
    if (steps->ended_at)
        begin_step(steps, paid_until, account_permille(account, time), time, is_rank);
    return steps->ready_at;
}
