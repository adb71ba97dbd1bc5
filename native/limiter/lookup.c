/* Gives out the wrappers to programs that look CUDA's and NVML's functions up. Always built with optimisation. */
#include <dlfcn.h>

#include "loader.h"
#include "real.h"

#define ADDRESS(name, parameters) name,
static void *const wrappers[] = {WRAPPED(ADDRESS)};
enum { WRAPPER_COUNT = sizeof wrappers / sizeof *wrappers };

static int wrapper_named(const char *name) {
    bool likely = (name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v');
    for (int function = 0; likely && function < WRAPPER_COUNT; function++)
        if (same_text(name, function_names[function]))
            return function;
    return -1;
}

/* The loader is asked last, so that dlerror tells of the program's own search. */
static void *look_up_wrapped(void *handle, enum function function) {
    void *real = genuine(function), *wrapper = wrappers[function];
    void *found = handle == RTLD_NEXT ? wrapper : next_dlsym()(handle, function_names[function]);
    if (found != wrapper || real)
        return found && found == real ? wrapper : found;
    found = hidden_by_wrapper(function);
    /* Before glibc 2.24, a search by RTLD_NEXT fails without an error. One in libc gives the program its error. */
    void *(*open)(const char *, int) = found || handle == RTLD_NEXT ? NULL : system_function("dlopen");
    void *libc = open ? open("libc.so.6", RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return libc ? next_dlsym()(libc, function_names[function]) : found;
}

EXPORTED void *dlsym(void *handle, const char *name) {
    dlsym_function *next = next_dlsym();
    if (!next)
        return NULL;
    int function = wrapper_named(name);
    if (function >= 0 && !(handle == RTLD_NEXT && (genuine(function) || hidden_by_wrapper(function))))
        return look_up_wrapped(handle, function);
    /* This must be a tail call: RTLD_NEXT and RTLD_DEFAULT go by the return address. */
    return next(handle, name);
}

/* By address, so that a version with a signature that is unknown here passes through. */
static CUresult swap(CUresult status, void **address) {
    for (int function = 0; status == CUDA_SUCCESS && address && *address && function < WRAPPER_COUNT; function++)
        if (*address == __atomic_load_n(&real_functions[function], __ATOMIC_ACQUIRE)) {
            *address = wrappers[function];
            break;
        }
    return status;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
    return swap(REAL(cuGetProcAddress)(name, address, version, flags), address);
}

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *outcome) {
    return swap(REAL(cuGetProcAddress_v2)(name, address, version, flags, outcome), address);
}

/* Without this, a program built with AddressSanitizer refuses to start behind any preloaded library. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
