/* Modules and kernels. A kernel takes as many nanoseconds as its first parameter, a uint64_t, says.
 *
 * One that ptx.c understands also computes, unless it is in a graph.
 */
#pragma once

#include "memory.h"

void modules_drop(const struct context *context);
