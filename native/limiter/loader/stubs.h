/* Every call to libcuda goes through a stub, so that the limiter sees it whether or not it knows the function. */
#pragma once

#include <stdbool.h>

#include "functions.h"
#include "share_layout.h"

#define STUB_BYTES 16
#define STUB_COUNT 2048 /* libcuda has fewer than half as many functions */

enum call_kind { PLAIN_CALL, TAKES_MEMORY, FINDS_KERNEL, SHARES_MEMORY, FINDS_MANAGED_MEMORY };

struct stub {
    void *target;
    enum call_kind kind;
};

#pragma GCC visibility push(hidden)
/* By number. The first lead to the wrappers of CUDA's functions, in their order. */
extern struct stub stubs[STUB_COUNT];
extern char stub_code[STUB_COUNT][STUB_BYTES];
/* The first that the process has met of those that last, or 0. */
extern enum share_obstacle lasting_obstacle;

/* For a function of libcuda that has no wrapper. One address always gets the same stub. */
void *stub_for(const char *name, void *address);
bool is_code_of_libcuda(const void *address);
/* What the first libcuda that is loaded exports under that name. NULL if there is none. */
void *exported_by_libcuda(const char *name);
void note_obstacle(enum share_obstacle obstacle);
#pragma GCC visibility pop
