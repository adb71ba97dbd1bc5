/* Arrays take the bytes of their elements, with no padding for tiles. */
#pragma once

#include "memory.h"

void arrays_drop(const struct context *context);
