/* One share's files, as a process sees them. Any bytes may stand in the ledger. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "share_layout.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define REPLACE(place, old, value) \
    __atomic_compare_exchange_n(&(place), &(old), value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

struct account {
    struct account *next;
    struct share_limits limits;         /* as they were at first */
    const struct share_limits *renewed; /* the file itself, for what the driver renews in place */
    struct share_ledger *ledger; /* NULL until joined */
    int ledger_fd;
    uint64_t ledger_inode, ledger_device;
    unsigned entry;
    uint64_t held, held_before;
    char directory[];
};

/* NULL, with errno set, if `directory` has no limits that this release can read. */
struct account *account_open(const char *directory);
/* One of the share's files, by a descriptor above the standard ones, into which a program might print. */
int account_open_file(const struct account *account, const char *name, int flags);
/* Takes an entry in the ledger until the process and its forks have ended or exec'd. Sets errno if it cannot. */
bool account_join(struct account *account);
/* In a forked child, which then does not keep its parent's entry alive. */
void account_abandon(struct account *account);

/* As it is now. */
static inline uint64_t account_memory_limit(const struct account *account) {
    return LOAD(account->renewed->memory) ?: UINT64_MAX;
}
/* By all of the share's processes, dead ones too until they are reaped. */
uint64_t account_memory_used(const struct account *account);
void account_hold(struct account *account, uint64_t bytes);
void account_reap(const struct account *account);
