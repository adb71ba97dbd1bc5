#include "memory/allocations.h"

#include <stdio.h>
#include <stdlib.h>

#include "memory/budget.h"

/* The program has allocated nothing yet, so the error alone would be a riddle. */
void explain_refused_context(struct gpu *gpu) {
    if (!__atomic_exchange_n(&gpu->has_explained, true, __ATOMIC_RELAXED))
        fprintf(stderr,
                "gpu-dra-driver: a CUDA context counts as %lu MiB, for which this share of %lu MiB has no room\n",
                gpu->context_memory >> 20, memory_limit(gpu) >> 20);
}

bool charge_primary_context(struct gpu *gpu) {
    if (!gpu->has_primary_context && !(gpu->has_primary_context = charge(gpu, gpu->context_memory)))
        explain_refused_context(gpu);
    return gpu->has_primary_context;
}

/* Any context that the program did not make is the primary one or a green context, which is a part of it. */
static bool reserve_for(struct gpu *gpu, CUcontext context, uint64_t bytes, struct allocation **allocation) {
    *allocation = NULL;
    if (!gpu)
        return true;
    struct allocation *made = malloc(sizeof *made);
    if (!made)
        return false;
    lock_state();
    const void *owner = context ? table_find(&state.contexts, (uintptr_t)context) : NULL;
    bool is_primary = context && !owner;
    bool fits = (!is_primary || charge_primary_context(gpu)) && charge(gpu, bytes);
    unlock_state();
    *made = (struct allocation){.gpu = gpu, .bytes = bytes, .owner = is_primary ? gpu : owner, .references = 1};
    if (fits)
        *allocation = made;
    else
        free(made);
    return fits;
}

bool reserve(struct gpu *gpu, uint64_t bytes, struct allocation **allocation) {
    return reserve_for(gpu, NULL, bytes, allocation);
}

bool reserve_in_context(uint64_t bytes, struct allocation **allocation) {
    CUcontext context = NULL;
    REAL(cuCtxGetCurrent)(&context);
    return reserve_for(gpu_of_device(current_device()), context, bytes, allocation);
}

void give_back(struct allocation *allocation) {
    if (allocation->on_host.end)
        host_ranges_remove(&state.host_ranges, allocation->on_host);
    if (allocation->pool)
        pool_put_back(allocation->pool, allocation->bytes);
    else
        budget_return(allocation->gpu, allocation->bytes);
    free(allocation);
}

static void conclude(struct table *table, struct allocation *allocation, bool exists) {
    lock_state();
    if (exists)
        table_add(table, &allocation->entry);
    else
        give_back(allocation);
    unlock_state();
}

CUresult keep(struct table *table, struct allocation *allocation, CUresult status, uint64_t key) {
    if (allocation) {
        allocation->entry.key = key;
        conclude(table, allocation, status == CUDA_SUCCESS);
    }
    return status;
}

CUresult release(struct table *table, struct allocation *allocation, CUresult status) {
    if (allocation)
        conclude(table, allocation, status != CUDA_SUCCESS);
    return status;
}

void give_back_all_of(const void *owner) {
    forget_pools_of_streams();
    struct table *tables[] = {&state.pointers, &state.arrays, &state.mipmaps};
    for (unsigned index = 0; index < sizeof tables / sizeof *tables; index++)
        for (struct entry *entry = table_empty(tables[index]), *next; entry; entry = next) {
            next = entry->next;
            if (((struct allocation *)entry)->owner == owner)
                give_back((struct allocation *)entry);
            else
                table_add(tables[index], entry);
        }
}
