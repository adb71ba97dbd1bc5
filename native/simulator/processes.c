/* Who uses a GPU. */
#include <time.h>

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
                                                .usedGpuMemory = (unsigned long long)client->memory_mib << 20,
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

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(rates, INVALID_ARGUMENT);
    REQUIRE(!call.gpu->mig_mode, NOT_SUPPORTED);
    unsigned busy = 0;
    for (const struct sim_client *client = call.gpu->clients; client < call.gpu->clients + SIM_MAX_CLIENTS; client++)
        busy += client->kind ? client->busy_percent : 0;
    *rates = (nvmlUtilization_t){.gpu = busy < 100 ? busy : 100};
    return NVML_SUCCESS;
}

/* The work of MPS clients is their server's, and no server is simulated. */
nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long since) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(count, INVALID_ARGUMENT);
    REQUIRE(!call.gpu->mig_mode, NOT_SUPPORTED);
    struct timespec clock;
    clock_gettime(CLOCK_REALTIME, &clock);
    unsigned long long now = clock.tv_sec * 1000000ULL + clock.tv_nsec / 1000;
    unsigned room = samples ? *count : 0;
    *count = 0;
    for (const struct sim_client *client = call.gpu->clients; client < call.gpu->clients + SIM_MAX_CLIENTS; client++) {
        if (client->kind != SIM_WORKLOAD || !client->busy_percent || now <= since)
            continue;
        if (*count < room)
            samples[*count] =
                (nvmlProcessUtilizationSample_t){.pid = client->pid, .timeStamp = now, .smUtil = client->busy_percent};
        ++*count;
    }
    return !*count ? NVML_ERROR_NOT_FOUND : *count > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}
