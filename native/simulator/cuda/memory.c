/* The table of allocations, and the ordinary ways to allocate. */
#include "memory.h"

static struct ranges allocations;
bool has_exported;

bool memory_take(struct device *device, uint64_t bytes) {
    if (!bytes || device_take(device, bytes))
        return true;
    caches_give_up(device);
    return device_take(device, bytes);
}

bool context_take(struct context *context, uint64_t bytes) {
    if (bytes > MIB)
        return memory_take(context->device, round_up(bytes, PAGE));
    uint64_t after = context->small_bytes + round_up(bytes, alignment_of(bytes));
    if (!memory_take(context->device, round_up(after, PAGE) - round_up(context->small_bytes, PAGE)))
        return false;
    context->small_bytes = after;
    return true;
}

void context_give(struct context *context, uint64_t bytes) {
    if (bytes > MIB) {
        device_give(context->device, round_up(bytes, PAGE));
        return;
    }
    uint64_t before = context->small_bytes;
    context->small_bytes -= round_up(bytes, alignment_of(bytes));
    device_give(context->device, round_up(before, PAGE) - round_up(context->small_bytes, PAGE));
}

void allocation_add(CUdeviceptr address, uint64_t size, struct allocation allocation) {
    struct allocation *kept = must(malloc(sizeof *kept));
    *kept = allocation;
    ranges_add(&allocations, (struct range){address, size, kept});
}

const struct allocation *allocation_at(CUdeviceptr address) {
    const struct range *range = ranges_starting(&allocations, address);
    return range ? range->value : NULL;
}

void *contents_at(CUdeviceptr address, uint64_t bytes) {
    const struct range *range = allocation_around(address);
    if (!range || bytes > range->start + range->size - address)
        return NULL;
    struct allocation *allocation = range->value;
    allocation->contents = allocation->contents ?: must(calloc(1, range->size));
    return allocation->contents + (address - range->start);
}

CUresult allocation_free(CUdeviceptr address, const struct stream *stream) {
    struct range *range = ranges_starting(&allocations, address);
    REQUIRE(range, INVALID_VALUE);
    struct allocation *allocation = range->value;
    free(allocation->on_device);
    if (allocation->arena)
        graph_memory_give(allocation->arena, allocation->device, allocation->bytes, stream);
    else
        address_give(address, range->size);
    if (allocation->pool)
        pool_give(allocation->pool, allocation->bytes, stream);
    if (allocation->context)
        context_give(allocation->context, allocation->bytes);
    ranges_remove(&allocations, range);
    free(allocation->contents);
    free(allocation);
    return CUDA_SUCCESS;
}

bool any_allocation_is_managed(void) {
    FOR_RANGES(range, &allocations)
        if (((struct allocation *)range->value)->is_managed)
            return true;
    return false;
}

void allocations_flip(uint32_t bits) {
    FOR_RANGES(range, &allocations) {
        uint32_t *words = (uint32_t *)((struct allocation *)range->value)->contents;
        if (words)
            *words ^= bits;
    }
}

void allocations_drop(const struct context *context) {
    for (size_t i = allocations.count; i--;)
        if (((struct allocation *)allocations.items[i].value)->context == context)
            allocation_free(allocations.items[i].start, NULL);
}

const struct range *allocation_around(CUdeviceptr address) { return ranges_overlapping(&allocations, address, 1); }

/* Managed memory counts as if a kernel had touched it all. If it does not fit, it stays on the host. */
static CUresult allocate(CUdeviceptr *out, uint64_t bytes, bool managed) {
    ENTER_CONTEXT();
    REQUIRE(out && bytes, INVALID_VALUE);
    TRY(capture_check_unsafe());
    REQUIRE(bytes <= LARGEST, OUT_OF_MEMORY);
    uint64_t size = round_up(bytes, alignment_of(bytes)), address = address_take(size, alignment_of(bytes));
    REQUIRE(address, OUT_OF_MEMORY);
    bool resident = context_take(context, bytes);
    if (!resident && !managed) {
        address_give(address, size);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    struct allocation allocation = {.bytes = resident ? bytes : 0, .is_managed = managed, .context = context};
    allocation_add(address, size, allocation);
    *out = address;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) { return allocate(address, bytes, false); }

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    bool valid = flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST;
    return allocate(address, valid ? bytes : 0, true);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    bool valid = pitch && (element == 4 || element == 8 || element == 16);
    uint64_t row = round_up(MIN(width, LARGEST + 1), 512), bytes;
    if (__builtin_mul_overflow(row, height, &bytes))
        bytes = UINT64_MAX;
    TRY(allocate(address, valid ? bytes : 0, false));
    *pitch = row;
    return CUDA_SUCCESS;
}

/* Ordinary memory may still be in use, so freeing it waits for its context's work. */
CUresult cuMemFree_v2(CUdeviceptr address) {
    ENTER();
    const struct allocation *allocation = allocation_at(address);
    if (!allocation) {
        struct context *context;
        TRY(context_find(NULL, &context));
    }
    TRY(capture_check_unsafe());
    if (allocation && allocation->context)
        wait_for(allocation->context->last);
    return address ? allocation_free(address, NULL) : CUDA_SUCCESS;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total) {
    ENTER_CONTEXT();
    if (available)
        *available = context->device->total - device_used(context->device);
    if (total)
        *total = context->device->total;
    return CUDA_SUCCESS;
}
