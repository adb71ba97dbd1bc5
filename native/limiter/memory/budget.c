#include "memory/budget.h"

#include "amounts.h"
#include "state/room.h"

enum { RACES = 8 };

static uint64_t room_in(const struct account *account) {
    return minus(account_memory_limit(account), account_memory_used(account));
}

static bool fits(const struct gpu *gpu, uint64_t bytes) {
    uint64_t room = 0;
    for (const struct account *account = gpu->accounts; account; account = account->next)
        room = plus(room, room_in(account));
    return bytes <= room;
}

/* Writes first and looks afterwards, so that of two processes that race for the same room at least one sees it. */
static bool try_to_take(struct gpu *gpu, uint64_t bytes) {
    bool overdrawn = false;
    for (struct account *account = gpu->accounts; account; account = account->next) {
        account->held_before = account->held;
        uint64_t part = least(bytes, room_in(account));
        if (part) {
            account_hold(account, account->held + part);
            overdrawn |= account_memory_used(account) > account_memory_limit(account);
            bytes -= part;
        }
    }
    if (!bytes && !overdrawn)
        return true;
    for (struct account *account = gpu->accounts; account; account = account->next)
        account_hold(account, account->held_before);
    return false;
}

static void reap(const struct gpu *gpu) {
    for (const struct account *account = gpu->accounts; account; account = account->next)
        account_reap(account);
}

static bool take_from_ledgers(struct gpu *gpu, uint64_t bytes) {
    for (int race = 0; race < RACES; race++) {
        if (!fits(gpu, bytes)) {
            reap(gpu);
            if (!fits(gpu, bytes))
                return false;
        }
        if (try_to_take(gpu, bytes))
            return true;
        sleep_for(now() % (200 * MICROSECOND));
    }
    return false;
}

/* Dead processes' memory too, until they are reaped. */
static uint64_t recorded(const struct gpu *gpu) {
    uint64_t used = 0;
    for (const struct account *account = gpu->accounts; account; account = account->next)
        used = plus(used, account_memory_used(account));
    return used;
}

/* Gives NVML's figure, and notes by how much it exceeds the ledgers and `unrecorded`, which they are about to have. */
static uint64_t measure(struct gpu *gpu, uint64_t unrecorded) {
    uint64_t before = recorded(gpu);
    uint64_t measured = measurement_ask(&gpu->measuring, gpu->accounts);
    gpu->measuring.excess = minus(measured, plus(most(before, recorded(gpu)), unrecorded));
    return measured;
}

/* The last excess can only grant. It may be stale, or have been read in a race, so a refusal goes by nothing but what
 * NVML says during the call.
 */
static bool fits_by_nvml(struct gpu *gpu, uint64_t bytes, uint64_t taken_already) {
    struct measuring *measuring = &gpu->measuring;
    if (memory_limit(gpu) == UINT64_MAX || !bytes)
        return true;
    uint64_t wanted = plus(plus(recorded(gpu), measuring->excess), bytes);
    bool is_far_from_full = wanted <= least(measuring->unasked_up_to, memory_limit(gpu));
    if (is_far_from_full && !measurement_is_affordable(measuring, FOR_ALLOCATION))
        return true;
    reap(gpu);
    bool has_room = plus(measure(gpu, taken_already), bytes - taken_already) <= memory_limit(gpu);
    measurement_pay(measuring, FOR_ALLOCATION);
    /* Half of what is left, so that a program which fills its share asks only some times, and most often at the end. */
    uint64_t used = plus(plus(recorded(gpu), measuring->excess), has_room ? bytes : 0);
    measuring->unasked_up_to = memory_limit(gpu) - minus(memory_limit(gpu), used) / 2;
    return has_room;
}

static bool take(struct gpu *gpu, uint64_t bytes, uint64_t taken_already) {
    if (!fits(gpu, bytes))
        reap(gpu);
    bool is_taken = fits(gpu, bytes) && fits_by_nvml(gpu, bytes, taken_already) && take_from_ledgers(gpu, bytes);
    room_ask(gpu, is_taken ? bytes : 0);
    asked.is_refused = !is_taken;
    return is_taken;
}

bool budget_take(struct gpu *gpu, uint64_t bytes) { return take(gpu, bytes, 0); }
bool budget_take_afterwards(struct gpu *gpu, uint64_t bytes) { return take(gpu, bytes, bytes); }

void budget_force(struct gpu *gpu, uint64_t bytes) {
    if (gpu->accounts && !take_from_ledgers(gpu, bytes))
        account_hold(gpu->accounts, plus(gpu->accounts->held, bytes));
}

bool budget_is_overdrawn(struct gpu *gpu) {
    if (recorded(gpu) > memory_limit(gpu))
        reap(gpu);
    return recorded(gpu) > memory_limit(gpu);
}

void budget_return(struct gpu *gpu, uint64_t bytes) {
    for (struct account *account = gpu->accounts; account && bytes; account = account->next) {
        uint64_t part = least(bytes, account->held);
        account_hold(account, account->held - part);
        bytes -= part;
    }
}

uint64_t budget_measured(struct gpu *gpu) {
    reap(gpu);
    return measure(gpu, 0);
}

uint64_t budget_used(struct gpu *gpu) {
    reap(gpu);
    if (measurement_is_affordable(&gpu->measuring, FOR_REPORT)) {
        measure(gpu, 0);
        measurement_pay(&gpu->measuring, FOR_REPORT);
    }
    return plus(recorded(gpu), gpu->measuring.excess);
}
