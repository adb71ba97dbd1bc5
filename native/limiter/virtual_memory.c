/* Memory from cuMemCreate, which stays until its last handle is released and its last mapping is gone. */
#include <stdlib.h>

#include "holdings.h"

struct mapping {
    struct entry entry;
    uint64_t bytes;
    struct holding *holding; /* NULL for memory that is not charged, which a range to unmap may also span */
};

static void give_back_if_unused(struct holding *holding) {
    if (!holding->references && !holding->mappings)
        give_back(holding);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    struct holding *holding;
    if (!hold(properties ? gpu_of_device(device_at(&properties->location, properties->type)) : NULL, bytes, &holding))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult status = REAL(cuMemCreate)(handle, bytes, properties, flags);
    return keep(&books.handles, holding, status, status == CUDA_SUCCESS ? *handle : 0);
}

static void refer(struct holding *holding) {
    if (holding->references++ == 0)
        table_add(&books.handles, &holding->entry);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    lock_books();
    struct holding *holding = table_find(&books.handles, handle);
    if (holding) {
        holding->mappings++; /* keeps it until the outcome is known */
        if (--holding->references == 0)
            table_take(&books.handles, handle);
    }
    unlock_books();
    CUresult status = REAL(cuMemRelease)(handle);
    if (holding) {
        lock_books();
        holding->mappings--;
        if (status != CUDA_SUCCESS)
            refer(holding);
        give_back_if_unused(holding);
        unlock_books();
    }
    return status;
}

/* A holding whose handles were all released is known only to its mappings. */
static struct holding *mapped_at(uint64_t address) {
    struct holding *found = NULL;
    for (struct entry *entry = table_empty(&books.mappings), *next; entry; entry = next) {
        next = entry->next;
        if (address - entry->key < ((struct mapping *)entry)->bytes)
            found = ((struct mapping *)entry)->holding;
        table_add(&books.mappings, entry);
    }
    return found;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    CUresult status = REAL(cuMemRetainAllocationHandle)(handle, address);
    if (status != CUDA_SUCCESS)
        return status;
    lock_books();
    struct holding *holding = table_find(&books.handles, *handle);
    if (!holding && (holding = mapped_at((uintptr_t)address)) && !holding->references)
        holding->entry.key = *handle;
    if (holding && holding->entry.key == *handle)
        refer(holding);
    unlock_books();
    return status;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    struct mapping *mapping = malloc(sizeof *mapping);
    CUresult status = mapping ? REAL(cuMemMap)(address, bytes, offset, handle, flags) : CUDA_ERROR_OUT_OF_MEMORY;
    if (status != CUDA_SUCCESS) {
        free(mapping);
        return status;
    }
    lock_books();
    *mapping = (struct mapping){{.key = address}, bytes, table_find(&books.handles, handle)};
    if (mapping->holding)
        mapping->holding->mappings++;
    table_add(&books.mappings, &mapping->entry);
    unlock_books();
    return status;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    struct entry *taken = NULL;
    struct mapping *mapping;
    lock_books();
    for (uint64_t done = 0; done < bytes && (mapping = table_take(&books.mappings, address + done));) {
        done += mapping->bytes;
        mapping->entry.next = taken;
        taken = &mapping->entry;
    }
    unlock_books();
    CUresult status = REAL(cuMemUnmap)(address, bytes);
    lock_books();
    while ((mapping = (struct mapping *)taken)) {
        taken = taken->next;
        if (status != CUDA_SUCCESS) {
            table_add(&books.mappings, &mapping->entry);
            continue;
        }
        if (mapping->holding) {
            mapping->holding->mappings--;
            give_back_if_unused(mapping->holding);
        }
        free(mapping);
    }
    unlock_books();
    return status;
}
