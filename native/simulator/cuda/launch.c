/* Modules and kernels. A kernel takes as many nanoseconds as its first parameter, a uint64_t, says.
 *
 * One that ptx.c understands also computes, unless it is in a graph.
 */
#include "memory.h"
#include "ptx.h"

struct module {
    struct object object;
    uint64_t bytes; /* of its variables */
    char ptx[]; /* empty for any other image */
};

struct function {
    struct object object;
    CUmodule module;
    struct program *program; /* or NULL */
    char name[];
};

static void release(void *object) {
    struct module *module = object;
    FOR_EACH(struct function, function, FUNCTION)
        if (function->module == module->object.handle) {
            free(function->program);
            object_delete(function);
        }
    context_give(module->object.context, module->bytes);
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
    ENTER_CONTEXT();
    REQUIRE(handle && image, INVALID_VALUE);
    const char *ptx = strncmp(image, ".version", strlen(".version")) == 0 ? image : "";
    uint64_t bytes = ptx_variable_bytes(ptx);
    REQUIRE(bytes <= LARGEST && context_take(context, bytes), OUT_OF_MEMORY);
    struct module *module = object_new(MODULE, sizeof *module + strlen(ptx) + 1, context);
    module->object.release = release;
    module->bytes = bytes;
    strcpy(module->ptx, ptx);
    *handle = module->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module_handle, const char *name) {
    ENTER();
    REQUIRE(handle && name, INVALID_VALUE);
    const struct module *module = object_find(MODULE, module_handle);
    REQUIRE(module, INVALID_HANDLE);
    FOR_EACH(struct function, known, FUNCTION)
        if (known->module == module_handle && strcmp(known->name, name) == 0) {
            *handle = known->object.handle;
            return CUDA_SUCCESS;
        }
    struct function *function = object_new(FUNCTION, sizeof *function + strlen(name) + 1, module->object.context);
    function->module = module_handle;
    function->program = ptx_compile(module->ptx, name);
    strcpy(function->name, name);
    *handle = function->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetName(const char **name, CUfunction handle) {
    ENTER();
    const struct function *function = object_find(FUNCTION, handle);
    REQUIRE(name && function, INVALID_VALUE);
    *name = function->name;
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule handle) {
    ENTER();
    REQUIRE(object_find(MODULE, handle), INVALID_HANDLE);
    object_delete(object_find(MODULE, handle));
    return CUDA_SUCCESS;
}

static uint64_t duration(void **parameters, void **extra) {
    const void *first = parameters ? *parameters : NULL;
    for (; extra && *extra; extra += 2)
        if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER)
            first = extra[1];
    uint64_t nanoseconds = 0;
    if (first)
        memcpy(&nanoseconds, first, sizeof nanoseconds);
    return nanoseconds;
}

/* An AllReduce or SendRecv kernel first spins, as NCCL's do, for as many ranks as its second parameter says. */
static CUresult launch(CUstream fallback, const CUlaunchConfig *shape, CUfunction handle, void **parameters,
                       void **extra) {
    ENTER();
    REQUIRE(shape && !(parameters && extra), INVALID_VALUE);
    struct stream *stream;
    TRY(stream_use_queue(fallback, shape->hStream, &stream));
    const struct function *function = object_find(FUNCTION, handle);
    REQUIRE(function && function->object.context == stream->object.context, INVALID_HANDLE);
    REQUIRE(shape->gridDimX && shape->gridDimY && shape->gridDimZ, INVALID_VALUE);
    REQUIRE(shape->blockDimX && shape->blockDimY && shape->blockDimZ, INVALID_VALUE);
    if (function->program && parameters && !stream->capture)
        REQUIRE(ptx_run(function->program, shape, parameters, stream->object.context->device), ILLEGAL_ADDRESS);
    bool is_collective = parameters && (strstr(function->name, "AllReduce") || strstr(function->name, "SendRecv"));
    if (stream->capture)
        graph_add(stream->capture->graph, CU_GRAPH_NODE_TYPE_KERNEL)->nanoseconds = duration(parameters, extra);
    else
        stream_submit(stream, duration(parameters, extra), is_collective ? *(const uint64_t *)parameters[1] : 0);
    return CUDA_SUCCESS;
}

#define SHAPE_PARAMETERS                                                                                     \
    unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
        unsigned shared_bytes, CUstream stream
#define SHAPE (&(CUlaunchConfig){grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, NULL, 0})

WITH_PTSZ(cuLaunchKernel, (CUfunction function, SHAPE_PARAMETERS, void **parameters, void **extra),
          launch, SHAPE, function, parameters, extra)
WITH_PTSZ(cuLaunchCooperativeKernel, (CUfunction function, SHAPE_PARAMETERS, void **parameters),
          launch, SHAPE, function, parameters, NULL)
WITH_PTSZ(cuLaunchKernelEx, (const CUlaunchConfig *shape, CUfunction function, void **parameters, void **extra),
          launch, shape, function, parameters, extra)
