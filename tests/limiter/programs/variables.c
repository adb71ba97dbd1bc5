/* Keeps CUDA's functions in variables of the same names, as cuew does.
 *
 * With -DOWNER it defines and fills them. With -DUSER it has `run`, which takes 3Gi twice and prints the results.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#ifdef OWNER
#define VARIABLE
#else
#define VARIABLE extern
#endif

VARIABLE int (*cuInit)(unsigned), (*cuCtxSetCurrent)(void *), (*cuDevicePrimaryCtxRetain)(void **, int);
VARIABLE int (*cuMemAlloc_v2)(void **, size_t), (*cuMemFree_v2)(void *);
VARIABLE int (*cuGetProcAddress)(const char *, void *, int, long);

void fill(const char *how);

#ifdef OWNER
#define FIND(name) name = dlsym(cuda, #name)

void fill(const char *how) {
    static void *volatile table[] = {&cuMemAlloc_v2};
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    FIND(cuInit);
    FIND(cuCtxSetCurrent);
    FIND(cuDevicePrimaryCtxRetain);
    FIND(cuGetProcAddress);
    FIND(cuMemFree_v2);
    if (strcmp(how, "resolver") == 0)
        cuGetProcAddress("cuMemAlloc", &cuMemAlloc_v2, 11030, 0);
    else
        *(void **)table[0] = dlsym(cuda, "cuMemAlloc_v2");
}
#endif

#ifdef USER
int run(const char *how) {
    void *context, *first, *second;
    /* Only a library that has the start files is put right before its first look-up. */
    if (strcmp(how, "unchecked") != 0 && cuMemAlloc_v2)
        return puts("not empty at first");
    fill(how);
    cuInit(0);
    cuDevicePrimaryCtxRetain(&context, 0);
    cuCtxSetCurrent(context);
    printf("%d ", cuMemAlloc_v2(&first, 3ul << 30));
    printf("%d\n", cuMemAlloc_v2(&second, 3ul << 30));
    return cuMemFree_v2(first);
}
#endif

#ifdef PROGRAM
int main(int count, char **arguments) { return run(arguments[count - 1]); }
#endif
