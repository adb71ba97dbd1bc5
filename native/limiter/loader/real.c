/* A program may try several copies of a library, and close those that fail to initialise. So the limiter holds none
 * open until one is initialised, and then calls that one for good.
 */
#include "loader/real.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

#include "loader/loader.h"

#define NAME(name, parameters) #name,
const char *const function_names[FUNCTION_COUNT] = {FUNCTIONS(NAME)};
void *real_functions[FUNCTION_COUNT];

struct library {
    const char *soname;
    const char *device_count; /* a function that fails until the library is initialised */
    void *initialised;        /* never closed, so the addresses stay good when the program closes its own handle */
    void *latest;             /* the copy in which the program last found a function. It may be gone */
    bool is_bound;            /* once `real_functions` has all of the initialised copy's */
};
static struct library cuda = {.soname = CUDA_SONAME, .device_count = "cuDeviceGetCount"};
static struct library nvml = {.soname = NVML_SONAME, .device_count = "nvmlDeviceGetCount_v2"};

static struct library *library_of(enum function function) { return function_names[function][0] == 'c' ? &cuda : &nvml; }

static bool is_bound(const struct library *library) { return __atomic_load_n(&library->is_bound, __ATOMIC_ACQUIRE); }

/* CUDA reads 3 as "not initialised", and NVML as "not supported". */
static int absent(void) { return CUDA_ERROR_NOT_INITIALIZED; }

/* Leaves no error for the program's dlerror. */
static void *address_in(void *copy, const char *name) {
    void *address = next_dlsym()(copy, name);
    if (!address)
        SYSTEM(dlerror)();
    return address;
}

static void *open_path(const char *path, int flags) {
    void *copy = next_dlsym() ? SYSTEM(dlopen)(path, RTLD_LAZY | flags) : NULL;
    if (!copy && next_dlsym())
        SYSTEM(dlerror)();
    return copy;
}

static void close_copy(void *copy) {
    if (copy)
        SYSTEM(dlclose)(copy);
}

struct search {
    const char *soname;
    int to_skip;
    char *path;
};

static bool note_path(const struct object *object, void *data) {
    struct search *search = data;
    if (!same_text(object->soname, search->soname) || search->to_skip--)
        return false;
    snprintf(search->path, PATH_MAX, "%s", object->path);
    return true;
}

/* A new handle on one of the copies that are loaded. NULL after the last. */
static void *open_copy(const struct library *library, int index) {
    char path[PATH_MAX];
    if (visit_objects(note_path, &(struct search){library->soname, index, path}))
        return open_path(path, RTLD_NOLOAD);
    return NULL;
}

static bool has_several_copies(const struct library *library) {
    void *second = open_copy(library, 1);
    close_copy(second);
    return second != NULL;
}

static bool is_initialised(const struct library *library, void *copy) {
    int (*count_devices)(int *) = address_in(copy, library->device_count);
    int count = 0;
    return count_devices && count_devices(&count) == 0 && count > 0;
}

/* Takes over the handle. Threads that race here all write the addresses of the first one's copy. */
static void bind_to(struct library *library, void *copy) {
    void *first = NULL;
    if (!__atomic_compare_exchange_n(&library->initialised, &first, copy, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
        close_copy(copy);
        copy = first;
    }
    for (enum function function = 0; function < FUNCTION_COUNT; function++)
        if (library_of(function) == library) {
            void *address = address_in(copy, function_names[function]);
            __atomic_store_n(&real_functions[function], address ? address : (void *)absent, __ATOMIC_RELEASE);
        }
    __atomic_store_n(&library->is_bound, true, __ATOMIC_RELEASE);
}

static void bind_if_initialised(struct library *library) {
    void *copy;
    for (int index = 0; !is_bound(library) && (copy = open_copy(library, index)); index++)
        if (is_initialised(library, copy))
            bind_to(library, copy);
        else
            close_copy(copy);
}

/* For look-ups, which a profiler also makes from within cuInit: CUDA is called only if there is a choice to make. */
static void choose_among_copies(struct library *library) {
    if (!is_bound(library) && has_several_copies(library))
        bind_if_initialised(library);
}

/* A new handle on the copy that calls go to until one is initialised. NULL if none is loaded. */
static void *open_latest(const struct library *library) {
    void *copy;
    for (int index = 0; (copy = open_copy(library, index)); index++) {
        if (copy == __atomic_load_n(&library->latest, __ATOMIC_RELAXED))
            return copy;
        close_copy(copy);
    }
    return open_path(library->soname, RTLD_NOLOAD);
}

/* NULL if no copy is loaded, and `absent` if the copy is too old to have it. */
static void *loaded_function(enum function function) {
    const struct library *library = library_of(function);
    if (is_bound(library))
        return real_function(function);
    void *copy = open_latest(library);
    if (!copy)
        return NULL;
    void *address = address_in(copy, function_names[function]);
    close_copy(copy);
    return address ? address : (void *)absent;
}

bool is_available(enum function function) {
    void *address = loaded_function(function);
    return address && address != (void *)absent;
}

bool is_genuine(enum function function, const void *address) {
    struct library *library = library_of(function);
    choose_among_copies(library);
    void *copy;
    for (int index = 0; !is_bound(library) && (copy = open_copy(library, index)); index++) {
        bool is_its = address_in(copy, function_names[function]) == address;
        if (is_its)
            __atomic_store_n(&library->latest, copy, __ATOMIC_RELAXED);
        close_copy(copy);
        if (is_its)
            return true;
    }
    return loaded_function(function) == address;
}

static bool is_copy(const struct object *object, void *library) {
    return same_text(object->soname, ((const struct library *)library)->soname);
}

bool is_in_library_of(enum function function, const void *code) {
    return visit_object_at(code, is_copy, library_of(function));
}

int cuda_function_at(const void *address, int count) {
    void *copy = is_bound(&cuda) ? NULL : open_latest(&cuda);
    int found = -1;
    for (int function = 0; found < 0 && function < count; function++) {
        void *known = __atomic_load_n(&real_functions[function], __ATOMIC_ACQUIRE);
        if (library_of(function) == &cuda && address == (copy ? next_dlsym()(copy, function_names[function]) : known))
            found = function;
    }
    close_copy(copy); /* which also clears the error of a name that is missing */
    return found;
}

void *hidden_by_wrapper(enum function function) {
    /* volatile, since after a tail call the search would start from whoever called this library. */
    void *volatile address = next_dlsym() ? next_dlsym()(RTLD_NEXT, function_names[function]) : NULL;
    return address;
}

void *beside_cuda(const char *name) {
    void *address = next_dlsym()(RTLD_DEFAULT, name);
    void *copy = __atomic_load_n(&cuda.initialised, __ATOMIC_ACQUIRE);
    return address || !copy ? address : next_dlsym()(copy, name);
}

/* Frameworks have stubs with CUDA's names that load libcuda at the first call. A wrapper may stand in their way. */
void *find_real(enum function function) {
    struct library *library = library_of(function);
    if (function == FN_cuGetProcAddress || function == FN_cuGetProcAddress_v2)
        choose_among_copies(library);
    else
        bind_if_initialised(library);
    void *address = loaded_function(function);
    if (!address)
        address = hidden_by_wrapper(function);
    if (!address && open_path(library->soname, 0))
        address = loaded_function(function);
    return address ? address : (void *)absent;
}
