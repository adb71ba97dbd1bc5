/* candidates close|keep LIBRARY...: tries each libcuda until one initialises, then takes 3Gi twice from it.
 *
 * With -DREJECTED it is instead a libcuda that does not match the kernel's driver.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef REJECTED
int cuInit(void) { return 803; }
int cuDeviceGetCount(void) { return 3; }
int cuDevicePrimaryCtxRetain(void) { return 3; }
int cuCtxSetCurrent(void) { return 3; }
int cuMemAlloc_v2(void) { return 3; }
int cuMemFree_v2(void) { return 0; }

int cuGetProcAddress(const char *name, void **address) {
    *address = strcmp(name, "cuInit") == 0 ? cuInit : cuMemAlloc_v2;
    return 0;
}
#else
int main(int count, char **arguments) {
    for (int index = 2; index < count; index++) {
        void *cuda = dlopen(arguments[index], RTLD_NOW), *context, *pointer;
        int (*resolve)(const char *, void *, int, long) = dlsym(cuda, "cuGetProcAddress");
        int (*retain)(void **, int) = dlsym(cuda, "cuDevicePrimaryCtxRetain");
        int (*allocate)(void **, size_t) = dlsym(cuda, "cuMemAlloc_v2"), (*resolved)(void **, size_t);
        int (*initialise)(unsigned);
        resolve("cuInit", &initialise, 11030, 0);
        resolve("cuMemAlloc", &resolved, 11030, 0);
        if (initialise(0) != 0) {
            printf("rejected %d, ", allocate(&pointer, 1) != 0);
            if (strcmp(arguments[1], "close") == 0)
                dlclose(cuda);
            continue;
        }
        retain(&context, 0);
        ((int (*)(void *))dlsym(cuda, "cuCtxSetCurrent"))(context);
        printf("%d ", allocate(&pointer, 3ul << 30));
        printf("%d ", allocate(&pointer, 3ul << 30));
        printf("%d\n", resolved(&pointer, 3ul << 30));
        return 0;
    }
    return 1;
}
#endif
