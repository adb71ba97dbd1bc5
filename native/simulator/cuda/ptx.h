/* Kernels that compute: PTX without branches, on unsigned integers. */
#pragma once

#include "device.h"

/* Of the image's global arrays of bytes. */
uint64_t ptx_variable_bytes(const char *image);
/* One allocation, for the caller to free. NULL if `image` is not PTX, or the kernel is not of that kind. */
struct program *ptx_compile(const char *image, const char *name);
/* Runs each thread of a grid of one dimension, at once. False if one reaches memory that is not allocated. */
bool ptx_run(const struct program *program, const CUlaunchConfig *shape, void **parameters, const struct device *device);
