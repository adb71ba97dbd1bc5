/* Compute instances, and the MIG device that each of them is. */
#include <stdio.h>
#include <string.h>

#include "call.h"

static bool offers(const struct call *call, unsigned kind) {
    return kind < COUNT_OF(slices_of_kind) && slices_of_kind[kind] <= call->profile->slices;
}

static unsigned multiprocessors(const struct sim_profile *profile, unsigned slices) {
    return profile->engines.multiprocessors * slices / profile->slices;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfoV(nvmlGpuInstance_t instance, unsigned kind, unsigned engines,
                                                           nvmlComputeInstanceProfileInfo_v2_t *info) {
    ENTER(instance, GPU_INSTANCE);
    REQUIRE(info && kind < NVML_COMPUTE_INSTANCE_PROFILE_COUNT, INVALID_ARGUMENT);
    REQUIRE(engines == NVML_COMPUTE_INSTANCE_ENGINE_PROFILE_SHARED, INVALID_ARGUMENT);
    REQUIRE(info->version == nvmlComputeInstanceProfileInfo_v2, ARGUMENT_VERSION_MISMATCH);
    REQUIRE(offers(&call, kind), NOT_SUPPORTED);
    unsigned slices = slices_of_kind[kind];
    *info = (nvmlComputeInstanceProfileInfo_v2_t){
        .version = info->version,
        .id = kind,
        .sliceCount = slices,
        .instanceCount = call.profile->slices / slices,
        .multiprocessorCount = multiprocessors(call.profile, slices),
        .sharedCopyEngineCount = call.profile->engines.copy,
        .sharedDecoderCount = call.profile->engines.decoders,
        .sharedEncoderCount = call.profile->engines.encoders,
        .sharedJpegCount = call.profile->engines.jpeg,
        .sharedOfaCount = call.profile->engines.ofa,
    };
    if (slices == call.profile->slices)
        snprintf(info->name, sizeof info->name, "MIG %s", call.profile->name);
    else
        snprintf(info->name, sizeof info->name, "MIG %uc.%s", slices, call.profile->name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceProfileInfo(nvmlGpuInstance_t instance, unsigned kind, unsigned engines,
                                                          nvmlComputeInstanceProfileInfo_t *info) {
    REQUIRE(info, INVALID_ARGUMENT);
    nvmlComputeInstanceProfileInfo_v2_t v2 = {.version = nvmlComputeInstanceProfileInfo_v2};
    nvmlReturn_t status = nvmlGpuInstanceGetComputeInstanceProfileInfoV(instance, kind, engines, &v2);
    memcpy(info, &v2.id, sizeof *info); /* the same fields, between a version and a name */
    return status;
}

static bool is_free(const struct sim_instance *instance, unsigned start, unsigned slices) {
    for (const struct sim_compute *other = instance->computes; other < instance->computes + SIM_MAX_COMPUTES; other++)
        if (other->serial && start < other->start + compute_slices(other) && other->start < start + slices)
            return false;
    return true;
}

/* A hash of the chip and the slot, so a UUID may recur but is no function of the placement alone. */
static void name_compute(const struct call *call, struct sim_compute *compute) {
    uint64_t hash = 0xcbf29ce484222325, words[2];
    for (const char *c = call->gpu->uuid; *c; c++)
        hash = (hash ^ (uint8_t)*c) * 0x100000001b3;
    hash += (call->instance - call->gpu->instances) << 16 | call->instance->start << 8 | compute->start;
    for (unsigned i = 0; i < 2; i++)
        words[i] = hash = (hash ^ hash >> 29) * 0x9e3779b97f4a7c15;
    snprintf(compute->uuid, sizeof compute->uuid, "MIG-%08x-%04x-%04x-%04x-%04x%08x", (uint32_t)(words[0] >> 32),
             (uint16_t)(words[0] >> 16), (uint16_t)words[0], (uint16_t)(words[1] >> 48), (uint16_t)(words[1] >> 32),
             (uint32_t)words[1]);
}

nvmlReturn_t nvmlGpuInstanceCreateComputeInstance(nvmlGpuInstance_t instance, unsigned id,
                                                  nvmlComputeInstance_t *created) {
    ENTER(instance, GPU_INSTANCE);
    REQUIRE(created, INVALID_ARGUMENT);
    REQUIRE(offers(&call, id), NOT_SUPPORTED);
    REQUIRE(call.privileged, NO_PERMISSION);
    unsigned slices = slices_of_kind[id];
    for (unsigned start = 0; start + slices <= call.profile->slices; start++) {
        if (!is_free(call.instance, start, slices))
            continue;
        struct sim_compute *compute = call.instance->computes;
        while (compute->serial)
            compute++;
        *compute = (struct sim_compute){.kind = id, .start = start};
        name_compute(&call, compute);
        compute->serial = ++call.machine->last_serial;
        *created = handle_of(&call, COMPUTE_INSTANCE, call.gpu, call.instance, compute);
        return NVML_SUCCESS;
    }
    return NVML_ERROR_INSUFFICIENT_RESOURCES;
}

nvmlReturn_t nvmlComputeInstanceDestroy(nvmlComputeInstance_t compute) {
    ENTER(compute, COMPUTE_INSTANCE);
    REQUIRE(call.privileged, NO_PERMISSION);
    REQUIRE(!instance_in_use(call.gpu, call.instance), IN_USE);
    call.compute->serial = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstances(nvmlGpuInstance_t instance, unsigned id, nvmlComputeInstance_t *found,
                                                unsigned *count) {
    ENTER(instance, GPU_INSTANCE);
    REQUIRE(found && count, INVALID_ARGUMENT);
    REQUIRE(offers(&call, id), NOT_SUPPORTED);
    *count = 0;
    for (const struct sim_compute *c = call.instance->computes; c < call.instance->computes + SIM_MAX_COMPUTES; c++)
        if (c->serial && c->kind == id)
            found[(*count)++] = handle_of(&call, COMPUTE_INSTANCE, call.gpu, call.instance, c);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetComputeInstanceById(nvmlGpuInstance_t instance, unsigned id,
                                                   nvmlComputeInstance_t *found) {
    ENTER(instance, GPU_INSTANCE);
    REQUIRE(found, INVALID_ARGUMENT);
    REQUIRE(id < SIM_MAX_COMPUTES && call.instance->computes[id].serial, NOT_FOUND);
    *found = handle_of(&call, COMPUTE_INSTANCE, call.gpu, call.instance, &call.instance->computes[id]);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlComputeInstanceGetInfo_v2(nvmlComputeInstance_t compute, nvmlComputeInstanceInfo_t *info) {
    ENTER(compute, COMPUTE_INSTANCE);
    REQUIRE(info, INVALID_ARGUMENT);
    *info = (nvmlComputeInstanceInfo_t){
        .device = handle_of(&call, GPU, call.gpu, NULL, NULL), /* the parent, not the MIG device */
        .gpuInstance = handle_of(&call, GPU_INSTANCE, call.gpu, call.instance, NULL),
        .id = call.compute - call.instance->computes,
        .profileId = call.compute->kind,
        .placement = {call.compute->start, compute_slices(call.compute)},
    };
    return NVML_SUCCESS;
}

GETTER(nvmlDeviceGetMaxMigDeviceCount, GPU, unsigned, call.gpu->mig_mode ? largest_profile(call.gpu)->slices : 0)

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned index, nvmlDevice_t *found) {
    ENTER(device, GPU);
    REQUIRE(call.gpu->profile_count, NOT_SUPPORTED);
    REQUIRE(call.gpu->mig_mode, NOT_FOUND);
    REQUIRE(found && index < largest_profile(call.gpu)->slices, INVALID_ARGUMENT);
    for (unsigned i = 0; i < SIM_MAX_INSTANCES; i++) {
        const struct sim_instance *instance = &call.gpu->instances[i];
        for (unsigned c = 0; c < SIM_MAX_COMPUTES; c++)
            if (compute_is_visible(call.gpu, instance, c) && index-- == 0) {
                *found = handle_of(&call, MIG_DEVICE, call.gpu, instance, &instance->computes[c]);
                return NVML_SUCCESS;
            }
    }
    return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    ENTER(device, GPU | MIG_DEVICE);
    REQUIRE(attributes, INVALID_ARGUMENT);
    REQUIRE(call.compute, NOT_SUPPORTED);
    *attributes = (nvmlDeviceAttributes_t){
        .multiprocessorCount = multiprocessors(call.profile, compute_slices(call.compute)),
        .sharedCopyEngineCount = call.profile->engines.copy,
        .sharedDecoderCount = call.profile->engines.decoders,
        .sharedEncoderCount = call.profile->engines.encoders,
        .sharedJpegCount = call.profile->engines.jpeg,
        .sharedOfaCount = call.profile->engines.ofa,
        .gpuInstanceSliceCount = call.profile->slices,
        .computeInstanceSliceCount = compute_slices(call.compute),
        .memorySizeMB = call.profile->memory_mib,
    };
    return NVML_SUCCESS;
}
