/* With LIBRARY, a libcuda whose one function takes all that a stub passes on. Else a program that calls it two ways. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#define PARAMETERS                                                                                                    \
    long a, float x, int b, long c, long d, long e, long f, long g, long h, double y, long i, long j, long k, long l, \
        long m, long n, int o, long p, long q, long r, float z
#define ARGUMENTS 1, 0.5f, 2, 3, 4, 5, 6, 7, 8, 1.5, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 2.5f

int cuWidest(PARAMETERS);

#ifdef LIBRARY
int cuWidest(PARAMETERS) {
    Dl_info caller;
    dladdr(__builtin_return_address(0), &caller);
    printf("%ld %d %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %ld %d %ld %ld %ld %g %g %g from %s\n", a, b, c, d, e, f,
           g, h, i, j, k, l, m, n, o, p, q, r, x, y, z, strrchr(caller.dli_fname, '/') + 1);
    return 600;
}
#else
int main(void) {
    __typeof__(&cuWidest) found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuWidest");
    return cuWidest(ARGUMENTS) + found(ARGUMENTS) != 1200;
}
#endif
