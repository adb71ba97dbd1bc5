/* NVLink between GPUs, and the fabric of NVSwitches. */
#include "call.h"

nvmlReturn_t nvmlDeviceGetP2PStatus(nvmlDevice_t one, nvmlDevice_t other, nvmlGpuP2PCapsIndex_t what,
                                    nvmlGpuP2PStatus_t *status) {
    uint32_t groups[2];
    const nvmlDevice_t devices[2] = {one, other};
    for (int i = 0; i < 2; i++) {
        ENTER(devices[i], GPU);
        groups[i] = call.gpu->mig_mode || awaits_fabric(call.machine, call.gpu) ? 0 : call.gpu->nvlink_group;
    }
    REQUIRE(status, INVALID_ARGUMENT);
    REQUIRE(what == NVML_P2P_CAPS_INDEX_NVLINK, NOT_SUPPORTED);
    *status = groups[0] && groups[0] == groups[1] ? NVML_P2P_STATUS_OK : NVML_P2P_STATUS_NOT_SUPPORTED;
    return NVML_SUCCESS;
}

/* Only Hopper and later register with the fabric, and so can tell. */
nvmlReturn_t nvmlDeviceGetGpuFabricInfo(nvmlDevice_t device, nvmlGpuFabricInfo_t *info) {
    ENTER(device, GPU);
    REQUIRE(info, INVALID_ARGUMENT);
    REQUIRE(call.gpu->cuda_major >= 9, NOT_SUPPORTED);
    *info = (nvmlGpuFabricInfo_t){0};
    if (call.gpu->on_fabric) {
        bool is_pending = call.machine->fabric == SIM_FABRIC_PENDING;
        info->state = is_pending ? NVML_GPU_FABRIC_STATE_IN_PROGRESS : NVML_GPU_FABRIC_STATE_COMPLETED;
        info->status = call.machine->fabric == SIM_FABRIC_FAILED ? NVML_ERROR_UNKNOWN : NVML_SUCCESS;
    }
    return NVML_SUCCESS;
}
