#include "stream_pools.h"

#include <stdlib.h>

struct stream_pool {
    struct entry entry;
    struct pool *pool;
};

/* A default stream is that of the current context, and so is filed under it. */
static uint64_t key_of(CUstream stream) {
    if (!is_default(stream))
        return 2 * (uintptr_t)stream;
    CUcontext context = NULL;
    REAL(cuCtxGetCurrent)(&context);
    return 2 * (uintptr_t)context + 1;
}

static struct pool *ask_for_pool(CUstream stream) {
    CUcontext context;
    CUmemoryPool handle;
    CUdevice device = device_of_stream(stream, &context);
    return device >= 0 && REAL(cuDeviceGetMemPool)(&handle, device) == CUDA_SUCCESS ? pool_on(device, handle) : NULL;
}

struct pool *pool_of_stream(CUstream stream) {
    uint64_t key = key_of(stream);
    lock_books();
    struct stream_pool *known = table_find(&books.stream_pools, key);
    struct pool *pool = known ? known->pool : NULL;
    uint64_t changes = books.pool_changes;
    unlock_books();
    if (known || !(pool = ask_for_pool(stream)))
        return pool;
    lock_books();
    if (changes == books.pool_changes && !table_find(&books.stream_pools, key) && (known = malloc(sizeof *known))) {
        *known = (struct stream_pool){{.key = key}, pool};
        table_add(&books.stream_pools, &known->entry);
    }
    unlock_books();
    return pool;
}

void forget_pool_of_stream(CUstream stream) {
    uint64_t key = key_of(stream);
    lock_books();
    free(table_take(&books.stream_pools, key));
    unlock_books();
}

void forget_pools_of_streams(void) {
    books.pool_changes++;
    for (struct entry *entry = table_empty(&books.stream_pools), *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
}

static CUresult changed(CUresult status) {
    lock_books();
    forget_pools_of_streams();
    unlock_books();
    return status;
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool handle) {
    return changed(REAL(cuDeviceSetMemPool)(device, handle));
}

CUresult cuMemSetMemPool(CUmemLocation *location, CUmemAllocationType type, CUmemoryPool handle) {
    return changed(REAL(cuMemSetMemPool)(location, type, handle));
}
