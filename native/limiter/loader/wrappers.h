/* The wrappers, by the names of the functions that they stand for. */
#pragma once

#include "functions.h"

#define ONE_MORE(name, parameters) +1
enum { WRAPPER_COUNT = WRAPPED(ONE_MORE) };

#pragma GCC visibility push(hidden)
extern void *const wrappers[WRAPPER_COUNT];

/* -1 if no wrapper has that name. */
int wrapper_named(const char *name);
#pragma GCC visibility pop

static inline int is_cudas_name(const char *name) {
    return name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

/* Whether it begins as CUDA's and NVML's names do. */
static inline int is_nvidias_name(const char *name) {
    return is_cudas_name(name) || (name[0] == 'n' && name[1] == 'v' && name[2] == 'm' && name[3] == 'l');
}
