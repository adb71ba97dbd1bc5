/* One share's files, as a process sees them. Any bytes may stand in the ledger. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "share.h"

struct account {
    struct account *next;
    struct share_limits limits;
    const struct share_allowance *allowance;
    struct share_ledger *ledger; /* NULL until joined */
    int ledger_fd;
    uint64_t ledger_inode, ledger_device;
    unsigned entry;
    uint64_t held, held_before;
    char ledger_path[];
};

/* NULL, with errno set, if `directory` has no limits that this release can read. */
struct account *account_open(const char *directory);
/* Takes an entry in the ledger until the process ends or execs. Sets errno if it cannot. */
bool account_join(struct account *account);
/* In a forked child, which must not keep its parent's entry alive. */
void account_abandon(struct account *account);

uint64_t account_memory_limit(const struct account *account);
/* By all of the share's processes, dead ones too until they are reaped. */
uint64_t account_memory_used(const struct account *account);
void account_hold(struct account *account, uint64_t bytes);
void account_reap(const struct account *account);

/* When the share will have paid for the GPU time that it has had. */
uint64_t account_paid_until(const struct account *account, uint64_t time);
/* How much of a stretch with work queued is likely to have been the process's own. */
uint64_t account_gpu_time(const struct account *account, uint64_t busy, uint64_t time);
/* This process had work on the GPU for that long. */
void account_spend(const struct account *account, uint64_t from, uint64_t to, unsigned turn);
void account_note_held(const struct account *account, uint64_t time);
uint64_t account_busy_at(const struct account *account);
