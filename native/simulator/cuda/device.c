#include "device.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <unistd.h>

#define UNIFIED_MIB (128 * 1024) /* for the parts that have no memory of their own */

static struct device devices[SIM_MAX_GPUS];
static int device_count;

struct sim_machine *read_machine(void) {
    char path[PATH_MAX];
    int fd = find_state(path, sizeof path) ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return NULL;
    struct sim_machine *machine = must(malloc(sizeof *machine));
    flock(fd, LOCK_SH);
    bool whole = read(fd, machine, sizeof *machine) == sizeof *machine && machine->format == SIM_FORMAT;
    flock(fd, LOCK_UN); /* a child forked just now would keep it */
    close(fd);
    if (whole)
        return machine;
    free(machine);
    return NULL;
}

static CUuuid parse_uuid(const char *text) {
    CUuuid uuid = {0};
    unsigned digits = 0;
    for (text += strlen("GPU-"); *text && digits < 2 * sizeof uuid.bytes; text++)
        if (*text != '-') {
            uuid.bytes[digits / 2] |= (*text <= '9' ? *text - '0' : *text - 'a' + 10) << (digits % 2 ? 0 : 4);
            digits++;
        }
    return uuid;
}

static bool begins(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

/* The GPU as a device or, in MIG mode, its first visible compute instance whose UUID begins with `prefix`. */
static bool describe(const struct sim_machine *machine, unsigned index, const char *prefix, struct device *device) {
    const struct sim_gpu *gpu = &machine->gpus[index];
    uint64_t usable_mib = gpu->memory_mib ? gpu->memory_mib - gpu->reserved_mib : UNIFIED_MIB;
    *device = (struct device){.gpu = index, .instance = -1, .total = usable_mib * MIB};
    device->context_bytes = gpu->context_mib * MIB;
    device->flipped_bits = gpu->flipped_bits;
    device->uuid = device->gpu_uuid = parse_uuid(gpu->uuid);
    snprintf(device->name, sizeof device->name, "%s", gpu->name);
    if (!gpu->mig_mode)
        return !*prefix;
    for (const struct sim_instance *each = gpu->instances; each < gpu->instances + SIM_MAX_INSTANCES; each++)
        for (unsigned c = 0; c < SIM_MAX_COMPUTES; c++)
            if (compute_is_visible(gpu, each, c) && begins(each->computes[c].uuid, prefix)) {
                const struct sim_profile *profile = &gpu->profiles[each->profile];
                device->instance = each - gpu->instances;
                device->compute = c;
                device->uuid = parse_uuid(each->computes[c].uuid);
                device->total = profile->memory_mib * MIB;
                snprintf(device->name, sizeof device->name, "%s MIG %s", gpu->name, profile->name);
                return true;
            }
    return false;
}

static bool add(struct device device) {
    for (int i = 0; i < device_count; i++)
        if (devices[i].gpu == device.gpu)
            return false;
    device.ordinal = device_count;
    devices[device_count++] = device;
    return true;
}

/* `name` is an index among the visible GPUs, or enough of a UUID to fit only one. */
static bool add_named(const struct sim_machine *machine, const char *name) {
    struct device found = {0}, device;
    unsigned matches = 0;
    for (unsigned i = 0, visible = 0; i < machine->gpu_count; i++) {
        if (!gpu_is_visible(&machine->gpus[i]))
            continue;
        char number[16];
        snprintf(number, sizeof number, "%u", visible++);
        bool named = strcmp(name, number) == 0 || (begins(name, "GPU-") && begins(machine->gpus[i].uuid, name));
        if ((named || begins(name, "MIG-")) && describe(machine, i, named ? "" : name, &device)) {
            found = device;
            matches++;
        }
    }
    return matches == 1 && add(found);
}

CUresult devices_find(void) {
    struct sim_machine *machine = read_machine();
    REQUIRE(machine, NO_DEVICE);
    device_count = 0;
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    if (chosen) {
        char *names = must(strdup(chosen)), *rest = names;
        while (rest && add_named(machine, strsep(&rest, ","))) { /* the list ends at its first bad entry */
        }
        free(names);
    } else {
        struct device device;
        for (unsigned i = 0; i < machine->gpu_count; i++)
            if (gpu_is_visible(&machine->gpus[i]) && describe(machine, i, "", &device))
                add(device);
    }
    bool is_early = false;
    for (int i = 0; i < device_count; i++)
        is_early |= awaits_fabric(machine, &machine->gpus[devices[i].gpu]);
    if (machine->unloaded)
        device_count = 0;
    free(machine);
    REQUIRE(!is_early, SYSTEM_NOT_READY);
    return device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

struct device *device_at(CUdevice ordinal) { return ordinal >= 0 && ordinal < device_count ? &devices[ordinal] : NULL; }

CUresult device_of(const CUmemLocation *location, struct device **device) {
    REQUIRE(location && location->type != CU_MEM_LOCATION_TYPE_NONE, INVALID_VALUE);
    REQUIRE(location->type <= CU_MEM_LOCATION_TYPE_HOST_NUMA_CURRENT, INVALID_VALUE);
    *device = NULL;
    REQUIRE(location->type != CU_MEM_LOCATION_TYPE_DEVICE || (*device = device_at(location->id)), INVALID_DEVICE);
    return CUDA_SUCCESS;
}

/* Needs no cuInit. */
CUresult cuDriverGetVersion(int *version) {
    REQUIRE(version, INVALID_VALUE);
    struct sim_machine *machine = read_machine();
    *version = machine ? machine->cuda_version : 0;
    free(machine);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    ENTER();
    REQUIRE(count, INVALID_VALUE);
    *count = device_count;
    return CUDA_SUCCESS;
}

#define GETTER(function, type, field)                \
    CUresult function(type *out, CUdevice ordinal) { \
        ENTER();                                     \
        REQUIRE(out, INVALID_VALUE);                 \
        REQUIRE(device_at(ordinal), INVALID_DEVICE); \
        *out = devices[ordinal].field;               \
        return CUDA_SUCCESS;                         \
    }

GETTER(cuDeviceGet, CUdevice, ordinal)
GETTER(cuDeviceGetUuid, CUuuid, gpu_uuid)
GETTER(cuDeviceGetUuid_v2, CUuuid, uuid)
GETTER(cuDeviceTotalMem_v2, size_t, total)

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal) {
    ENTER();
    REQUIRE(name && length > 0, INVALID_VALUE);
    REQUIRE(device_at(ordinal), INVALID_DEVICE);
    snprintf(name, length, "%s", devices[ordinal].name);
    return CUDA_SUCCESS;
}
