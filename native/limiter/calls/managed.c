/* Managed memory, which programs expect to be able to exceed the GPU's.
 *
 * CUDA has no limit on how much of it a process brings onto the device. So what may go there is charged, and the end of
 * an allocation that has no room is given the host as its preferred location: kernels then reach it over the bus.
 * Prefetches and advice are only hints, and would move it, so they stop short of it.
 */
#include "amounts.h"
#include "loader/stubs.h"
#include "memory/allocations.h"
#include "memory/budget.h"
#include "memory/sizes.h"

enum { LEFT_FREE = 10 }; /* one part in so many of the share, for allocations that cannot stay on the host */

static bool reserve_what_fits(uint64_t bytes, struct allocation **allocation) {
    struct gpu *gpu = gpu_of_device(current_device());
    if (!gpu || !gpu->accounts)
        return false;
    lock_state();
    uint64_t room = minus(memory_limit(gpu), plus(budget_used(gpu), memory_limit(gpu) / LEFT_FREE));
    unlock_state();
    uint64_t part = least(room, bytes) / (2 * MIB) * (2 * MIB);
    return reserve_in_context(part, allocation) || reserve_in_context(0, allocation);
}

static bool keep_on_host(struct allocation *allocation, struct host_range range) {
    size_t bytes = range.end - range.start;
    if (REAL(cuMemAdvise)(range.start, bytes, CU_MEM_ADVISE_SET_PREFERRED_LOCATION, CU_DEVICE_CPU) != CUDA_SUCCESS ||
        REAL(cuMemAdvise)(range.start, bytes, CU_MEM_ADVISE_SET_ACCESSED_BY, current_device()) != CUDA_SUCCESS)
        return false;
    lock_state();
    bool is_noted = host_ranges_add(&state.host_ranges, range);
    unlock_state();
    if (is_noted)
        allocation->on_host = range;
    return is_noted;
}

CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t bytes, unsigned flags) {
    struct allocation *allocation;
    note_obstacle(SHARE_MANAGED_MEMORY);
    if (!reserve_in_context(allocation_size(bytes), &allocation) && !reserve_what_fits(bytes, &allocation))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult status = REAL(cuMemAllocManaged)(pointer, bytes, flags);
    bool exceeds = status == CUDA_SUCCESS && allocation && allocation->bytes < bytes;
    if (exceeds && !keep_on_host(allocation, (struct host_range){*pointer + allocation->bytes, *pointer + bytes})) {
        REAL(cuMemFree_v2)(*pointer);
        *pointer = 0;
        status = CUDA_ERROR_OUT_OF_MEMORY;
    }
    return keep(&state.pointers, allocation, status, status == CUDA_SUCCESS ? *pointer : 0);
}

static size_t charged_part(CUdeviceptr pointer, size_t bytes) {
    lock_state();
    bytes = bytes_before_host_range(&state.host_ranges, pointer, bytes);
    unlock_state();
    return bytes;
}

/* Makes `call` with `bytes` cut to the charged part, if that is to be done and leaves any. */
#define HINT(is_cut, call)                                            \
    if (bytes && (is_cut) && !(bytes = charged_part(pointer, bytes))) \
        return CUDA_SUCCESS;                                          \
    return call

CUresult cuMemAdvise(CUdeviceptr pointer, size_t bytes, CUmem_advise advice, CUdevice device) {
    HINT(true, REAL(cuMemAdvise)(pointer, bytes, advice, device));
}

CUresult cuMemAdvise_v2(CUdeviceptr pointer, size_t bytes, CUmem_advise advice, CUmemLocation location) {
    HINT(true, REAL(cuMemAdvise_v2)(pointer, bytes, advice, location));
}

struct batch {
    const CUdeviceptr *pointers;
    const size_t *sizes;
    size_t count;
    const CUmemLocation *locations;
    const size_t *firsts; /* for each location, the first prefetch that goes there */
    size_t location_count;
};

/* One that is malformed is left for CUDA to refuse. */
static bool reaches_host_range(const struct batch *batch) {
    bool is_whole = batch->pointers && batch->sizes && batch->locations && batch->firsts && batch->location_count;
    for (size_t index = 0; is_whole && index < batch->count; index++)
        if (charged_part(batch->pointers[index], batch->sizes[index]) < batch->sizes[index])
            return true;
    return false;
}

/* Memory that was to be discarded keeps its contents, which a program cannot tell from undefined ones. */
static CUresult prefetch_each(const struct batch *batch, CUstream stream) {
    CUresult status = CUDA_SUCCESS;
    for (size_t index = 0, place = 0; status == CUDA_SUCCESS && index < batch->count; index++) {
        place += place + 1 < batch->location_count && batch->firsts[place + 1] == index;
        status = cuMemPrefetchAsync_v2(batch->pointers[index], batch->sizes[index], batch->locations[place], 0, stream);
    }
    return status;
}

#define BATCH(name, named)                                                                                      \
    CUresult name(CUdeviceptr *pointers, size_t *sizes, size_t count, CUmemLocation *locations, size_t *firsts, \
                  size_t location_count, unsigned long long flags, CUstream stream) {                           \
        struct batch batch = {pointers, sizes, count, locations, firsts, location_count};                       \
        if (reaches_host_range(&batch))                                                                              \
            return prefetch_each(&batch, named(stream));                                                        \
        return REAL(name)(pointers, sizes, count, locations, firsts, location_count, flags, stream);            \
    }

#define PREFETCHES(twin, named)                                                                                     \
    CUresult cuMemPrefetchAsync##twin(CUdeviceptr pointer, size_t bytes, CUdevice device, CUstream stream) {        \
        HINT(device != CU_DEVICE_CPU, REAL(cuMemPrefetchAsync##twin)(pointer, bytes, device, stream));              \
    }                                                                                                               \
    CUresult cuMemPrefetchAsync_v2##twin(CUdeviceptr pointer, size_t bytes, CUmemLocation location, unsigned flags, \
                                         CUstream stream) {                                                         \
        HINT(location.type == CU_MEM_LOCATION_TYPE_DEVICE,                                                          \
             REAL(cuMemPrefetchAsync_v2##twin)(pointer, bytes, location, flags, stream));                           \
    }                                                                                                               \
    BATCH(cuMemPrefetchBatchAsync##twin, named)                                                                     \
    BATCH(cuMemDiscardAndPrefetchBatchAsync##twin, named)

PREFETCHES(, legacy)
PREFETCHES(_ptsz, per_thread)
