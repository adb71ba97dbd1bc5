/* The GPU time that a share may have and has had, by its limits and its ledger. */
#pragma once

#include "account.h"

/* When the share will have paid for the GPU time that it has had. */
uint64_t account_paid_until(const struct account *account, uint64_t time);
/* How much of a stretch with work queued is likely to have been the process's own. */
uint64_t account_gpu_time(const struct account *account, uint64_t busy, uint64_t time);
/* This process had work on the GPU for that long. */
void account_spend(const struct account *account, uint64_t from, uint64_t to, unsigned turn);
void account_note_held(const struct account *account, uint64_t time);
uint64_t account_busy_at(const struct account *account);
