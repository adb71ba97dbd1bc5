/* GPUs: what they are, how they fare, and their compute mode. */
#include <stdio.h>
#include <string.h>

#include "call.h"

GETTER(nvmlDeviceGetMinorNumber, GPU, unsigned, call.gpu->minor)
GETTER(nvmlDeviceGetBrand, GPU, nvmlBrandType_t, call.gpu->brand)
GETTER(nvmlDeviceGetArchitecture, GPU, nvmlDeviceArchitecture_t, call.gpu->architecture)
GETTER(nvmlDeviceGetVirtualizationMode, GPU, nvmlGpuVirtualizationMode_t, call.gpu->virtualization)
GETTER(nvmlDeviceGetComputeMode, GPU | MIG_DEVICE, nvmlComputeMode_t, call.gpu->compute_mode)
GETTER(nvmlDeviceIsMigDeviceHandle, GPU | MIG_DEVICE, unsigned, call.compute != NULL)
GETTER(nvmlDeviceGetGpuInstanceId, MIG_DEVICE, unsigned, call.instance - call.gpu->instances)
GETTER(nvmlDeviceGetComputeInstanceId, MIG_DEVICE, unsigned, call.compute - call.instance->computes)
GETTER(nvmlDeviceGetDeviceHandleFromMigDeviceHandle, MIG_DEVICE, nvmlDevice_t,
       handle_of(&call, GPU, call.gpu, NULL, NULL))

/* MIG devices are numbered in the order of their GPU instance and compute instance ids. */
static unsigned mig_device_index(const struct call *call) {
    unsigned index = 0;
    for (const struct sim_instance *instance = call->gpu->instances; instance <= call->instance; instance++)
        for (unsigned c = 0; c < SIM_MAX_COMPUTES && &instance->computes[c] != call->compute; c++)
            index += compute_is_visible(call->gpu, instance, c);
    return index;
}

static unsigned visible_before(const struct sim_machine *machine, const struct sim_gpu *end) {
    unsigned count = 0;
    for (const struct sim_gpu *gpu = machine->gpus; gpu < end; gpu++)
        count += gpu_is_visible(gpu);
    return count;
}

GETTER(nvmlDeviceGetIndex, GPU | MIG_DEVICE, unsigned,
       call.compute ? mig_device_index(&call) : visible_before(call.machine, call.gpu))

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NULL, NO_HANDLE);
    REQUIRE(count, INVALID_ARGUMENT);
    *count = visible_before(call.machine, call.machine->gpus + call.machine->gpu_count);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *device) {
    ENTER(NULL, NO_HANDLE);
    REQUIRE(device, INVALID_ARGUMENT);
    for (const struct sim_gpu *gpu = call.machine->gpus; gpu < call.machine->gpus + call.machine->gpu_count; gpu++)
        if (gpu_is_visible(gpu) && index-- == 0) {
            REQUIRE(!gpu->lost, GPU_IS_LOST);
            call_attach(gpu);
            *device = handle_of(&call, GPU, gpu, NULL, NULL);
            return NVML_SUCCESS;
        }
    return NVML_ERROR_INVALID_ARGUMENT;
}

