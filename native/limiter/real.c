#include "real.h"

#include <dlfcn.h>

#include "loader.h"

#define NAME(name, parameters) #name,
const char *const function_names[FUNCTION_COUNT] = {FUNCTIONS(NAME)};
void *real_functions[FUNCTION_COUNT];

struct library {
    const char *soname;
    void *handle;
};
static struct library cuda = {"libcuda.so.1", NULL}, nvml = {"libnvidia-ml.so.1", NULL};

static struct library *library_of(enum function function) { return function_names[function][0] == 'c' ? &cuda : &nvml; }

/* CUDA reads 3 as "not initialised", and NVML as "not supported". */
static int absent(void) { return CUDA_ERROR_NOT_INITIALIZED; }

/* The handle is never closed, so the addresses stay good when the program closes its own. */
static bool open_library(struct library *library, int flags) {
    if (__atomic_load_n(&library->handle, __ATOMIC_ACQUIRE))
        return true;
    void *(*open)(const char *, int) = system_function("dlopen");
    char *(*clear_error)(void) = system_function("dlerror");
    if (!open || !clear_error)
        return false;
    void *handle = open(library->soname, RTLD_LAZY | flags);
    for (enum function function = 0; handle && function < FUNCTION_COUNT; function++)
        if (library_of(function) == library) {
            void *address = next_dlsym()(handle, function_names[function]);
            __atomic_store_n(&real_functions[function], address ? address : (void *)absent, __ATOMIC_RELEASE);
        }
    clear_error();
    if (handle)
        __atomic_store_n(&library->handle, handle, __ATOMIC_RELEASE);
    return handle != NULL;
}

void *genuine(enum function function) {
    void *address = open_library(library_of(function), RTLD_NOLOAD) ? real_function(function) : NULL;
    return address == (void *)absent ? NULL : address;
}

void *hidden_by_wrapper(enum function function) {
    /* volatile, since after a tail call the search would start from whoever called this library. */
    void *volatile address = next_dlsym() ? next_dlsym()(RTLD_NEXT, function_names[function]) : NULL;
    return address;
}

void *beside_cuda(const char *name) {
    void *address = next_dlsym()(RTLD_DEFAULT, name);
    return address ? address : open_library(&cuda, RTLD_NOLOAD) ? next_dlsym()(cuda.handle, name) : NULL;
}

/* Frameworks have stubs with CUDA's names that load libcuda at the first call. A wrapper may stand in their way. */
void *find_real(enum function function) {
    if (open_library(library_of(function), RTLD_NOLOAD))
        return real_function(function);
    void *stub = hidden_by_wrapper(function);
    return stub ? stub : open_library(library_of(function), 0) ? real_function(function) : (void *)absent;
}
