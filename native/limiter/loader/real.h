/* The functions of NVIDIA's own libraries. */
#pragma once

#include <stdbool.h>

#include "functions.h"

#define CUDA_SONAME "libcuda.so.1"
#define NVML_SONAME "libnvidia-ml.so.1"

#pragma GCC visibility push(hidden)
/* Empty until the program has initialised the library. */
extern void *real_functions[FUNCTION_COUNT];
extern const char *const function_names[FUNCTION_COUNT];

/* Whether NVIDIA's library is loaded, and new enough to have it. */
bool is_available(enum function function);
/* Whether the program, which has found this address under the function's name, may have the wrapper instead. */
bool is_genuine(enum function function, const void *address);
/* Whether that code is in a copy of the function's own library, which may pass its calls on to another copy. */
bool is_in_library_of(enum function function, const void *code);
/* The one of the first `count` functions that has this address in libcuda. -1 if none has. */
int cuda_function_at(const void *address, int count);
/* What the program would have found if the limiter did not export that name. */
void *hidden_by_wrapper(enum function function);
/* Any function that libcuda or its dependencies have. */
void *beside_cuda(const char *name);
void *find_real(enum function function);
#pragma GCC visibility pop

static inline void *real_function(enum function function) {
    void *known = __atomic_load_n(&real_functions[function], __ATOMIC_ACQUIRE);
    return __builtin_expect(known != NULL, 1) ? known : find_real(function);
}

/* Always callable: a function that is nowhere to be found fails. */
#define REAL(name) ((__typeof__(&name))real_function(FN_##name))
