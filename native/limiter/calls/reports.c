/* The share is given as the size of the GPU, so that frameworks fit themselves into it. */
#include "amounts.h"
#include "memory/budget.h"
#include "memory/pools.h"
#include "state/room.h"

static bool is_limited(const struct gpu *gpu) { return gpu && memory_limit(gpu) != UINT64_MAX; }

/* From the device's figures to the share's. On an oversold GPU, less may be free than the share has left, unless
 * neighbours are suspended to make room.
 */
static nvmlMemory_t as_share(struct gpu *gpu, uint64_t total, uint64_t free) {
    lock_state();
    if (!state.is_suspended)
        pools_settle();
    free = room_margin(gpu) ? UINT64_MAX : free;
    total = least(total, memory_limit(gpu));
    uint64_t used = least(budget_used(gpu), total);
    unlock_state();
    return (nvmlMemory_t){.total = total, .free = least(free, total - used), .used = used};
}

CUresult cuDeviceTotalMem_v2(size_t *total, CUdevice device) {
    CUresult status = REAL(cuDeviceTotalMem_v2)(total, device);
    const struct gpu *gpu = status == CUDA_SUCCESS ? gpu_of_device(device) : NULL;
    if (gpu)
        *total = least(*total, memory_limit(gpu));
    return status;
}

CUresult cuMemGetInfo_v2(size_t *free, size_t *total) {
    CUresult status = REAL(cuMemGetInfo_v2)(free, total);
    struct gpu *gpu = status == CUDA_SUCCESS ? gpu_of_device(current_device()) : NULL;
    if (is_limited(gpu)) {
        nvmlMemory_t share = as_share(gpu, total ? *total : UINT64_MAX, free ? *free : UINT64_MAX);
        if (total)
            *total = share.total;
        if (free)
            *free = share.free;
    }
    return status;
}

static struct gpu *gpu_of_nvml(nvmlReturn_t status, nvmlDevice_t device) {
    char uuid[96];
    bool known = status == NVML_SUCCESS && REAL(nvmlDeviceGetUUID)(device, uuid, sizeof uuid) == NVML_SUCCESS;
    return known ? gpu_with_uuid(uuid) : NULL;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    nvmlReturn_t status = REAL(nvmlDeviceGetMemoryInfo)(device, memory);
    struct gpu *gpu = gpu_of_nvml(status, device);
    if (is_limited(gpu))
        *memory = as_share(gpu, memory->total, memory->free);
    return status;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlReturn_t status = REAL(nvmlDeviceGetMemoryInfo_v2)(device, memory);
    struct gpu *gpu = gpu_of_nvml(status, device);
    if (is_limited(gpu)) {
        nvmlMemory_t share = as_share(gpu, memory->total, memory->free);
        *memory = (nvmlMemory_v2_t){memory->version, .total = share.total, .free = share.free, .used = share.used};
    }
    return status;
}
