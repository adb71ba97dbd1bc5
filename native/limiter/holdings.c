#include "holdings.h"

#include <stdio.h>
#include <stdlib.h>

#include "budget.h"
#include "stream_pools.h"

/* The program has allocated nothing yet, so the error alone would be a riddle. */
void explain_refused_context(struct gpu *gpu) {
    if (!__atomic_exchange_n(&gpu->has_explained, true, __ATOMIC_RELAXED))
        fprintf(stderr,
                "gpu-dra-driver: a CUDA context counts as %lu MiB, for which this share of %lu MiB has no room\n",
                gpu->context_memory >> 20, gpu->memory_limit >> 20);
}

bool charge_primary_context(struct gpu *gpu) {
    if (!gpu->has_primary_context && !(gpu->has_primary_context = charge(gpu, gpu->context_memory)))
        explain_refused_context(gpu);
    return gpu->has_primary_context;
}

/* Any context that the program did not make is the primary one or a green context, which is a part of it. */
static bool hold_for(struct gpu *gpu, CUcontext context, uint64_t bytes, struct holding **holding) {
    *holding = NULL;
    if (!gpu)
        return true;
    struct holding *made = malloc(sizeof *made);
    if (!made)
        return false;
    lock_books();
    const void *owner = context ? table_find(&books.contexts, (uintptr_t)context) : NULL;
    bool is_primary = context && !owner;
    bool fits = (!is_primary || charge_primary_context(gpu)) && charge(gpu, bytes);
    unlock_books();
    *made = (struct holding){.gpu = gpu, .bytes = bytes, .owner = is_primary ? gpu : owner, .references = 1};
    if (fits)
        *holding = made;
    else
        free(made);
    return fits;
}

bool hold(struct gpu *gpu, uint64_t bytes, struct holding **holding) { return hold_for(gpu, NULL, bytes, holding); }

bool hold_in_context(uint64_t bytes, struct holding **holding) {
    CUcontext context = NULL;
    REAL(cuCtxGetCurrent)(&context);
    return hold_for(gpu_of_device(current_device()), context, bytes, holding);
}

void give_back(struct holding *holding) {
    if (holding->spill.end)
        spills_remove(&books.spills, holding->spill);
    if (holding->pool)
        pool_put_back(holding->pool, holding->bytes);
    else
        budget_return(holding->gpu, holding->bytes);
    free(holding);
}

static void conclude(struct table *table, struct holding *holding, bool exists) {
    lock_books();
    if (exists)
        table_add(table, &holding->entry);
    else
        give_back(holding);
    unlock_books();
}

CUresult keep(struct table *table, struct holding *holding, CUresult status, uint64_t key) {
    if (holding) {
        holding->entry.key = key;
        conclude(table, holding, status == CUDA_SUCCESS);
    }
    return status;
}

struct holding *withdraw(struct table *table, uint64_t key) {
    lock_books();
    struct holding *holding = table_take(table, key);
    unlock_books();
    return holding;
}

CUresult release(struct table *table, struct holding *holding, CUresult status) {
    if (holding)
        conclude(table, holding, status != CUDA_SUCCESS);
    return status;
}

void give_back_all_of(const void *owner) {
    forget_pools_of_streams();
    struct table *tables[] = {&books.pointers, &books.arrays, &books.mipmaps};
    for (unsigned index = 0; index < sizeof tables / sizeof *tables; index++)
        for (struct entry *entry = table_empty(tables[index]), *next; entry; entry = next) {
            next = entry->next;
            if (((struct holding *)entry)->owner == owner)
                give_back((struct holding *)entry);
            else
                table_add(tables[index], entry);
        }
}
