/* Who uses a GPU. */
#include "call.h"

static nvmlReturn_t list(const struct call *call, unsigned kind, unsigned *count, nvmlProcessInfo_t *infos) {
    REQUIRE(count && (infos || !*count), INVALID_ARGUMENT);
    const struct sim_gpu *gpu = call->gpu;
    unsigned room = *count;
    *count = 0;
    for (const struct sim_client *client = gpu->clients; client < gpu->clients + SIM_MAX_CLIENTS; client++) {
        if (client->kind != kind || (call->instance && client->instance != call->instance - gpu->instances))
            continue;
        if (*count < room)
            infos[*count] = (nvmlProcessInfo_t){.pid = client->pid,
                                                .gpuInstanceId = client->instance,
                                                .computeInstanceId = client->instance < 0 ? UINT32_MAX : 0};
        ++*count;
    }
    return *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    ENTER(device, GPU | MIG_DEVICE);
    return list(&call, SIM_WORKLOAD, count, infos);
}

nvmlReturn_t nvmlDeviceGetMPSComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count,
                                                        nvmlProcessInfo_t *infos) {
    ENTER(device, GPU | MIG_DEVICE);
    return list(&call, SIM_MPS, count, infos);
}

/* Nothing draws on a simulated GPU. */
nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(count && (infos || !*count), INVALID_ARGUMENT);
    *count = 0;
    return NVML_SUCCESS;
}
