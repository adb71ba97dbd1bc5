#include "context.h"

__thread struct context_stack stack;

CUcontext context_top(void) { return stack.depth ? stack.handles[stack.depth - 1] : NULL; }

CUresult context_current(struct context **context) {
    CUcontext handle = context_top();
    REQUIRE(handle, INVALID_CONTEXT);
    REQUIRE((*context = object_find(CONTEXT, handle)) && (*context)->active, CONTEXT_IS_DESTROYED);
    return CUDA_SUCCESS;
}
