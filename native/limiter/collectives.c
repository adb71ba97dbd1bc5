#include "collectives.h"

#include <string.h>

#include "amounts.h"

#define LONGEST_TRANSFER (10 * MILLISECOND)
#define RECENT (30 * SECOND)
enum { KNOWN_KERNELS = 509 };

static bool is_named_as_collective(CUfunction kernel) {
    const char *name = NULL;
    /* A launch takes either kind of handle. */
    if (REAL(cuFuncGetName)(&name, kernel) != CUDA_SUCCESS &&
        REAL(cuKernelGetName)(&name, (CUkernel)kernel) != CUDA_SUCCESS)
        return false;
    return name && (strstr(name, "ncclDevKernel") || strstr(name, "ncclKernel") || strstr(name, "ncclSym"));
}

bool is_collective(CUfunction kernel) {
    static uintptr_t known[KNOWN_KERNELS]; /* a handle, and below it the answer */
    if (!kernel)
        return false;
    uintptr_t *place = &known[(uintptr_t)kernel % KNOWN_KERNELS];
    uintptr_t key = (uintptr_t)kernel << 1;
    uintptr_t entry = PEEK(*place);
    if ((entry & ~(uintptr_t)1) != key) {
        entry = key | is_named_as_collective(kernel);
        POKE(*place, entry);
    }
    return entry & 1;
}

bool collective_is_pending(struct pacer *pacer) {
    struct collectives *collectives = &pacer->collectives;
    if (collectives->lane && !is_pending(collectives->lane->after_collective))
        collectives->lane = NULL;
    return collectives->lane != NULL;
}

/* One at a time: the others are queued behind the oldest, which is where a rank would be waiting. */
bool collectives_before_launch(struct pacer *pacer, struct lane *lane, uint64_t time) {
    pacer->collectives.launched_at = time;
    return !collective_is_pending(pacer) && lane_record(lane, &lane->before_collective, CU_EVENT_DISABLE_TIMING);
}

void collectives_watch(struct pacer *pacer, struct lane *lane) {
    if (!lane_record(lane, &lane->after_collective, CU_EVENT_DISABLE_TIMING))
        return;
    pacer->collectives.lane = lane;
    pacer->collectives.is_latest = true;
    pacer->collectives.running_since = 0;
}

bool collectives_are_recent(const struct pacer *pacer, uint64_t time) {
    return pacer->collectives.launched_at && time < pacer->collectives.launched_at + RECENT;
}

bool collective_is_waiting(struct pacer *pacer, uint64_t time) {
    struct collectives *collectives = &pacer->collectives;
    if (!collective_is_pending(pacer))
        return false;
    if (!collectives->running_since && !is_pending(collectives->lane->before_collective))
        collectives->running_since = time;
    return collectives->running_since && time > collectives->running_since + LONGEST_TRANSFER;
}
