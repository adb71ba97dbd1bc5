/* Memory from cuMemCreate, which stays until its last handle is released and its last mapping is gone. */
#include <stdlib.h>

#include "memory/allocations.h"

struct mapping {
    struct entry entry;
    uint64_t bytes;
    struct allocation *allocation; /* NULL for memory that is not charged, which a range to unmap may also span */
};

static void give_back_if_unused(struct allocation *allocation) {
    if (!allocation->references && !allocation->mappings)
        give_back(allocation);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    struct allocation *allocation;
    struct gpu *gpu = properties ? gpu_of_device(device_at(&properties->location, properties->type)) : NULL;
    if (!reserve(gpu, bytes, &allocation))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult status = REAL(cuMemCreate)(handle, bytes, properties, flags);
    return keep(&state.handles, allocation, status, status == CUDA_SUCCESS ? *handle : 0);
}

static void refer(struct allocation *allocation) {
    if (allocation->references++ == 0)
        table_add(&state.handles, &allocation->entry);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    lock_state();
    struct allocation *allocation = table_find(&state.handles, handle);
    if (allocation) {
        allocation->mappings++; /* keeps it until the outcome is known */
        if (--allocation->references == 0)
            table_take(&state.handles, handle);
    }
    unlock_state();
    CUresult status = REAL(cuMemRelease)(handle);
    if (allocation) {
        lock_state();
        allocation->mappings--;
        if (status != CUDA_SUCCESS)
            refer(allocation);
        give_back_if_unused(allocation);
        unlock_state();
    }
    return status;
}

/* An allocation whose handles were all released is known only to its mappings. */
static struct allocation *mapped_at(uint64_t address) {
    struct allocation *found = NULL;
    for (struct entry *entry = table_empty(&state.mappings), *next; entry; entry = next) {
        next = entry->next;
        if (address - entry->key < ((struct mapping *)entry)->bytes)
            found = ((struct mapping *)entry)->allocation;
        table_add(&state.mappings, entry);
    }
    return found;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    CUresult status = REAL(cuMemRetainAllocationHandle)(handle, address);
    if (status != CUDA_SUCCESS)
        return status;
    lock_state();
    struct allocation *allocation = table_find(&state.handles, *handle);
    if (!allocation && (allocation = mapped_at((uintptr_t)address)) && !allocation->references)
        allocation->entry.key = *handle;
    if (allocation && allocation->entry.key == *handle)
        refer(allocation);
    unlock_state();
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
    lock_state();
    *mapping = (struct mapping){{.key = address}, bytes, table_find(&state.handles, handle)};
    if (mapping->allocation)
        mapping->allocation->mappings++;
    table_add(&state.mappings, &mapping->entry);
    unlock_state();
    return status;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    struct entry *taken = NULL;
    struct mapping *mapping;
    lock_state();
    for (uint64_t done = 0; done < bytes && (mapping = table_take(&state.mappings, address + done));) {
        done += mapping->bytes;
        mapping->entry.next = taken;
        taken = &mapping->entry;
    }
    unlock_state();
    CUresult status = REAL(cuMemUnmap)(address, bytes);
    lock_state();
    while ((mapping = (struct mapping *)taken)) {
        taken = taken->next;
        if (status != CUDA_SUCCESS) {
            table_add(&state.mappings, &mapping->entry);
            continue;
        }
        if (mapping->allocation) {
            mapping->allocation->mappings--;
            give_back_if_unused(mapping->allocation);
        }
        free(mapping);
    }
    unlock_state();
    return status;
}
