/* What NVML and libcuda have in common: where the state lies, and what a container may see of it. */
#define _GNU_SOURCE
#include "state.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool confined; /* in a container, which reaches only what its device nodes give it */

/* A container gets no driver root, but it gets the GPU's firmware, and that is a link to the state. */
static bool find_firmware(char *path, size_t size) {
    glob_t found;
    confined = glob("/lib/firmware/nvidia/*/gsp_simulator.bin", 0, NULL, &found) == 0;
    if (confined)
        snprintf(path, size, "%s", found.gl_pathv[0]);
    globfree(&found);
    return confined;
}

/* No kernel driver is behind the nodes, so ENXIO shows that the file and the device cgroup both let us through. */
static bool may_open(const char *format, unsigned minor) {
    char path[64];
    snprintf(path, sizeof path, format, minor);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 ? close(fd) == 0 : errno == ENXIO;
}

bool gpu_is_visible(const struct sim_gpu *gpu) { return !confined || may_open("/dev/nvidia%u", gpu->minor); }

bool compute_is_visible(const struct sim_gpu *gpu, const struct sim_instance *instance, unsigned compute) {
    enum { MONITOR = 2, FIRST = 3, PER_INSTANCE = 1 + SIM_MAX_COMPUTES, PER_GPU = PER_INSTANCE * SIM_MAX_INSTANCES };
    const char *node = "/dev/nvidia-caps/nvidia-cap%u";
    unsigned access = FIRST + PER_GPU * gpu->minor + PER_INSTANCE * (instance - gpu->instances);
    return instance->computes[compute].serial &&
           (!confined || may_open(node, MONITOR) || (may_open(node, access) && may_open(node, access + 1 + compute)));
}

/* GPU_SIMULATOR_STATE, or else the nearest simulator.state in a directory above this library, or else the firmware. */
bool find_state(char *path, size_t size) {
    const char *chosen = getenv("GPU_SIMULATOR_STATE");
    if (chosen)
        return (size_t)snprintf(path, size, "%s", chosen) < size;
    Dl_info self;
    char directory[PATH_MAX];
    if (!dladdr(&confined, &self) || !realpath(self.dli_fname, directory))
        return false;
    for (char *slash; (slash = strrchr(directory, '/'));) {
        *slash = '\0';
        if ((size_t)snprintf(path, size, "%s/simulator.state", directory) < size && access(path, R_OK) == 0)
            return true;
    }
    return find_firmware(path, size);
}

/* The firmware is mounted read-only. The persistence daemon's socket is not, so that is the link to this file. */
int open_cuda_state(int mode) {
    char state[PATH_MAX], path[PATH_MAX + 16];
    if (!find_state(state, sizeof state))
        return -1;
    const char *slash = strrchr(state, '/');
    snprintf(path, sizeof path, "%.*ssimulator.cuda", slash ? (int)(slash + 1 - state) : 0, state);
    return open(confined ? "/run/nvidia-persistenced/socket" : path, mode | O_CLOEXEC);
}

bool byte_is_locked(int fd, unsigned offset) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = offset, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

unsigned read_accounts(unsigned gpu, int instance, struct sim_account accounts[SIM_MAX_ACCOUNTS]) {
    int fd = open_cuda_state(O_RDONLY);
    if (fd < 0)
        return 0;
    ssize_t count = read(fd, accounts, SIM_MAX_ACCOUNTS * sizeof *accounts) / (ssize_t)sizeof *accounts;
    unsigned kept = 0;
    for (ssize_t i = 0; i < count; i++) {
        bool here = accounts[i].gpu == gpu && (instance < 0 || accounts[i].instance == instance);
        if (here && accounts[i].bytes && byte_is_locked(fd, i))
            accounts[kept++] = accounts[i];
    }
    close(fd);
    return kept;
}

unsigned host_pid(void) { return confined ? 0 : getpid(); }
