/* What a program in a container finds. It prints one line for each thing:
 *
 *   probe load LIBRARY...   "loaded", or the loader's error
 *   probe open PATH...      the name of the error, or "opened"
 *   probe nvml              the UUID of each GPU and MIG device
 *   probe cuda              the result of cuInit
 *   probe user              the result of getuid
 *   probe take GIB [keep]   the result of allocating that much, and the GPU's size in MiB. It can keep it until killed
 *   probe use MIB           "written" once it has filled that much with data. It reads that until there is a file
 *                           /dev/shm/rest, and again once there is /dev/shm/wake. After each: "intact" or "changed"
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#define CALL(library, name, types, ...) ((int(*) types)dlsym(library, name))(__VA_ARGS__)

static void *load(const char *name) {
    void *library = dlopen(name, RTLD_NOW);
    if (!library) {
        puts(dlerror());
        exit(1);
    }
    return library;
}

static void print_uuid(void *nvml, void *device) {
    char uuid[96] = "";
    CALL(nvml, "nvmlDeviceGetUUID", (void *, char *, unsigned), device, uuid, sizeof uuid);
    puts(uuid);
}

static int list_devices(void) {
    void *nvml = load("libnvidia-ml.so.1"), *gpu, *partition;
    int status = CALL(nvml, "nvmlInitWithFlags", (unsigned), 0);
    for (unsigned i = 0; !CALL(nvml, "nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), i, &gpu); i++) {
        print_uuid(nvml, gpu);
        for (unsigned m = 0; m < 7; m++)
            if (!CALL(nvml, "nvmlDeviceGetMigDeviceHandleByIndex", (void *, unsigned, void **), gpu, m, &partition))
                print_uuid(nvml, partition);
    }
    return status;
}

static void *start_cuda(void) {
    void *cuda = load("libcuda.so.1"), *context;
    CALL(cuda, "cuInit", (unsigned), 0);
    CALL(cuda, "cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    CALL(cuda, "cuCtxSetCurrent", (void *), context);
    return cuda;
}

/* By the resolver, as NVIDIA's runtime does. */
static int take(size_t gib, int keep) {
    void *cuda = start_cuda(), *pointer;
    int (*allocate)(void **, size_t);
    size_t total = 0;
    CALL(cuda, "cuDeviceTotalMem_v2", (size_t *, int), &total, 0);
    CALL(cuda, "cuGetProcAddress_v2", (const char *, void *, int, long, void *), "cuMemAlloc", &allocate, 12000, 0,
         NULL);
    printf("%d %zu\n", allocate(&pointer, gib << 30), total >> 20);
    fflush(stdout);
    return keep ? pause() : 0;
}

static long data[1 << 17], found[1 << 17]; /* a MiB, whose first word is its number */

static int has_changed(void *cuda, char *pointer, long number) {
    data[0] = number;
    return CALL(cuda, "cuMemcpyDtoH_v2", (void *, char *, size_t), found, pointer + (number << 20), sizeof found) ||
           memcmp(data, found, sizeof found);
}

static void compare(void *cuda, char *pointer, long mib, int changes) {
    for (long number = 0; number < mib; number++)
        changes += has_changed(cuda, pointer, number);
    puts(changes ? "changed" : "intact");
}

static int use(long mib) {
    void *cuda = start_cuda();
    char *pointer;
    int changes = 0;
    setlinebuf(stdout);
    if (getrandom(data, sizeof data, 0) < 0 || CALL(cuda, "cuMemAlloc_v2", (char **, size_t), &pointer, mib << 20))
        return puts("no memory");
    for (data[0] = 0; data[0] < mib; data[0]++)
        CALL(cuda, "cuMemcpyHtoD_v2", (char *, void *, size_t), pointer + (data[0] << 20), data, sizeof data);
    puts("written");
    for (long step = 0; access("/dev/shm/rest", F_OK); step++, usleep(100000))
        changes += has_changed(cuda, pointer, step % mib);
    compare(cuda, pointer, mib, changes);
    while (access("/dev/shm/wake", F_OK))
        usleep(200000);
    compare(cuda, pointer, mib, 0);
    return 0;
}

int main(int count, char **arguments) {
    if (strcmp(arguments[1], "nvml") == 0)
        return list_devices();
    if (strcmp(arguments[1], "take") == 0)
        return take(atoi(arguments[2]), count > 3);
    if (strcmp(arguments[1], "use") == 0)
        return use(atol(arguments[2]));
    if (strcmp(arguments[1], "user") == 0)
        printf("%u\n", getuid());
    if (strcmp(arguments[1], "cuda") == 0)
        printf("%d\n", CALL(load("libcuda.so.1"), "cuInit", (unsigned), 0));
    for (int i = 2; i < count; i++)
        if (strcmp(arguments[1], "load") == 0)
            puts(dlopen(arguments[i], RTLD_NOW) ? "loaded" : dlerror());
        else
            puts(open(arguments[i], O_RDONLY) < 0 ? strerrorname_np(errno) : "opened");
    return 0;
}
