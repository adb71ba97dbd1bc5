/* Where managed memory is. Kernels are taken to touch all of it, so a hint moves it as the next kernel would. */
#include "memory.h"

/* In whole pages: small allocations stay where they are. A page for which the device has no room stays on the host. */
static CUresult move(CUdeviceptr address, uint64_t bytes, bool to_device) {
    const struct range *range = allocation_around(address);
    struct allocation *allocation = range ? range->value : NULL;
    REQUIRE(allocation && allocation->is_managed, INVALID_VALUE);
    REQUIRE(bytes && bytes <= range->start + range->size - address, INVALID_VALUE);
    if (range->size <= MIB)
        return CUDA_SUCCESS;
    if (!allocation->on_device) {
        allocation->bytes = round_up(allocation->bytes, PAGE);
        allocation->on_device = memset(must(malloc(range->size / PAGE)), allocation->bytes > 0, range->size / PAGE);
    }
    uint64_t offset = address - range->start;
    for (uint64_t page = offset / PAGE; page * PAGE < offset + bytes; page++) {
        if (allocation->on_device[page] == to_device || (to_device && !context_take(allocation->context, PAGE)))
            continue;
        if (!to_device)
            context_give(allocation->context, PAGE);
        allocation->on_device[page] = to_device;
        allocation->bytes = to_device ? allocation->bytes + PAGE : allocation->bytes - PAGE;
    }
    return CUDA_SUCCESS;
}

static CUmemLocation location_of(CUdevice device) {
    CUmemLocationType type = device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE;
    return (CUmemLocation){.type = type, .id = device};
}

CUresult cuMemAdvise_v2(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUmemLocation location) {
    ENTER();
    if (advice == CU_MEM_ADVISE_SET_READ_MOSTLY || advice == CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION)
        return move(address, bytes, true);
    if (advice != CU_MEM_ADVISE_SET_PREFERRED_LOCATION)
        return allocation_around(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    struct device *device;
    TRY(device_of(&location, &device));
    return move(address, bytes, device);
}

CUresult cuMemAdvise(CUdeviceptr address, size_t bytes, CUmem_advise advice, CUdevice device) {
    return cuMemAdvise_v2(address, bytes, advice, location_of(device));
}

static CUresult prefetch(CUstream fallback, CUdeviceptr address, size_t bytes, CUmemLocation location, unsigned flags,
                         CUstream handle) {
    ENTER();
    struct stream *stream;
    struct device *device;
    REQUIRE(!flags, INVALID_VALUE);
    TRY(stream_use(fallback, handle, &stream) ?: device_of(&location, &device));
    return move(address, bytes, device);
}

static CUresult prefetch_batch(CUstream fallback, CUdeviceptr *addresses, size_t *sizes, size_t count,
                               CUmemLocation *locations, size_t *firsts, size_t location_count,
                               unsigned long long flags, CUstream handle) {
    REQUIRE(addresses && sizes && locations && firsts && location_count && !firsts[0] && !flags, INVALID_VALUE);
    for (size_t place = 0; place < location_count; place++)
        for (size_t i = firsts[place]; i < MIN(count, place + 1 < location_count ? firsts[place + 1] : count); i++)
            TRY(prefetch(fallback, addresses[i], sizes[i], locations[place], 0, handle));
    return CUDA_SUCCESS;
}

WITH_PTSZ(cuMemPrefetchAsync, (CUdeviceptr address, size_t bytes, CUdevice device, CUstream stream),
          prefetch, address, bytes, location_of(device), 0, stream)
WITH_PTSZ(cuMemPrefetchAsync_v2,
          (CUdeviceptr address, size_t bytes, CUmemLocation location, unsigned flags, CUstream stream),
          prefetch, address, bytes, location, flags, stream)
WITH_PTSZ(cuMemPrefetchBatchAsync,
          (CUdeviceptr *addresses, size_t *sizes, size_t count, CUmemLocation *locations, size_t *firsts,
           size_t location_count, unsigned long long flags, CUstream stream),
          prefetch_batch, addresses, sizes, count, locations, firsts, location_count, flags, stream)
