/* Physical memory and addresses, managed apart. Neither belongs to a context. */
#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

struct physical {
    struct object object;
    struct device *device; /* NULL on the host */
    uint64_t bytes;
    unsigned references, mappings;
};

static struct ranges reservations, mappings;

static bool whole_pages(uint64_t size) { return size && size % PAGE == 0; }

static struct physical *find(CUmemGenericAllocationHandle handle) {
    struct physical *physical = object_find(PHYSICAL, (void *)handle);
    return physical && physical->references ? physical : NULL;
}

static void delete_if_unused(struct physical *physical) {
    if (physical->references || physical->mappings)
        return;
    device_give(physical->device, physical->bytes);
    object_delete(physical);
}

/* Whether whole mappings, with no gap between them, make up just this range. */
static bool is_mapped(CUdeviceptr start, size_t size) {
    uint64_t covered = 0;
    for (const struct range *next; covered < size && (next = ranges_starting(&mappings, start + covered));)
        covered += next->size;
    return size && covered == size;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                       CUmemAllocationGranularity_flags option) {
    ENTER();
    REQUIRE(granularity && properties && option <= CU_MEM_ALLOC_GRANULARITY_RECOMMENDED, INVALID_VALUE);
    *granularity = PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes, const CUmemAllocationProp *properties,
                     unsigned long long flags) {
    ENTER();
    REQUIRE(handle && properties && !flags && whole_pages(bytes), INVALID_VALUE);
    REQUIRE(properties->type == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    struct device *device;
    TRY(device_of(&properties->location, &device));
    REQUIRE(bytes <= LARGEST && memory_take(device, bytes), OUT_OF_MEMORY);
    struct physical *physical = object_new(PHYSICAL, sizeof *physical, NULL);
    *physical = (struct physical){physical->object, device, bytes, .references = 1};
    *handle = (uintptr_t)physical->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    ENTER();
    struct physical *physical = find(handle);
    REQUIRE(physical, INVALID_VALUE);
    physical->references--;
    delete_if_unused(physical);
    return CUDA_SUCCESS;
}

/* What an exported descriptor holds. It keeps no memory alive, and only its own process can import it. */
struct export {
    uint64_t pid;
    CUmemGenericAllocationHandle handle;
};

CUresult cuMemExportToShareableHandle(void *out, CUmemGenericAllocationHandle handle, CUmemAllocationHandleType type,
                                      unsigned long long flags) {
    ENTER();
    REQUIRE(out && find(handle) && !flags, INVALID_VALUE);
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
    struct export export = {getpid(), handle};
    int fd = memfd_create("export", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && write(fd, &export, sizeof export) == sizeof export, OPERATING_SYSTEM);
    *(int *)out = fd;
    has_exported = true;
    return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *fd,
                                        CUmemAllocationHandleType type) {
    ENTER();
    REQUIRE(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, NOT_SUPPORTED);
    struct export export;
    REQUIRE(handle && pread((intptr_t)fd, &export, sizeof export, 0) == sizeof export, INVALID_VALUE);
    struct physical *physical = export.pid == (uint64_t)getpid() ? find(export.handle) : NULL;
    REQUIRE(physical, NOT_SUPPORTED);
    physical->references++;
    *handle = export.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address) {
    ENTER();
    const struct range *mapping = ranges_overlapping(&mappings, (uintptr_t)address, 1);
    REQUIRE(handle && mapping, INVALID_VALUE);
    struct physical *physical = mapping->value;
    physical->references++;
    *handle = (uintptr_t)physical->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out, size_t size, size_t alignment, CUdeviceptr hint,
                             unsigned long long flags) {
    (void)hint;
    ENTER();
    REQUIRE(out && !flags && whole_pages(size) && !(alignment & (alignment - 1)), INVALID_VALUE);
    uint64_t address = MAX(size, alignment) <= LARGEST ? address_take(size, MAX(alignment, PAGE)) : 0;
    REQUIRE(address, OUT_OF_MEMORY);
    ranges_add(&reservations, (struct range){address, size, NULL});
    *out = address;
    return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
    ENTER();
    struct range *reservation = ranges_starting(&reservations, address);
    REQUIRE(reservation && reservation->size == size && !ranges_overlapping(&mappings, address, size), INVALID_VALUE);
    ranges_remove(&reservations, reservation);
    address_give(address, size);
    return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
    ENTER();
    struct physical *physical = find(handle);
    REQUIRE(physical && !flags && whole_pages(address) && whole_pages(size) && offset % PAGE == 0, INVALID_VALUE);
    REQUIRE(size <= physical->bytes && offset <= physical->bytes - size, INVALID_VALUE);
    const struct range *reservation = ranges_overlapping(&reservations, address, 1);
    REQUIRE(reservation && address + size <= reservation->start + reservation->size, INVALID_VALUE);
    REQUIRE(!ranges_overlapping(&mappings, address, size), INVALID_VALUE);
    ranges_add(&mappings, (struct range){address, size, physical});
    physical->mappings++;
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access, size_t count) {
    ENTER();
    REQUIRE(access && count && is_mapped(address, size), INVALID_VALUE);
    return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
    ENTER();
    REQUIRE(is_mapped(address, size), INVALID_VALUE);
    for (struct range *mapping; (mapping = ranges_overlapping(&mappings, address, size));) {
        struct physical *physical = mapping->value;
        ranges_remove(&mappings, mapping);
        physical->mappings--;
        delete_if_unused(physical);
    }
    return CUDA_SUCCESS;
}
