#include "compute/gpu_time.h"

#include "amounts.h"

#define CREDIT (500 * MILLISECOND) /* of unused allowance that a share may save up */
#define MOST_DEBT (30 * SECOND)
#define LONGEST_ALLOWANCE (60 * SECOND) /* anything later is from before a reboot, or was read half-written */

static struct share_allowance allowance_at(const struct account *account, uint64_t time) {
    const struct share_allowance *file = &account->renewed->allowance;
    struct share_allowance given = {LOAD(file->permille), LOAD(file->speed_permille), LOAD(file->until)};
    if (given.permille && given.speed_permille && time < given.until && given.until - time < LONGEST_ALLOWANCE)
        return (struct share_allowance){least(given.permille, 1000), least(given.speed_permille, 1000), given.until};
    uint32_t limit = LOAD(account->renewed->compute_limit);
    uint32_t percent = LOAD(account->renewed->compute_request) ?: limit;
    return (struct share_allowance){limit ? 10 * least(percent, 100) : 1000, 1000, 0};
}

unsigned account_permille(const struct account *account, uint64_t time) { return allowance_at(account, time).permille; }

uint64_t account_gpu_time(const struct account *account, uint64_t busy, uint64_t time) {
    return busy * allowance_at(account, time).speed_permille / 1000;
}

/* A new share has no credit, and a debt that cannot be true is forgotten. */
static uint64_t believable(uint64_t paid_until, uint64_t time) {
    return paid_until && paid_until <= time + MOST_DEBT + SECOND ? paid_until : time;
}

uint64_t account_paid_until(const struct account *account, uint64_t time) {
    return believable(LOAD(account->ledger->paid_until), time);
}

static uint32_t counted(uint32_t entry, uint64_t tick, unsigned turn) {
    uint32_t lap = (uint32_t)(tick / SHARE_TICKS) << 20;
    entry = (entry & 0xfff00000) == lap ? entry : 0;
    return lap | least((entry >> 8 & 0xfff) + turn, 0xfff) << 8 | least((entry & 0xff) + 1, 0xff);
}

void account_spend(const struct account *account, uint64_t from, uint64_t to) {
    struct share_ledger *ledger = account->ledger;
    struct share_allowance allowance = allowance_at(account, to);
    if (allowance.permille == 1000) {
        STORE(ledger->paid_until, 0);
        return;
    }
    uint64_t cost = (to - from) * allowance.speed_permille / allowance.permille, old = LOAD(ledger->paid_until);
    while (
        !REPLACE(ledger->paid_until, old, least(most(believable(old, to), minus(to, CREDIT)) + cost, to + MOST_DEBT))) {
    }
}

void account_note_busy(const struct account *account, uint64_t from, uint64_t to, unsigned turn) {
    struct share_ledger *ledger = account->ledger;
    for (uint64_t tick = from / SHARE_TICK_NS; tick < to / SHARE_TICK_NS; tick++) {
        uint32_t *place = &ledger->ticks[tick % SHARE_TICKS], entry = LOAD(*place);
        while (!REPLACE(*place, entry, counted(entry, tick, turn))) {
        }
    }
    STORE(ledger->busy_at, to);
}

void account_note_held(const struct account *account, uint64_t time) { STORE(account->ledger->held_at, time); }
