/* What every simulated CUDA function stands on. All that is private to the process is under one lock. */
#pragma once

#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "../../nvidia_types.h"
#include "../state.h"

#define MIB (1ull << 20)
#define PAGE (2 * MIB)
#define LARGEST (1ull << 44) /* of any size asked for, so that no sum overflows */

#define REQUIRE(condition, error) \
    if (!(condition))             \
    return CUDA_ERROR_##error

#define TRY(call)                           \
    for (CUresult failed = (call); failed;) \
    return failed

/* Holds the lock until the function returns, but for the time spent in driver_sleep. */
#define ENTER()                                                             \
    bool entered __attribute__((cleanup(driver_leave))) = driver_enter(); \
    REQUIRE(entered, NOT_INITIALIZED)

/* Defines `name` and `name`_ptsz, which differ in the default stream that they hand to `body` first. */
#define WITH_PTSZ(name, parameters, body, ...)                                \
    CUresult name parameters { return body(CU_STREAM_LEGACY, __VA_ARGS__); } \
    CUresult name##_ptsz parameters { return body(CU_STREAM_PER_THREAD, __VA_ARGS__); }

static inline uint64_t round_up(uint64_t size, uint64_t step) { return (size + step - 1) / step * step; }

/* Calls `start` unless it has succeeded before. Until then, ENTER fails. */
CUresult driver_start(CUresult (*start)(void));
/* It waits until the process is running, which after a failed checkpoint or restore is for ever. */
bool driver_enter(void);
bool driver_enter_even_if_locked(void);
extern CUprocessState process_state;
void driver_leave(const bool *entered);
/* For less than a second. */
void driver_sleep(uint64_t nanoseconds);
/* Unlike a pthread_t, never used again. */
uint64_t this_thread(void);
void *must(void *allocated);
