/* The pool that a stream's asynchronous allocations come from. Asking CUDA takes four calls, so it is remembered. */
#pragma once

#include "pools.h"

/* NULL for a pool whose memory is not limited. */
struct pool *pool_of_stream(CUstream stream);
/* Before it is destroyed, since another stream may then be given the same handle. */
void forget_pool_of_stream(CUstream stream);
/* For callers that hold the books, when a device's pool changes or a context ends. */
void forget_pools_of_streams(void);
