#include "budget.h"

#include "amounts.h"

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

bool budget_take(struct gpu *gpu, uint64_t bytes) {
    for (int race = 0; race < RACES; race++) {
        if (!fits(gpu, bytes)) {
            reap(gpu);
            if (!fits(gpu, bytes))
                return false;
        }
        if (try_to_take(gpu, bytes))
            return true;
        doze(now() % (200 * MICROSECOND));
    }
    return false;
}

void budget_force(struct gpu *gpu, uint64_t bytes) {
    if (gpu->accounts && !budget_take(gpu, bytes))
        account_hold(gpu->accounts, plus(gpu->accounts->held, bytes));
}

/* Dead processes' memory too, until they are reaped. */
static uint64_t recorded(const struct gpu *gpu) {
    uint64_t used = 0;
    for (const struct account *account = gpu->accounts; account; account = account->next)
        used = plus(used, account_memory_used(account));
    return used;
}

bool budget_is_overdrawn(struct gpu *gpu) {
    return recorded(gpu) > gpu->memory_limit && budget_used(gpu) > gpu->memory_limit;
}

void budget_return(struct gpu *gpu, uint64_t bytes) {
    for (struct account *account = gpu->accounts; account && bytes; account = account->next) {
        uint64_t part = least(bytes, account->held);
        account_hold(account, account->held - part);
        bytes -= part;
    }
}

uint64_t budget_used(struct gpu *gpu) {
    reap(gpu);
    return gpu->accounts ? recorded(gpu) : gpu->memory_limit;
}
