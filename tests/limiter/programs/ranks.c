/* ranks PERCENT MICROSECONDS: two ranks that end each step of that length with a collective, on a clock of its own.
 *
 * It prints the percentage of the time in which they did useful work, and the most that either was charged for.
 */
#include <stdio.h>
#include <stdlib.h>

#include "amounts.h"
#include "compute/gpu_time.h"
#include "compute/steps.h"

#define START (1000 * SECOND)
#define WARM_UP (60 * SECOND)
#define WINDOW (600 * SECOND)

int main(int count, char **arguments) {
    static struct share_ledger ledgers[2];
    static struct steps steps[2];
    struct share_limits limits = {.compute_request = atoi(arguments[1]), .compute_limit = atoi(arguments[1])};
    uint64_t length = atoi(arguments[2]) * MICROSECOND, useful = 0, busy[2] = {0}, time = START;
    struct account *accounts[2];
    for (int rank = 0; rank < 2; rank++) {
        accounts[rank] = calloc(1, sizeof(struct account));
        *accounts[rank] = (struct account){.limits = limits, .renewed = &limits, .ledger = &ledgers[rank]};
    }
    for (int step = 0; time < START + WARM_UP + WINDOW; step++) {
        uint64_t began[2], met = 0;
        for (int rank = 0; rank < 2; rank++) {
            /* One rank starts late, and now and then writes a checkpoint. */
            uint64_t late = rank && step % 1000 == 0 ? least(10 * length, SECOND) : 0;
            began[rank] = most(time + late, steps_ready_at(&steps[rank], accounts[rank], time + late, true));
            met = most(met, began[rank] + length + rand() % (length / 20));
        }
        bool counts = time > START + WARM_UP;
        for (int rank = 0; rank < 2; rank++) {
            account_spend(accounts[rank], began[rank], met);
            steps_end(&steps[rank], met, true);
            busy[rank] += counts ? met - began[rank] : 0;
        }
        useful += counts ? length : 0;
        time = met;
    }
    printf("%f %f\n", 100.0 * useful / WINDOW, 100.0 * most(busy[0], busy[1]) / WINDOW);
    return 0;
}
