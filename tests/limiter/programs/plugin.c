/* Has `run`, which takes 3Gi twice and prints the results. It is linked to libcuda, and may also look CUDA up. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "functions.h"

CUresult cuInit(unsigned), cuCtxSetCurrent(CUcontext);

static CUresult allocate(const char *how) {
    CUdeviceptr pointer;
    size_t size = (size_t)3 << 30;
    if (strcmp(how, "linked") == 0)
        return cuMemAlloc_v2(&pointer, size);
    return ((__typeof__(&cuMemAlloc_v2))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2"))(&pointer, size);
}

int run(const char *how) {
    CUcontext context;
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    printf("%d ", allocate(how));
    printf("%d\n", allocate(how));
    return fflush(stdout);
}

#ifdef PROGRAM
int main(int count, char **arguments) { return run(arguments[count - 1]); }
#endif
