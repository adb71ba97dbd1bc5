/* share.h for C. That file has only what cffi can read. */
#pragma once

#include <stdint.h>

#include "share.h"
