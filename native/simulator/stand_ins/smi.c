/* A stand-in for nvidia-smi: the few commands that the driver and a sandbox user need. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../export_table.h"
#include "../reset.h"

static const char USAGE[] = "This stand-in for nvidia-smi takes [-i INDEX|UUID] and one of:\n"
                            "  -L\n"
                            "  --query-gpu=uuid|persistence_mode --format=csv,noheader\n"
                            "  -pm 0|1\n"
                            "  -r | --gpu-reset\n"
                            "  -mig 0|1\n"
                            "  -c DEFAULT|PROHIBITED|EXCLUSIVE_PROCESS\n"
                            "  compute-policy -l | --set-timeslice 0..3\n"
                            "  mig -cgi PROFILE[:START][,...] [-C] | -lgi | -dci [-gi ID] | -dgi [-gi ID]\n";
static const char *const TIME_SLICES[] = {"Default", "Short", "Medium", "Long"};
static const char *const COMPUTE_MODES[] = {"DEFAULT", "EXCLUSIVE_THREAD", "PROHIBITED", "EXCLUSIVE_PROCESS"};

static char **arguments;
static const table_slot *table;

static char **flag(const char *name) {
    for (char **argument = arguments; *argument; argument++)
        if (strcmp(*argument, name) == 0)
            return argument;
    return NULL;
}

static const char *option(const char *name) { return flag(name) ? flag(name)[1] : NULL; }

static void check(nvmlReturn_t status, const char *action) {
    if (status != NVML_SUCCESS) {
        printf("Failed to %s : %s\n", action, nvmlErrorString(status));
        exit(status);
    }
}

static _Noreturn void invalid(const char *value, const char *name) {
    printf("Option \"%s\" is invalid for \"%s\".\n", value, name);
    exit(NVML_ERROR_INVALID_ARGUMENT);
}

static unsigned digit(const char *name) {
    const char *value = option(name);
    if (value[0] < '0' || value[0] > '9' || value[1])
        invalid(value, name);
    return value[0] - '0';
}

static void list(nvmlDevice_t gpu, unsigned index) {
    char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE], uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    check(nvmlDeviceGetName(gpu, name, sizeof name), "read the name");
    check(nvmlDeviceGetUUID(gpu, uuid, sizeof uuid), "read the UUID");
    printf("GPU %u: %s (UUID: %s)\n", index, name, uuid);
    nvmlDevice_t device;
    for (unsigned i = 0; nvmlDeviceGetMigDeviceHandleByIndex(gpu, i, &device) == NVML_SUCCESS; i++) {
        check(nvmlDeviceGetName(device, name, sizeof name), "read the name");
        check(nvmlDeviceGetUUID(device, uuid, sizeof uuid), "read the UUID");
        printf("  %-15s Device %2u: (UUID: %s)\n", strstr(name, "MIG "), i, uuid);
    }
}

static void show_uuid(nvmlDevice_t gpu, unsigned index) {
    (void)index;
    char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    check(nvmlDeviceGetUUID(gpu, uuid, sizeof uuid), "read the UUID");
    puts(uuid);
}

static void show_persistence_mode(nvmlDevice_t gpu, unsigned index) {
    (void)index;
    nvmlEnableState_t mode;
    check(nvmlDeviceGetPersistenceMode(gpu, &mode), "read the persistence mode");
    puts(mode ? "Enabled" : "Disabled");
}

static void set_persistence_mode(nvmlDevice_t gpu, unsigned index) {
    unsigned mode = digit("-pm");
    check(nvmlDeviceSetPersistenceMode(gpu, mode), "set the persistence mode");
    printf("%s persistence mode for GPU %u.\n", mode ? "Enabled" : "Disabled", index);
}

static void reset(nvmlDevice_t gpu, unsigned index) {
    nvmlReturn_t status = simulatorResetGpu(gpu);
    if (status != NVML_SUCCESS) {
        printf("The following GPUs could not be reset:\n  GPU %u: %s\n", index, nvmlErrorString(status));
        exit(255);
    }
    printf("GPU %u was successfully reset.\n", index);
}

static void set_mig_mode(nvmlDevice_t gpu, unsigned index) {
    nvmlReturn_t activation;
    unsigned mode = digit("-mig");
    check(nvmlDeviceSetMigMode(gpu, mode, &activation), "set MIG mode");
    if (activation == NVML_SUCCESS)
        printf("%s MIG Mode for GPU %u\n", mode ? "Enabled" : "Disabled", index);
    else
        printf("Warning: MIG mode is pending for GPU %u: %s\n", index, nvmlErrorString(activation));
}

static void set_compute_mode(nvmlDevice_t gpu, unsigned index) {
    unsigned mode = 0;
    while (mode < COUNT_OF(COMPUTE_MODES) && strcmp(COMPUTE_MODES[mode], option("-c")) != 0)
        mode++;
    if (mode == COUNT_OF(COMPUTE_MODES))
        mode = digit("-c");
    check(nvmlDeviceSetComputeMode(gpu, mode), "set the compute mode");
    printf("Set compute mode to %s for GPU %u.\n", COMPUTE_MODES[mode], index);
}

static void show_time_slice(nvmlDevice_t gpu, unsigned index) {
    struct policy_list policies;
    check(((list_policies_slot)table[SLOT_LIST_POLICIES])(gpu, &policies), "get compute policies");
    printf("| %3u   Timeslice       %-13s |\n", index, TIME_SLICES[policies.first.value]);
}

static void set_time_slice(nvmlDevice_t gpu, unsigned index) {
    struct policy policy = {POLICY_TIME_SLICE, digit("--set-timeslice")};
    check(((set_policy_slot)table[SLOT_SET_POLICY])(gpu, &policy), "set timeslice policy");
    printf("Successfully set timeslice policy with value %s for GPU %u\n", TIME_SLICES[policy.value], index);
}

static nvmlGpuInstanceProfileInfo_v2_t find_profile(nvmlDevice_t gpu, const char *name_or_id) {
    for (unsigned kind = 0; kind < NVML_GPU_INSTANCE_PROFILE_COUNT; kind++) {
        nvmlGpuInstanceProfileInfo_v2_t profile = {.version = nvmlGpuInstanceProfileInfo_v2};
        if (nvmlDeviceGetGpuInstanceProfileInfoV(gpu, kind, &profile) != NVML_SUCCESS)
            continue;
        char id[16];
        snprintf(id, sizeof id, "%u", profile.id);
        if (strcmp(name_or_id, id) == 0 || strcmp(name_or_id, profile.name + strlen("MIG ")) == 0)
            return profile;
    }
    invalid(name_or_id, "-cgi");
}

static void fill_with_compute_instance(nvmlGpuInstance_t instance, unsigned slices) {
    nvmlComputeInstanceProfileInfo_t profile;
    nvmlComputeInstance_t compute;
    unsigned kind = 0;
    do
        check(nvmlGpuInstanceGetComputeInstanceProfileInfo(instance, kind++, 0, &profile), "find a compute profile");
    while (profile.sliceCount != slices);
    check(nvmlGpuInstanceCreateComputeInstance(instance, profile.id, &compute), "create a compute instance");
}

static void create_instances(nvmlDevice_t gpu, unsigned index) {
    char *wanted = strdup(option("-cgi"));
    for (char *entry = strtok(wanted, ","); entry; entry = strtok(NULL, ",")) {
        char *start = strchr(entry, ':');
        if (start)
            *start++ = '\0';
        nvmlGpuInstanceProfileInfo_v2_t profile = find_profile(gpu, entry);
        nvmlGpuInstancePlacement_t places[SIM_MAX_STARTS];
        nvmlGpuInstance_t instance;
        unsigned count;
        check(nvmlDeviceGetGpuInstancePossiblePlacements_v2(gpu, profile.id, places, &count), "list placements");
        places[0].start = start ? atoi(start) : 0;
        check(start ? nvmlDeviceCreateGpuInstanceWithPlacement(gpu, profile.id, places, &instance)
                    : nvmlDeviceCreateGpuInstance(gpu, profile.id, &instance),
              "create a GPU instance");
        if (flag("-C"))
            fill_with_compute_instance(instance, profile.sliceCount);
        printf("Successfully created GPU instance on GPU %u using profile %s\n", index, profile.name);
    }
    free(wanted);
}

static void list_instances(nvmlDevice_t gpu, unsigned index) {
    puts("GPU  Name  Profile ID  Instance ID  Start:Size");
    for (unsigned id = 0; id < SIM_MAX_INSTANCES; id++) {
        nvmlGpuInstance_t instance;
        nvmlGpuInstanceInfo_t info;
        char profile[16];
        if (nvmlDeviceGetGpuInstanceById(gpu, id, &instance) != NVML_SUCCESS)
            continue;
        check(nvmlGpuInstanceGetInfo(instance, &info), "read a GPU instance");
        snprintf(profile, sizeof profile, "%u", info.profileId);
        printf("%3u  %s  %s  %u  %u:%u\n", index, find_profile(gpu, profile).name, profile, id, info.placement.start,
               info.placement.size);
    }
}

static void destroy_instances(nvmlDevice_t gpu, unsigned index) {
    for (unsigned id = 0; id < SIM_MAX_INSTANCES; id++) {
        nvmlGpuInstance_t instance;
        nvmlComputeInstance_t compute;
        bool is_spared = option("-gi") && strtoul(option("-gi"), NULL, 10) != id;
        if (is_spared || nvmlDeviceGetGpuInstanceById(gpu, id, &instance) != NVML_SUCCESS)
            continue;
        for (unsigned c = 0; flag("-dci") && c < SIM_MAX_COMPUTES; c++)
            if (nvmlGpuInstanceGetComputeInstanceById(instance, c, &compute) == NVML_SUCCESS)
                check(nvmlComputeInstanceDestroy(compute), "destroy a compute instance");
        if (flag("-dgi"))
            check(nvmlGpuInstanceDestroy(instance), "destroy a GPU instance");
    }
    printf("Successfully destroyed the instances of GPU %u\n", index);
}

typedef void (*command)(nvmlDevice_t gpu, unsigned index);

static command chosen_command(void) {
    if (flag("compute-policy"))
        return flag("-l") ? show_time_slice : option("--set-timeslice") ? set_time_slice : NULL;
    if (flag("--query-gpu=uuid") && flag("--format=csv,noheader"))
        return show_uuid;
    if (flag("--query-gpu=persistence_mode") && flag("--format=csv,noheader"))
        return show_persistence_mode;
    if (option("-pm"))
        return set_persistence_mode;
    if (flag("-r") || flag("--gpu-reset"))
        return reset;
    if (flag("mig") && flag("-lgi"))
        return list_instances;
    if (flag("mig"))
        return option("-cgi") ? create_instances : flag("-dci") || flag("-dgi") ? destroy_instances : NULL;
    return option("-mig") ? set_mig_mode : option("-c") ? set_compute_mode : flag("-L") || !*arguments ? list : NULL;
}

static bool is_chosen(nvmlDevice_t gpu, unsigned index) {
    char number[16], uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    snprintf(number, sizeof number, "%u", index);
    check(nvmlDeviceGetUUID(gpu, uuid, sizeof uuid), "read the UUID");
    return !option("-i") || strcmp(option("-i"), number) == 0 || strcmp(option("-i"), uuid) == 0;
}

static bool names_an_index(void) { return option("-i") && strspn(option("-i"), "0123456789"); }

/* To find a UUID, NVIDIA's program opens every GPU, and gives up if any is lost. */
static void require_none_lost(unsigned gpus) {
    for (unsigned index = 0; index < gpus; index++) {
        nvmlDevice_t gpu;
        if (nvmlDeviceGetHandleByIndex_v2(index, &gpu) == NVML_ERROR_GPU_IS_LOST) {
            printf("Problem with GPU %u: GPU is lost.  Reboot the system to recover this GPU\n", index);
            exit(255);
        }
    }
}

int main(int count, char **values) {
    arguments = values + (count > 0);
    command run = chosen_command();
    if (!run) {
        fputs(USAGE, stdout);
        return NVML_ERROR_INVALID_ARGUMENT;
    }
    unsigned gpus, chosen = 0;
    check(nvmlInit_v2(), "initialize NVML");
    check(nvmlInternalGetExportTable(&table, NULL), "initialize NVML");
    check(nvmlDeviceGetCount_v2(&gpus), "count the GPUs");
    if (option("-i") && !names_an_index())
        require_none_lost(gpus);
    for (unsigned index = 0; index < gpus; index++) {
        nvmlDevice_t gpu;
        if (names_an_index() && strtoul(option("-i"), NULL, 10) != index)
            continue;
        check(nvmlDeviceGetHandleByIndex_v2(index, &gpu), "open a GPU");
        if (is_chosen(gpu, index)) {
            run(gpu, index);
            chosen++;
        }
    }
    if (!chosen)
        puts("No devices were found");
    return chosen ? 0 : NVML_ERROR_NOT_FOUND;
}
