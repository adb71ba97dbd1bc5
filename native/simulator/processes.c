/* Who uses a GPU. */
#include "call.h"

static nvmlProcessInfo_t info_of(unsigned pid, uint64_t bytes, int instance) {
    return (nvmlProcessInfo_t){
        .pid = pid, .usedGpuMemory = bytes, .gpuInstanceId = instance, .computeInstanceId = instance < 0 ? UINT32_MAX : 0};
}

static nvmlReturn_t list(const struct call *call, unsigned kind, unsigned *count, nvmlProcessInfo_t *infos) {
    REQUIRE(count && (infos || !*count), INVALID_ARGUMENT);
    const struct sim_gpu *gpu = call->gpu;
    unsigned room = *count;
    *count = 0;
    int instance = call->instance ? call->instance - gpu->instances : -1;
    for (const struct sim_client *client = gpu->clients; client < gpu->clients + SIM_MAX_CLIENTS; client++)
        if (client->kind == kind && (instance < 0 || client->instance == instance) && (*count)++ < room)
            *infos++ = info_of(client->pid, (uint64_t)client->memory_mib << 20, client->instance);
    struct sim_account accounts[SIM_MAX_ACCOUNTS];
    unsigned account_count = kind == SIM_WORKLOAD ? read_accounts(gpu - call->machine->gpus, instance, accounts) : 0;
    for (const struct sim_account *account = accounts; account < accounts + account_count; account++)
        if (account->pid && (*count)++ < room)
            *infos++ = info_of(account->pid, account->bytes, account->instance);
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
    uint64_t now = clock_ns(CLOCK_REALTIME) / 1000;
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
