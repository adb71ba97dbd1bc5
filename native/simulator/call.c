/* The state file: mapping it, locking it, and the handles that point into it. */
#define _GNU_SOURCE
#include "call.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { POLL_MS = 20 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER; /* flock does not part the threads of one process */
static struct sim_machine *machine;
static int state_fd = -1;
static unsigned users;
static bool writable; /* stands for root: who may write the file may change a GPU */

static void unmap_state(void) {
    if (machine)
        munmap(machine, sizeof *machine);
    close(state_fd);
    machine = NULL;
    state_fd = -1;
}

static nvmlReturn_t map_state(void) {
    char path[PATH_MAX];
    REQUIRE(find_state(path, sizeof path), DRIVER_NOT_LOADED);
    state_fd = open(path, O_RDWR | O_CLOEXEC);
    writable = state_fd >= 0;
    if (!writable)
        state_fd = open(path, O_RDONLY | O_CLOEXEC);
    REQUIRE(state_fd >= 0, DRIVER_NOT_LOADED);
    struct stat file;
    if (fstat(state_fd, &file) == 0 && file.st_size == sizeof *machine) {
        void *mapped = mmap(NULL, sizeof *machine, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, state_fd, 0);
        machine = mapped == MAP_FAILED ? NULL : mapped;
    }
    nvmlReturn_t status = NVML_ERROR_LIB_RM_VERSION_MISMATCH;
    if (machine && machine->format == SIM_FORMAT) {
        /* The lock comes first, so that an unload either sees it or is seen. */
        fcntl(state_fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_len = 1});
        status = machine->unloaded ? NVML_ERROR_DRIVER_NOT_LOADED : NVML_SUCCESS;
    }
    if (status != NVML_SUCCESS)
        unmap_state();
    return status;
}

static bool lock(struct call *call) {
    pthread_mutex_lock(&mutex);
    call->machine = machine;
    if (!machine) {
        pthread_mutex_unlock(&mutex);
        return false;
    }
    while (flock(state_fd, LOCK_EX) != 0) {
    }
    return true;
}

void call_leave(struct call *call) {
    if (call->machine) {
        flock(state_fd, LOCK_UN);
        pthread_mutex_unlock(&mutex);
        call->machine = NULL;
    }
}

/* Lets go of the machine for that long. False, and not locked, if NVML was shut down meanwhile. */
static bool call_pause(struct call *call, unsigned milliseconds) {
    call_leave(call);
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
    return lock(call);
}

bool call_await_change(struct call *call, unsigned milliseconds) {
    uint32_t *word = &machine->changes, seen = *word;
    call_leave(call);
    struct timespec longest = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    syscall(SYS_futex, word, FUTEX_WAIT, seen, &longest);
    return lock(call);
}

void call_wake_waiters(void) { syscall(SYS_futex, &machine->changes, FUTEX_WAKE, INT_MAX); }

void call_attach(const struct sim_gpu *gpu) {
    fcntl(state_fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = 1 + (gpu - machine->gpus), .l_len = 1});
}

bool call_is_attached_elsewhere(const struct sim_gpu *gpu) {
    return byte_is_locked(state_fd, 1 + (gpu - machine->gpus));
}

bool call_outlast_hang(struct call *call, int gpu) {
    while (machine->hangs || (gpu >= 0 && gpu < SIM_MAX_GPUS && machine->gpus[gpu].hangs))
        if (!call_pause(call, POLL_MS))
            return false;
    return true;
}

static void outlast_machine_hang(void) {
    struct call call = {0};
    if (lock(&call))
        call_outlast_hang(&call, -1);
    call_leave(&call);
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    pthread_mutex_lock(&mutex);
    nvmlReturn_t status = users ? NVML_SUCCESS : map_state();
    users += status == NVML_SUCCESS;
    pthread_mutex_unlock(&mutex);
    outlast_machine_hang();
    return status;
}

nvmlReturn_t nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

nvmlReturn_t nvmlShutdown(void) {
    outlast_machine_hang();
    pthread_mutex_lock(&mutex);
    if (users && --users == 0) {
        call_wake_waiters();
        unmap_state();
    }
    pthread_mutex_unlock(&mutex);
    return NVML_SUCCESS;
}

union handle {
    const void *pointer;
    struct {
        uint8_t kind, gpu, instance, compute;
        uint32_t serial;
    };
};
_Static_assert(sizeof(union handle) == sizeof(void *), "handles need 64-bit pointers");

void *handle_of(const struct call *call, enum handle_kind kind, const struct sim_gpu *gpu,
                const struct sim_instance *instance, const struct sim_compute *compute) {
    union handle handle = {.kind = kind, .gpu = gpu - call->machine->gpus};
    if (instance) {
        handle.instance = instance - gpu->instances;
        handle.serial = instance->serial;
    }
    if (compute) {
        handle.compute = compute - instance->computes;
        handle.serial = compute->serial;
    }
    return (void *)handle.pointer;
}

static nvmlReturn_t resolve(struct call *call, union handle handle, unsigned kinds) {
    REQUIRE((handle.kind & kinds) && handle.gpu < machine->gpu_count, INVALID_ARGUMENT);
    REQUIRE(handle.instance < SIM_MAX_INSTANCES && handle.compute < SIM_MAX_COMPUTES, INVALID_ARGUMENT);
    call->gpu = &machine->gpus[handle.gpu];
    REQUIRE(!call->gpu->lost, GPU_IS_LOST);
    if (handle.kind == GPU)
        return NVML_SUCCESS;
    call->instance = &call->gpu->instances[handle.instance];
    call->profile = profile_of(call->gpu, call->instance);
    if (handle.kind != GPU_INSTANCE)
        call->compute = &call->instance->computes[handle.compute];
    REQUIRE(handle.serial == (call->compute ? call->compute->serial : call->instance->serial), INVALID_ARGUMENT);
    return NVML_SUCCESS;
}

static struct sim_fault take_fault(const char *function, int gpu) {
    for (unsigned i = 0; i < SIM_MAX_FAULTS; i++) {
        struct sim_fault *fault = &machine->faults[i];
        if (fault->times && (fault->gpu < 0 || fault->gpu == gpu) && strcmp(fault->call, function) == 0) {
            fault->times -= writable;
            return *fault;
        }
    }
    return (struct sim_fault){0};
}

struct call call_enter(const char *function, const void *pointer, unsigned kinds) {
    struct call call = {.status = NVML_ERROR_UNINITIALIZED};
    union handle handle = {.pointer = pointer};
    int gpu = kinds ? handle.gpu : -1;
    if (!lock(&call) || !call_outlast_hang(&call, gpu))
        return call;
    struct sim_fault fault = take_fault(function, gpu);
    if (fault.delay_ms && !call_pause(&call, fault.delay_ms))
        return call;
    call.privileged = writable;
    call.status = fault.code ? fault.code : kinds ? resolve(&call, handle, kinds) : NVML_SUCCESS;
    return call;
}

/* The Makefile sends here every function on a device that no source defines. */
HIDDEN nvmlReturn_t call_unsupported(const char *function, const void *device) {
    struct call call = call_enter(function, device, GPU | MIG_DEVICE);
    call_leave(&call);
    return call.status == NVML_ERROR_GPU_IS_LOST ? call.status : NVML_ERROR_NOT_SUPPORTED;
}

nvmlReturn_t copy_text(char *out, unsigned size, const char *text) {
    REQUIRE(out, INVALID_ARGUMENT);
    REQUIRE(strlen(text) < size, INSUFFICIENT_SIZE);
    strcpy(out, text);
    return NVML_SUCCESS;
}
