#include "compute/collectives.h"

#include <string.h>

#include "amounts.h"

#define LONGEST_TRANSFER (10 * MILLISECOND)
#define MOST_DEBT_FOR_WAITING (2 * SECOND)
#define RECENT (30 * SECOND)
enum { KNOWN_KERNELS = 509 };

enum exchange exchange_named(const char *name) {
    if (!name || !(strstr(name, "ncclDevKernel") || strstr(name, "ncclKernel") || strstr(name, "ncclSym")))
        return NO_EXCHANGE;
    return strstr(name, "SendRecv") ? POINT_TO_POINT : COLLECTIVE;
}

static enum exchange ask_for_exchange(CUfunction kernel) {
    const char *name = NULL;
    /* A launch takes either kind of handle. */
    if (REAL(cuFuncGetName)(&name, kernel) != CUDA_SUCCESS &&
        REAL(cuKernelGetName)(&name, (CUkernel)kernel) != CUDA_SUCCESS)
        return NO_EXCHANGE;
    return exchange_named(name);
}

enum exchange exchange_in(CUfunction kernel) {
    static uintptr_t known[KNOWN_KERNELS]; /* a handle, and in the two bits below it the answer */
    if (!kernel)
        return NO_EXCHANGE;
    uintptr_t *place = &known[(uintptr_t)kernel % KNOWN_KERNELS];
    uintptr_t key = (uintptr_t)kernel << 2;
    uintptr_t entry = PEEK(*place);
    if ((entry & ~(uintptr_t)3) != key) {
        entry = key | ask_for_exchange(kernel);
        POKE(*place, entry);
    }
    return entry & 3;
}

static bool collective_is_pending(struct pacer *pacer) {
    struct collectives *collectives = &pacer->collectives;
    if (collectives->watched && !is_pending(collectives->watched->after_collective))
        collectives->watched = NULL;
    return collectives->watched != NULL;
}

/* One at a time: the others are queued behind the oldest, which is where a rank would be waiting. */
bool collectives_before_launch(struct pacer *pacer, struct paced_stream *paced, uint64_t time) {
    pacer->collectives.launched_at = time;
    return !collective_is_pending(pacer) && stream_record(paced, &paced->before_collective, CU_EVENT_DISABLE_TIMING);
}

void collectives_watch(struct pacer *pacer, struct paced_stream *paced, enum exchange exchange) {
    if (!stream_record(paced, &paced->after_collective, CU_EVENT_DISABLE_TIMING))
        return;
    pacer->collectives.watched = paced;
    pacer->collectives.is_point_to_point = exchange == POINT_TO_POINT;
}

bool collectives_are_recent(const struct pacer *pacer, uint64_t time) {
    return pacer->collectives.launched_at && time < pacer->collectives.launched_at + RECENT;
}

/* A rank that pays for some waiting pauses for longer, and so arrives with its peers. The stages of a pipeline work in
 * turn, and would only make each other wait for longer.
 */
bool collective_waits_for_free(struct pacer *pacer, uint64_t paid_until, uint64_t time) {
    struct collectives *collectives = &pacer->collectives;
    if (!collective_is_pending(pacer))
        return false;
    if (!collectives->running_since && !is_pending(collectives->watched->before_collective))
        collectives->running_since = time;
    bool is_waiting = collectives->running_since && time > collectives->running_since + LONGEST_TRANSFER;
    return is_waiting && paid_until > time + (collectives->is_point_to_point ? 0 : MOST_DEBT_FOR_WAITING);
}
