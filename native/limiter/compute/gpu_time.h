/* The GPU time that a share may have and has had, by its limits and its ledger. */
#pragma once

#include "state/account.h"

/* A share that only yields is measured from when the driver gives it an allowance, until that is withdrawn. */
static inline bool account_is_measured(const struct account *account) {
    return account->limits.compute_limit || __atomic_load_n(&account->renewed->allowance.permille, __ATOMIC_RELAXED);
}

/* Of the GPU's time, from 1 to 1000. */
unsigned account_permille(const struct account *account, uint64_t time);
/* When the share will have paid for the GPU time that it has had. */
uint64_t account_paid_until(const struct account *account, uint64_t time);
/* How much of a stretch with work queued is likely to have been the process's own. */
uint64_t account_gpu_time(const struct account *account, uint64_t busy, uint64_t time);
/* This process had work on the GPU for that long. */
void account_note_busy(const struct account *account, uint64_t from, uint64_t to, unsigned turn);
/* Charges for that. A share that may have all of the GPU keeps neither debt nor credit. */
void account_spend(const struct account *account, uint64_t from, uint64_t to);
void account_note_held(const struct account *account, uint64_t time);
