/* Gives wrappers and stubs to programs that look CUDA's and NVML's functions up. Always built with optimisation. */
#include <dlfcn.h>

#include "loader/loader.h"
#include "loader/real.h"
#include "loader/references.h"
#include "loader/stubs.h"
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

/* NULL if the search must be the caller's own. If that can find libcuda's function, its calls go unseen. */
static void *look_up_stub(void *handle, const char *name) {
    void *found = handle == RTLD_NEXT ? NULL : next_dlsym()(handle, name);
    if (is_code_of_libcuda(found))
        return stub_for(name, found);
    if (!found && (handle == RTLD_NEXT || handle == RTLD_DEFAULT) && exported_by_libcuda(name))
        note_obstacle(SHARE_UNSEEN_CALLS);
    return NULL;
}

static bool is_nccl(const struct object *object, void *unused __attribute__((unused))) {
    return exported(object, "ncclCommInitRank", STT_FUNC);
}

EXPORTED void *dlsym(void *handle, const char *name) {
    dlsym_function *next = next_dlsym();
    if (!next)
        return NULL;
    int function = wrapper_named(name);
    const void *caller = __builtin_return_address(0);
    bool is_for_cuda = is_cudas_name(name) && !is_in_library_of(FN_cuGetProcAddress, caller);
    /* NCCL has a CUDA runtime of its own, which looks for libcuda only once NCCL is used. */
    if (is_for_cuda && visit_object_at(caller, is_nccl, NULL))
        note_obstacle(SHARE_NCCL);
    if (function >= 0 && !is_in_library_of(function, caller)) {
        correct_references_of_caller(caller, name);
        if (handle != RTLD_NEXT || !(is_available(function) || hidden_by_wrapper(function)))
            return look_up_wrapped(handle, function);
    }
    void *stub = is_for_cuda ? look_up_stub(handle, name) : NULL;
    if (stub)
        return stub;
    /* This must be a tail call: RTLD_NEXT and RTLD_DEFAULT go by the return address. */
    return next(handle, name);
}

/* By address, so that a version with a signature that is unknown here gets no wrapper. */
static CUresult swap(CUresult status, const char *name, void **address) {
    if (status == CUDA_SUCCESS && address && *address) {
        int function = cuda_function_at(*address, WRAPPER_COUNT);
        *address = function >= 0 ? wrappers[function] : stub_for(name, *address);
    }
    return status;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, cuuint64_t flags) {
    return swap(REAL(cuGetProcAddress)(name, address, version, flags), name, address);
}

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *outcome) {
    return swap(REAL(cuGetProcAddress_v2)(name, address, version, flags, outcome), name, address);
}

/* Without this, a program built with AddressSanitizer refuses to start behind any preloaded library. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
