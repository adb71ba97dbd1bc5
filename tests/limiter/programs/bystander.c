/* A program that never uses CUDA. It prints what a preloaded library might change.
 *
 * With -DLINK=n it is instead a library in a chain, each of which finds the next by RTLD_NEXT.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#ifdef LINK
int chain(void) {
    int (*next)(void) = dlsym(RTLD_NEXT, "chain");
    return (next ? 10 * next() : 0) + LINK;
}

#if LINK == 3
/* Loaded privately, it can be found only from within. */
int secret(void) { return dlsym(RTLD_DEFAULT, "secret") != NULL; }
#endif
#else
int chain(void);

static void look_up(const char *where, void *handle, const char *name) {
    void *found = dlsym(handle, name);
    printf("%s %s: found %d, error %d\n", where, name, found != NULL, dlerror() != NULL);
}

int main(int count, char **arguments) {
    printf("errno %d, chain %d\n", errno, chain());
    const char *names[] = {"printf", "missing", "cuMemAlloc_v2", "cuInit", "nvmlDeviceGetMemoryInfo", ""};
    for (unsigned index = 0; index < sizeof names / sizeof *names; index++) {
        look_up("default", RTLD_DEFAULT, names[index]);
        look_up("next", RTLD_NEXT, names[index]);
        look_up("program", dlopen(NULL, RTLD_NOW), names[index]);
        look_up("libc", dlopen("libc.so.6", RTLD_NOW), names[index]);
    }
    int (*secret)(void) = dlsym(dlopen(arguments[count - 1], RTLD_NOW | RTLD_LOCAL), "secret");
    printf("secret %d, next descriptor %d\n", secret(), dup(0));
    return 0;
}
#endif
