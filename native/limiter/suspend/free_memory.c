#include "suspend/free_memory.h"

#include <dlfcn.h>

#include "loader/loader.h"

static struct {
    nvmlReturn_t (*initialise)(void);
    nvmlReturn_t (*find)(const char *, nvmlDevice_t *);
    __typeof__(&nvmlDeviceGetMemoryInfo_v2) read;
} nvml;

static bool load(void) {
    void *library = nvml.read ? NULL : SYSTEM(dlopen)(NVML_SONAME, RTLD_LAZY);
    if (library) {
        nvml.initialise = next_dlsym()(library, "nvmlInit_v2");
        nvml.find = next_dlsym()(library, "nvmlDeviceGetHandleByUUID");
        nvml.read = next_dlsym()(library, "nvmlDeviceGetMemoryInfo_v2");
    }
    return nvml.initialise && nvml.find && nvml.read;
}

/* NVML counts its users. It is initialised only when it asks for that, as after the program has shut it down. */
static bool find(const char *uuid, nvmlDevice_t *device) {
    nvmlReturn_t status = nvml.find(uuid, device);
    if (status == NVML_ERROR_UNINITIALIZED && nvml.initialise() == NVML_SUCCESS)
        status = nvml.find(uuid, device);
    return status == NVML_SUCCESS;
}

struct free_memory free_memory_of(const struct gpu *gpu) {
    nvmlDevice_t device;
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    if (!load() || !find(gpu->uuid, &device) || nvml.read(device, &memory) != NVML_SUCCESS)
        return (struct free_memory){0, 0};
    return (struct free_memory){memory.free, memory.total - memory.reserved};
}
