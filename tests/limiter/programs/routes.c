/* Takes 3Gi twice by each route to CUDA, and prints the route with the two results. It is linked to libcuda. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "functions.h"

#define SIZE ((size_t)3 << 30)
CUresult cuInit(unsigned), cuCtxSetCurrent(CUcontext);

static void start(void) {
    CUcontext context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
}

/* A function without a stream ignores the third argument. */
static void try(const char *route, void *function) {
    CUresult (*allocate)(CUdeviceptr *, size_t, CUstream) = function;
    CUdeviceptr first = 0, second = 0;
    int results[] = {allocate(&first, SIZE, NULL), allocate(&second, SIZE, NULL)};
    printf("%s %d %d\n", route, results[0], results[1]);
    fflush(stdout);
    cuMemFree_v2(first);
    cuMemFree_v2(second);
    cuCtxSynchronize();
}

static void *resolved(__typeof__(&cuGetProcAddress_v2) resolver, const char *name, int version, int flags) {
    void *address = NULL;
    resolver(name, &address, version, flags, NULL);
    return address;
}

int main(int count, char **arguments) {
    if (count > 1) {
        start();
        try("exec", cuMemAlloc_v2);
        return 0;
    }
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *second = dlsym(cuda, "cuGetProcAddress_v2");
    size_t total;
    cuDeviceTotalMem_v2(&total, 0);
    if (fork() == 0) {
        start();
        try("fork", cuMemAlloc_v2);
        return 0;
    }
    wait(NULL);
    start();
    try("linked", cuMemAlloc_v2);
    try("linked-per-thread", cuMemAllocAsync_ptsz);
    try("handle", dlsym(cuda, "cuMemAlloc_v2"));
    try("program", dlsym(dlopen(NULL, RTLD_NOW), "cuMemAlloc_v2"));
    try("default", dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    try("next", dlsym(RTLD_NEXT, "cuMemAlloc_v2"));
    try("first-resolver", resolved(dlsym(cuda, "cuGetProcAddress"), "cuMemAlloc", 11030, 0));
    try("second-resolver", resolved(second, "cuMemAlloc", 12000, 0));
    try("resolved-per-thread", resolved(second, "cuMemAllocAsync", 12000, 2));
    try("resolved-resolver", resolved(resolved(second, "cuGetProcAddress", 12000, 0), "cuMemAlloc", 12000, 0));
    CUdeviceptr left_behind;
    cuMemAlloc_v2(&left_behind, SIZE);
    return execl(arguments[0], arguments[0], "again", NULL);
}