static nvmlDevice_t find_by_uuid(const struct call *call, const struct sim_gpu *gpu, const char *uuid) {
    if (!gpu_is_visible(gpu))
        return NULL;
    if (strcmp(gpu->uuid, uuid) == 0)
        return handle_of(call, GPU, gpu, NULL, NULL);
    for (const struct sim_instance *instance = gpu->instances; instance < gpu->instances + SIM_MAX_INSTANCES; instance++)
        for (unsigned c = 0; c < SIM_MAX_COMPUTES; c++)
            if (compute_is_visible(gpu, instance, c) && strcmp(instance->computes[c].uuid, uuid) == 0)
                return handle_of(call, MIG_DEVICE, gpu, instance, &instance->computes[c]);
    return NULL;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char *uuid, nvmlDevice_t *device) {
    ENTER(NULL, NO_HANDLE);
    REQUIRE(uuid && device, INVALID_ARGUMENT);
    nvmlReturn_t status = NVML_ERROR_NOT_FOUND;
    for (const struct sim_gpu *gpu = call.machine->gpus; gpu < call.machine->gpus + call.machine->gpu_count; gpu++) {
        if (gpu->lost && gpu_is_visible(gpu))
            status = NVML_ERROR_GPU_IS_LOST; /* it cannot be asked, and may be the one */
        else if ((*device = find_by_uuid(&call, gpu, uuid))) {
            call_attach(gpu);
            return NVML_SUCCESS;
        }
    }
    return status;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ENTER(device, GPU | MIG_DEVICE);
    return copy_text(uuid, length, call.compute ? call.compute->uuid : call.gpu->uuid);
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    ENTER(device, GPU | MIG_DEVICE);
    if (!call.compute)
        return copy_text(name, length, call.gpu->name);
    char full[128], part[16] = "";
    if (compute_slices(call.compute) < call.profile->slices)
        snprintf(part, sizeof part, "%uc.", compute_slices(call.compute));
    snprintf(full, sizeof full, "%s MIG %s%s", call.gpu->name, part, call.profile->name);
    return copy_text(name, length, full);
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    ENTER(device, GPU);
    REQUIRE(pci, INVALID_ARGUMENT);
    *pci = (nvmlPciInfo_t){.bus = call.gpu->pci_bus, .pciDeviceId = call.gpu->pci_device_id << 16 | 0x10de};
    snprintf(pci->busIdLegacy, sizeof pci->busIdLegacy, "0000:%02X:00.0", (uint8_t)pci->bus);
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", (uint8_t)pci->bus);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfoExt(nvmlDevice_t device, nvmlPciInfoExt_t *pci) {
    REQUIRE(pci, INVALID_ARGUMENT);
    REQUIRE(pci->version == nvmlPciInfoExt_v1, ARGUMENT_VERSION_MISMATCH);
    nvmlPciInfo_t plain = {0};
    nvmlReturn_t status = nvmlDeviceGetPciInfo_v3(device, &plain);
    *pci = (nvmlPciInfoExt_t){.version = pci->version, .bus = plain.bus, .pciDeviceId = plain.pciDeviceId};
    memcpy(pci->busId, plain.busId, sizeof pci->busId);
    return status;
}

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER(device, GPU);
    REQUIRE(major && minor, INVALID_ARGUMENT);
    *major = call.gpu->cuda_major;
    *minor = call.gpu->cuda_minor;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetNumGpuCores(nvmlDevice_t device, unsigned *cores) {
    ENTER(device, GPU);
    REQUIRE(cores, INVALID_ARGUMENT);
    REQUIRE(call.gpu->cuda_cores, NOT_SUPPORTED);
    *cores = call.gpu->cuda_cores;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetEncoderCapacity(nvmlDevice_t device, nvmlEncoderType_t type, unsigned *percent) {
    ENTER(device, GPU);
    REQUIRE(percent && type <= NVML_ENCODER_QUERY_AV1, INVALID_ARGUMENT);
    REQUIRE(call.gpu->has_encoder && !call.gpu->mig_mode, NOT_SUPPORTED);
    *percent = 100;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAddressingMode(nvmlDevice_t device, nvmlDeviceAddressingMode_t *mode) {
    ENTER(device, GPU);
    REQUIRE(mode, INVALID_ARGUMENT);
    REQUIRE(mode->version == nvmlDeviceAddressingMode_v1, ARGUMENT_VERSION_MISMATCH);
    REQUIRE(call.gpu->addressing_mode >= 0, NOT_SUPPORTED);
    mode->value = call.gpu->addressing_mode;
    return NVML_SUCCESS;
}

static nvmlMemory_v2_t memory_of(const struct call *call) {
    struct sim_gpu *gpu = call->gpu;
    uint64_t total = (uint64_t)(call->instance ? call->profile->memory_mib : gpu->memory_mib) << 20;
    uint64_t reserved = call->instance ? 0 : (uint64_t)gpu->reserved_mib << 20;
    int instance = call->instance ? call->instance - gpu->instances : -1;
    struct sim_account accounts[SIM_MAX_ACCOUNTS];
    uint64_t used = 0;
    for (unsigned i = read_accounts(gpu - call->machine->gpus, instance, accounts); i--;)
        used += accounts[i].bytes;
    for (const struct sim_client *client = gpu->clients; client < gpu->clients + SIM_MAX_CLIENTS; client++)
        if (client->kind && (instance < 0 || client->instance == instance))
            used += (uint64_t)client->memory_mib << 20;
    /* The largest partition can have more than the GPU has outside MIG mode. */
    uint64_t left = reserved + used < total ? total - reserved - used : 0;
    return (nvmlMemory_v2_t){nvmlMemory_v2, .total = total, .reserved = reserved, .free = left, .used = used};
}

/* This version counts the reserve as used. */
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(memory, INVALID_ARGUMENT);
    REQUIRE(call.gpu->memory_mib, NOT_SUPPORTED);
    nvmlMemory_v2_t found = memory_of(&call);
    *memory = (nvmlMemory_t){.total = found.total, .free = found.free, .used = found.total - found.free};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(memory, INVALID_ARGUMENT);
    REQUIRE(memory->version == nvmlMemory_v2, ARGUMENT_VERSION_MISMATCH);
    REQUIRE(call.gpu->memory_mib, NOT_SUPPORTED);
    *memory = memory_of(&call);
    return NVML_SUCCESS;
}

/* nvidia-smi leaves a MIG device out of its table without this. */
nvmlReturn_t nvmlDeviceGetBAR1MemoryInfo(nvmlDevice_t device, nvmlBAR1Memory_t *memory) {
    REQUIRE(memory, INVALID_ARGUMENT);
    nvmlMemory_t plain = {0};
    nvmlReturn_t status = nvmlDeviceGetMemoryInfo(device, &plain);
    *memory = (nvmlBAR1Memory_t){.bar1Total = plain.total, .bar1Free = plain.total};
    return status;
}

nvmlReturn_t nvmlDeviceSetComputeMode(nvmlDevice_t device, nvmlComputeMode_t mode) {
    ENTER(device, GPU);
    REQUIRE(mode < NVML_COMPUTEMODE_COUNT, INVALID_ARGUMENT);
    REQUIRE(mode != NVML_COMPUTEMODE_EXCLUSIVE_THREAD && !call.gpu->mig_mode, NOT_SUPPORTED);
    REQUIRE(call.privileged, NO_PERMISSION);
    call.gpu->compute_mode = mode;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *values) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(values && count >= 0, INVALID_ARGUMENT);
    uint64_t now = clock_ns(CLOCK_REALTIME) / 1000;
    for (nvmlFieldValue_t *field = values; field < values + count; field++) {
        bool known = field->fieldId == NVML_FI_DEV_GET_GPU_RECOVERY_ACTION && call.gpu->has_recovery_action;
        field->nvmlReturn = known && !call.compute ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        field->timestamp = now;
        field->latencyUsec = 0;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
        if (field->nvmlReturn == NVML_SUCCESS)
            field->value.uiVal = call.gpu->recovery_action;
    }
    return NVML_SUCCESS;
}
