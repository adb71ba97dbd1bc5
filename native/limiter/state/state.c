/* Nothing is read, opened or started before the program's first call to CUDA or NVML. */
#include "state/state.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "amounts.h"
#include "loader/loader.h"
#include "loader/stubs.h"

struct state state;

static struct gpu unshared;
/* Stands for every unknown device while a share is unreadable, since it may be that share's. */
static struct gpu closed = {.joined = true};

static void complain(const char *path) {
    fprintf(stderr, "gpu-dra-driver: cannot use %s: %s; GPU memory will be refused\n", path, strerror(errno));
}

static struct gpu *find_gpu(const char *uuid) {
    struct gpu *gpu = state.gpus;
    while (gpu && strcmp(gpu->uuid, uuid) != 0)
        gpu = gpu->next;
    return gpu;
}

static bool add_share(const char *directory) {
    struct account *account = account_open(directory);
    if (!account)
        return false;
    struct gpu *gpu = find_gpu(account->limits.device);
    if (!gpu) {
        if (!(gpu = malloc(sizeof *gpu)))
            return false;
        *gpu = (struct gpu){.next = state.gpus, .uuid = account->limits.device, .paced = true};
        state.gpus = gpu;
    }
    account->next = gpu->accounts;
    gpu->accounts = account;
    gpu->context_memory = most(gpu->context_memory, account->limits.context_memory);
    gpu->paced &= account->limits.compute_limit || account->limits.yields_compute;
    return true;
}

/* They lie beside the library, where no environment variable can hide them. */
static void read_shares(void) {
    char shares[PATH_MAX], directory[PATH_MAX + NAME_MAX + 1];
    const char *library = own_path(), *slash = strrchr(library, '/');
    snprintf(shares, sizeof shares, "%.*s/shares", slash ? (int)(slash - library) : 0, library);
    DIR *listing = opendir(shares);
    if (!listing && errno != ENOENT) {
        complain(shares);
        state.has_unreadable_share = true;
    }
    for (const struct dirent *found; listing && (found = readdir(listing));) {
        snprintf(directory, sizeof directory, "%s/%s", shares, found->d_name);
        if (found->d_name[0] != '.' && !add_share(directory)) {
            complain(directory);
            state.has_unreadable_share = true;
        }
    }
    if (listing)
        closedir(listing);
    enum pacing pacing = PACING_OFF;
    for (const struct gpu *gpu = state.gpus; gpu; gpu = gpu->next)
        pacing = gpu->paced ? PACING_ON : pacing;
    POKE(state.pacing, pacing);
}

static void before_fork(void) { pthread_mutex_lock(&state.mutex); }

/* CUDA's memory and threads stay with the parent. But the child has CUDA's descriptors, which keep that memory
 * allocated after the parent's end. So it keeps the ledger's descriptor too, and with it the parent's entry.
 */
static void start_afresh(void) {
    static struct state parents __attribute__((used)); /* so that leak checkers still see it */
    for (const struct gpu *gpu = PEEK(state.uses_cuda) ? NULL : state.gpus; gpu; gpu = gpu->next)
        for (struct account *account = gpu->accounts; account; account = account->next)
            account_abandon(account);
    unlock_state();
    parents = state;
    memset(&state, 0, sizeof state);
}

void lock_state(void) {
    static bool watches_forks;
    if (!PEEK(watches_forks) && !__atomic_exchange_n(&watches_forks, true, __ATOMIC_ACQ_REL))
        pthread_atfork(before_fork, unlock_state, start_afresh);
    pthread_mutex_lock(&state.mutex);
    if (state.pacing == PACING_UNKNOWN)
        read_shares();
}

void unlock_state(void) { pthread_mutex_unlock(&state.mutex); }

void *withdraw(struct table *table, uint64_t key) {
    lock_state();
    void *entry = table_take(table, key);
    unlock_state();
    return entry;
}

static void join(struct gpu *gpu) {
    for (struct account **link = &gpu->accounts; *link;)
        if (account_join(*link)) {
            link = &(*link)->next;
        } else {
            complain((*link)->directory);
            *link = (*link)->next;
        }
    POKE(gpu->joined, true);
}

struct gpu *gpu_with_uuid(const char *uuid) {
    lock_state();
    struct gpu *gpu = find_gpu(uuid);
    if (gpu && !gpu->joined)
        join(gpu);
    if (!gpu && state.has_unreadable_share)
        gpu = &closed;
    unlock_state();
    return gpu;
}

static struct gpu *gpu_with_bytes(const CUuuid *uuid) {
    char text[48] = "MIG", *end = text + 3;
    for (int index = 0; index < 16; index++) {
        bool begins_group = index == 0 || index == 4 || index == 6 || index == 8 || index == 10;
        end += snprintf(end, 4, begins_group ? "-%02x" : "%02x", (unsigned char)uuid->bytes[index]);
    }
    struct gpu *partition = gpu_with_uuid(text);
    memcpy(text, "GPU", 3);
    return partition && partition != &closed ? partition : gpu_with_uuid(text);
}

struct gpu *gpu_of_device(CUdevice device) {
    if (device < 0)
        return NULL;
    struct gpu *gpu = device < KNOWN_DEVICES ? PEEK(state.devices[device]) : NULL;
    if (gpu)
        return gpu == &unshared ? NULL : gpu;
    CUuuid uuid;
    if (REAL(cuDeviceGetUuid_v2)(&uuid, device) != CUDA_SUCCESS && REAL(cuDeviceGetUuid)(&uuid, device) != CUDA_SUCCESS)
        return NULL;
    POKE(state.uses_cuda, true);
    gpu = gpu_with_bytes(&uuid);
    if (device < KNOWN_DEVICES)
        POKE(state.devices[device], gpu ? gpu : &unshared);
    return gpu;
}

CUdevice current_device(void) {
    CUdevice device;
    return REAL(cuCtxGetDevice)(&device) == CUDA_SUCCESS ? device : -1;
}

CUdevice device_of_stream(CUstream stream, CUcontext *context) {
    CUcontext current;
    if (REAL(cuStreamGetCtx)(stream, context) != CUDA_SUCCESS || REAL(cuCtxGetCurrent)(&current) != CUDA_SUCCESS)
        return -1;
    if (*context == current)
        return current_device();
    if (REAL(cuCtxPushCurrent_v2)(*context) != CUDA_SUCCESS)
        return -1;
    CUdevice device = current_device();
    REAL(cuCtxPopCurrent_v2)(&current);
    return device;
}

/* Managed memory can move to the GPU from wherever it prefers to be. */
CUdevice device_at(const CUmemLocation *location, CUmemAllocationType type) {
    if (type == CU_MEM_ALLOCATION_TYPE_MANAGED)
        note_obstacle(SHARE_MANAGED_MEMORY);
    if (location && location->type == CU_MEM_LOCATION_TYPE_DEVICE)
        return location->id;
    if (location && location->type == CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN)
        return location->localized.deviceId;
    return type == CU_MEM_ALLOCATION_TYPE_MANAGED ? current_device() : -1;
}
