/* Gives the limiter's readers any bytes for a share's limits and ledger. It works in the current directory.
 *
 * `fuzz SEED RUNS` mutates sound files. With -DLIBFUZZER, libFuzzer supplies main instead.
 */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "amounts.h"
#include "compute/gpu_time.h"
#include "memory/budget.h"

static unsigned opened;

static void write_file(const char *name, const uint8_t *data, size_t size) {
    FILE *file = fopen(name, "w");
    assert(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
}

static void exercise(struct account *account, const uint8_t *ledger, size_t size) {
    struct gpu gpu = {.accounts = account};
    uint64_t time = now(), limit = memory_limit(&gpu);
    assert(strlen(account->limits.device) < sizeof account->limits.device);
    /* No other process is alive, so exactly the limit fits, whatever the ledger says and whenever it changes. */
    assert(budget_take(&gpu, limit / 2));
    memcpy(account->ledger, ledger, least(size, sizeof *account->ledger));
    assert(budget_take(&gpu, limit - limit / 2) && !budget_take(&gpu, 1) && budget_used(&gpu) == limit);
    budget_return(&gpu, limit);
    assert(budget_used(&gpu) == 0);
    assert(account_paid_until(account, time) <= time + 60 * SECOND);
    account_note_busy(account, time, time + 3 * MILLISECOND, SHARE_WHOLE_TURN);
    account_spend(account, time, time + 3 * MILLISECOND);
    assert(account_paid_until(account, time) <= time + 60 * SECOND);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t first = least(size, sizeof(struct share_limits));
    write_file("limits", data, first);
    write_file("ledger", data + first, size - first);
    struct account *account = account_open(".");
    if (!account)
        return 0;
    opened++;
    assert(account_join(account));
    exercise(account, data + first, size - first);
    munmap(account->ledger, sizeof *account->ledger);
    munmap((void *)account->renewed, first);
    account_abandon(account);
    free(account);
    return 0;
}

#ifndef LIBFUZZER
int main(int count, char **arguments) {
    unsigned seed = atoi(arguments[1]), runs = atoi(arguments[count - 1]);
    const uint64_t edges[] = {0, 1, 100, 101, 511, 512, 513, UINT32_MAX, INT64_MAX, UINT64_MAX - 1, UINT64_MAX, now()};
    for (unsigned run = 0; run < runs; run++) {
        struct {
            struct share_limits limits;
            struct share_ledger ledger;
        } files = {{SHARE_FORMAT, 1, "GPU-0", 4096 * MIB, 320 * MIB, 25, 50}};
        uint64_t words[sizeof files / 8];
        memcpy(words, &files, sizeof files);
        for (int changes = 1 << rand_r(&seed) % 11; changes--;) {
            uint64_t *word = &words[rand_r(&seed) % (rand_r(&seed) % 16 ? sizeof files / 8 : 16)];
            *word = rand_r(&seed) % 2 ? edges[rand_r(&seed) % 12] : (uint64_t)rand_r(&seed) << rand_r(&seed) % 40;
        }
        LLVMFuzzerTestOneInput((uint8_t *)words, rand_r(&seed) % 4 ? sizeof words : rand_r(&seed) % sizeof words);
    }
    printf("%u\n", opened);
    return 0;
}
#endif
