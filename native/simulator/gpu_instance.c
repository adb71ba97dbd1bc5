/* MIG mode and GPU instances. */
#include <stdio.h>

#include "call.h"

#define EACH_INSTANCE(instance, gpu)                                                                             \
    for (struct sim_instance *instance = (gpu)->instances; instance < (gpu)->instances + SIM_MAX_INSTANCES; instance++) \
        if (instance->serial)

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    ENTER(device, GPU);
    REQUIRE(current && pending, INVALID_ARGUMENT);
    REQUIRE(call.gpu->profile_count, NOT_SUPPORTED);
    *current = call.gpu->mig_mode;
    *pending = call.gpu->mig_pending;
    return NVML_SUCCESS;
}

static nvmlReturn_t activate_pending_mode(struct sim_gpu *gpu) {
    if (gpu->mig_pending == gpu->mig_mode)
        return NVML_SUCCESS;
    for (unsigned i = 0; i < SIM_MAX_CLIENTS; i++)
        REQUIRE(gpu->clients[i].kind == SIM_NO_CLIENT, IN_USE);
    EACH_INSTANCE(instance, gpu) return NVML_ERROR_IN_USE;
    REQUIRE(!gpu->mig_needs_reset, RESET_REQUIRED);
    gpu->mig_mode = gpu->mig_pending;
    return NVML_SUCCESS;
}

/* As on hardware, the call succeeds although the mode stays pending: only `activation` tells. */
nvmlReturn_t nvmlDeviceSetMigMode(nvmlDevice_t device, unsigned mode, nvmlReturn_t *activation) {
    ENTER(device, GPU);
    REQUIRE(activation && mode <= NVML_DEVICE_MIG_ENABLE, INVALID_ARGUMENT);
    REQUIRE(call.privileged, NO_PERMISSION);
    call.gpu->mig_mode_calls++;
    REQUIRE(call.gpu->profile_count && call.gpu->virtualization != NVML_GPU_VIRTUALIZATION_MODE_VGPU, NOT_SUPPORTED);
    call.gpu->mig_pending = mode;
    *activation = activate_pending_mode(call.gpu);
    return NVML_SUCCESS;
}

/* Hopper and later describe their profiles with MIG off; Ampere does not. */
static bool shows_profiles(const struct sim_gpu *gpu) {
    return gpu->profile_count && (gpu->mig_mode || !gpu->mig_needs_reset);
}

