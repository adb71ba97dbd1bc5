/* Resetting a GPU, and the persistence mode that prevents it. */
#include "reset.h"

#include <string.h>

GETTER(nvmlDeviceGetPersistenceMode, GPU, nvmlEnableState_t, call.gpu->persistence_mode)

nvmlReturn_t nvmlDeviceSetPersistenceMode(nvmlDevice_t device, nvmlEnableState_t mode) {
    ENTER(device, GPU);
    REQUIRE(mode <= NVML_FEATURE_ENABLED, INVALID_ARGUMENT);
    REQUIRE(call.privileged, NO_PERMISSION);
    call.gpu->persistence_mode = mode;
    return NVML_SUCCESS;
}

static bool has_clients(const struct call *call) {
    for (unsigned i = 0; i < SIM_MAX_CLIENTS; i++)
        if (call->gpu->clients[i].kind != SIM_NO_CLIENT)
            return true;
    struct sim_account accounts[SIM_MAX_ACCOUNTS];
    return read_accounts(call->gpu - call->machine->gpus, -1, accounts) > 0;
}

/* The GPU forgets what it would in a reboot. A fault that needs one stays, as does a wrong result of its kernels. */
nvmlReturn_t simulatorResetGpu(nvmlDevice_t device) {
    ENTER(device, GPU);
    struct sim_gpu *gpu = call.gpu;
    REQUIRE(call.privileged, NO_PERMISSION);
    REQUIRE(gpu->virtualization != NVML_GPU_VIRTUALIZATION_MODE_VGPU, NOT_SUPPORTED);
    REQUIRE(!gpu->persistence_mode && !has_clients(&call) && !call_is_attached_elsewhere(gpu), IN_USE);
    memset(gpu->instances, 0, sizeof gpu->instances);
    gpu->compute_mode = gpu->time_slice = 0;
    gpu->mig_mode = gpu->mig_pending = gpu->mig_needs_reset && gpu->mig_pending;
    if (gpu->recovery_action != NVML_GPU_RECOVERY_ACTION_NODE_REBOOT &&
        gpu->recovery_action < NVML_GPU_RECOVERY_ACTION_BUS_RESET)
        gpu->recovery_action = NVML_GPU_RECOVERY_ACTION_NONE;
    gpu->resets++;
    return NVML_SUCCESS;
}
