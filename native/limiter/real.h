/* The functions of NVIDIA's own libraries. */
#pragma once

#include <stdbool.h>

#include "functions.h"

#pragma GCC visibility push(hidden)
extern void *real_functions[FUNCTION_COUNT];
extern const char *const function_names[FUNCTION_COUNT];

/* Its address in NVIDIA's library. NULL if that is not loaded, or is too old to have it. */
void *genuine(enum function function);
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