static struct sim_profile *profile_by_id(struct sim_gpu *gpu, unsigned id) {
    for (unsigned i = 0; i < gpu->profile_count; i++)
        if (gpu->profiles[i].id == id)
            return &gpu->profiles[i];
    return NULL;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfoV(nvmlDevice_t device, unsigned kind,
                                                  nvmlGpuInstanceProfileInfo_v2_t *info) {
    ENTER(device, GPU);
    REQUIRE(info && kind < NVML_GPU_INSTANCE_PROFILE_COUNT, INVALID_ARGUMENT);
    REQUIRE(info->version == nvmlGpuInstanceProfileInfo_v2, ARGUMENT_VERSION_MISMATCH);
    REQUIRE(shows_profiles(call.gpu), NOT_SUPPORTED);
    for (const struct sim_profile *p = call.gpu->profiles; p < call.gpu->profiles + call.gpu->profile_count; p++) {
        if (p->kind != kind)
            continue;
        *info = (nvmlGpuInstanceProfileInfo_v2_t){
            .version = info->version,
            .id = p->id,
            .sliceCount = p->slices,
            .instanceCount = p->max_instances,
            .multiprocessorCount = p->engines.multiprocessors,
            .copyEngineCount = p->engines.copy,
            .decoderCount = p->engines.decoders,
            .encoderCount = p->engines.encoders,
            .jpegCount = p->engines.jpeg,
            .ofaCount = p->engines.ofa,
            .memorySizeMB = p->memory_mib,
        };
        snprintf(info->name, sizeof info->name, "MIG %s", p->name);
        return NVML_SUCCESS;
    }
    return NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceProfileInfo(nvmlDevice_t device, unsigned kind,
                                                 nvmlGpuInstanceProfileInfo_t *info) {
    REQUIRE(info, INVALID_ARGUMENT);
    nvmlGpuInstanceProfileInfo_v2_t v2 = {.version = nvmlGpuInstanceProfileInfo_v2};
    nvmlReturn_t status = nvmlDeviceGetGpuInstanceProfileInfoV(device, kind, &v2);
    *info = (nvmlGpuInstanceProfileInfo_t){
        v2.id,           v2.isP2pSupported, v2.sliceCount, v2.instanceCount, v2.multiprocessorCount, v2.copyEngineCount,
        v2.decoderCount, v2.encoderCount,   v2.jpegCount,  v2.ofaCount,      v2.memorySizeMB,
    };
    return status;
}

nvmlReturn_t nvmlDeviceGetGpuInstancePossiblePlacements_v2(nvmlDevice_t device, unsigned id,
                                                           nvmlGpuInstancePlacement_t *placements, unsigned *count) {
    ENTER(device, GPU);
    REQUIRE(shows_profiles(call.gpu), NOT_SUPPORTED);
    const struct sim_profile *profile = profile_by_id(call.gpu, id);
    REQUIRE(profile && count, INVALID_ARGUMENT);
    *count = profile->start_count;
    for (unsigned i = 0; placements && i < profile->start_count; i++)
        placements[i] = (nvmlGpuInstancePlacement_t){profile->starts[i], profile->size};
    return NVML_SUCCESS;
}

static bool fits(struct sim_gpu *gpu, const struct sim_profile *profile, unsigned start) {
    struct sim_engines used = profile->engines;
    unsigned siblings = 0;
    EACH_INSTANCE(instance, gpu) {
        const struct sim_profile *other = profile_of(gpu, instance);
        if (start < instance->start + other->size && instance->start < start + profile->size)
            return false;
        siblings += other == profile;
        used.decoders += other->engines.decoders;
        used.encoders += other->engines.encoders;
        used.jpeg += other->engines.jpeg;
        used.ofa += other->engines.ofa;
    }
    const struct sim_engines *all = &largest_profile(gpu)->engines;
    return siblings < profile->max_instances && used.decoders <= all->decoders && used.encoders <= all->encoders &&
           used.jpeg <= all->jpeg && used.ofa <= all->ofa;
}

/* Ids depend on the size and on what exists, not on the placement, and are reused. */
static struct sim_instance *occupy(struct sim_gpu *gpu, const struct sim_profile *profile, unsigned start,
                                   uint32_t serial) {
    unsigned id = profile->size == 1 ? 7 : profile->slices <= 2 ? 3 : profile->slices <= 4 ? 1 : 0;
    while (gpu->instances[id].serial)
        id = (id + 1) % SIM_MAX_INSTANCES;
    gpu->instances[id] = (struct sim_instance){.serial = serial, .profile = profile - gpu->profiles, .start = start};
    return &gpu->instances[id];
}

nvmlReturn_t nvmlDeviceGetGpuInstanceRemainingCapacity(nvmlDevice_t device, unsigned id, unsigned *count) {
    ENTER(device, GPU);
    REQUIRE(shows_profiles(call.gpu), NOT_SUPPORTED);
    struct sim_gpu trial = *call.gpu;
    const struct sim_profile *profile = profile_by_id(&trial, id);
    REQUIRE(profile && count, INVALID_ARGUMENT);
    *count = 0;
    for (unsigned i = 0; i < profile->start_count; i++)
        if (fits(&trial, profile, profile->starts[i]))
            occupy(&trial, profile, profile->starts[i], ++*count);
    return NVML_SUCCESS;
}

static nvmlReturn_t create(struct call *call, unsigned id, const nvmlGpuInstancePlacement_t *wanted,
                           nvmlGpuInstance_t *created) {
    REQUIRE(call->gpu->mig_mode && call->gpu->virtualization != NVML_GPU_VIRTUALIZATION_MODE_VGPU, NOT_SUPPORTED);
    const struct sim_profile *profile = profile_by_id(call->gpu, id);
    REQUIRE(profile && created, INVALID_ARGUMENT);
    REQUIRE(call->privileged, NO_PERMISSION);
    nvmlReturn_t status = NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = profile->start_count; i-- > 0;) {
        unsigned start = profile->starts[i];
        if (wanted && (wanted->start != start || wanted->size != profile->size))
            continue;
        status = NVML_ERROR_INSUFFICIENT_RESOURCES;
        if (fits(call->gpu, profile, start)) {
            struct sim_instance *instance = occupy(call->gpu, profile, start, ++call->machine->last_serial);
            *created = handle_of(call, GPU_INSTANCE, call->gpu, instance, NULL);
            return NVML_SUCCESS;
        }
    }
    return status;
}

nvmlReturn_t nvmlDeviceCreateGpuInstance(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *created) {
    ENTER(device, GPU);
    return create(&call, id, NULL, created);
}

nvmlReturn_t nvmlDeviceCreateGpuInstanceWithPlacement(nvmlDevice_t device, unsigned id,
                                                      const nvmlGpuInstancePlacement_t *placement,
                                                      nvmlGpuInstance_t *created) {
    ENTER(device, GPU);
    REQUIRE(placement, INVALID_ARGUMENT);
    return create(&call, id, placement, created);
}

nvmlReturn_t nvmlGpuInstanceDestroy(nvmlGpuInstance_t instance) {
    ENTER(instance, GPU_INSTANCE);
    REQUIRE(call.privileged, NO_PERMISSION);
    REQUIRE(!instance_in_use(call.gpu, call.instance), IN_USE);
    for (unsigned c = 0; c < SIM_MAX_COMPUTES; c++)
        REQUIRE(!call.instance->computes[c].serial, IN_USE);
    call.instance->serial = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstances(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *found, unsigned *count) {
    ENTER(device, GPU);
    REQUIRE(shows_profiles(call.gpu), NOT_SUPPORTED);
    const struct sim_profile *profile = profile_by_id(call.gpu, id);
    REQUIRE(profile && found && count, INVALID_ARGUMENT);
    *count = 0;
    EACH_INSTANCE(instance, call.gpu) {
        if (profile_of(call.gpu, instance) == profile)
            found[(*count)++] = handle_of(&call, GPU_INSTANCE, call.gpu, instance, NULL);
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceById(nvmlDevice_t device, unsigned id, nvmlGpuInstance_t *found) {
    ENTER(device, GPU);
    REQUIRE(call.gpu->mig_mode, NOT_SUPPORTED);
    REQUIRE(found, INVALID_ARGUMENT);
    REQUIRE(id < SIM_MAX_INSTANCES && call.gpu->instances[id].serial, NOT_FOUND);
    *found = handle_of(&call, GPU_INSTANCE, call.gpu, &call.gpu->instances[id], NULL);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpuInstanceGetInfo(nvmlGpuInstance_t instance, nvmlGpuInstanceInfo_t *info) {
    ENTER(instance, GPU_INSTANCE);
    REQUIRE(info, INVALID_ARGUMENT);
    *info = (nvmlGpuInstanceInfo_t){
        .device = handle_of(&call, GPU, call.gpu, NULL, NULL),
        .id = call.instance - call.gpu->instances,
        .profileId = call.profile->id,
        .placement = {call.instance->start, call.profile->size},
    };
    return NVML_SUCCESS;
}
