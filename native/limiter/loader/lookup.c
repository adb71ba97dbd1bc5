/* Gives out the wrappers to programs that look CUDA's and NVML's functions up. Always built with optimisation. */
#include <dlfcn.h>

#include "loader/loader.h"
#include "loader/real.h"
#include "loader/references.h"
#include "loader/wrappers.h"

/* A search that fails comes last, so that dlerror tells the program of it. */
static void *look_up_wrapped(void *handle, enum function function) {
    const char *name = function_names[function];
    void *wrapper = wrappers[function];
    void *found = handle == RTLD_NEXT ? wrapper : next_dlsym()(handle, name);
    if (found != wrapper)
        return found && is_genuine(function, found) ? wrapper : found;
    found = hidden_by_wrapper(function);
    if (is_available(function) && !is_variable(found, name)) {
        SYSTEM(dlerror)();
        return wrapper;
    }
    if (found || handle == RTLD_NEXT)
        return hidden_by_wrapper(function);
    /* Before glibc 2.24, a search by RTLD_NEXT fails without an error. One in libc gives the program its error. */
    return next_dlsym()(SYSTEM(dlopen)("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), name);
}

EXPORTED void *dlsym(void *handle, const char *name) {
    dlsym_function *next = next_dlsym();
    if (!next)
        return NULL;
    int function = wrapper_named(name);
    const void *caller = __builtin_return_address(0);
    if (function >= 0 && !is_in_library_of(function, caller)) {
        correct_references_of_caller(caller, name);
        if (handle != RTLD_NEXT || !(is_available(function) || hidden_by_wrapper(function)))
            return look_up_wrapped(handle, function);
    }
    /* This must be a tail call: RTLD_NEXT and RTLD_DEFAULT go by the return address. */
    return next(handle, name);
}

/* By address, so that a version with a signature that is unknown here passes through. */
static CUresult swap(CUresult status, void **address) {
    int function = status == CUDA_SUCCESS && address && *address ? cuda_function_at(*address, WRAPPER_COUNT) : -1;
    if (function >= 0)
        *address = wrappers[function];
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
