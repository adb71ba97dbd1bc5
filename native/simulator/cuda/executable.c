/* Executable graphs. One is a copy of its graph as it was, and a launch is one piece of work. */
#include "memory.h"

struct executable {
    struct object object;
    uint64_t nanoseconds;
    bool auto_free;
    struct arena *arena; /* NULL without memory nodes */
    struct demand demand;
};

CUresult cuGraphInstantiateWithFlags(CUgraphExec *handle, CUgraph graph_handle, unsigned long long flags) {
    ENTER_CONTEXT();
    const struct graph *graph = object_find(GRAPH, graph_handle);
    REQUIRE(handle && graph && !(flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD), INVALID_VALUE);
    struct arena *arena = graph->arena;
    REQUIRE(!arena || !arena->instantiated, NOT_SUPPORTED);
    struct executable *executable = object_new(EXECUTABLE, sizeof *executable, NULL);
    executable->nanoseconds = graph_duration(graph);
    executable->auto_free = flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    if ((executable->arena = arena)) {
        arena->instantiated = true;
        arena->references++;
        executable->demand = arena->demand;
        executable->demand.kept = ranges_copy(&arena->demand.kept);
        executable->demand.foreign = ranges_copy(&arena->demand.foreign);
    }
    *handle = executable->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate_v2(CUgraphExec *handle, CUgraph graph, CUgraphNode *culprit, char *log, size_t log_size) {
    if (culprit)
        *culprit = NULL;
    if (log && log_size)
        *log = '\0';
    return cuGraphInstantiateWithFlags(handle, graph, 0);
}

CUresult cuGraphInstantiate(CUgraphExec *handle, CUgraph graph, CUgraphNode *culprit, char *log, size_t log_size) {
    return cuGraphInstantiate_v2(handle, graph, culprit, log, log_size);
}

/* Its allocations stay live, and the cache keeps its memory. */
CUresult cuGraphExecDestroy(CUgraphExec handle) {
    ENTER();
    struct executable *executable = object_find(EXECUTABLE, handle);
    REQUIRE(executable, INVALID_VALUE);
    if (executable->arena) {
        executable->arena->instantiated = false;
        arena_release(executable->arena);
    }
    free(executable->demand.kept.items);
    free(executable->demand.foreign.items);
    object_delete(executable);
    return CUDA_SUCCESS;
}

/* The graph's own allocations from an earlier launch are part of its footprint. */
static uint64_t needed(const struct demand *demand, const struct device *device) {
    uint64_t bytes = demand->footprint[device->ordinal];
    FOR_RANGES(kept, &demand->kept)
        if (kept->value == device && allocation_at(kept->start))
            bytes -= allocation_at(kept->start)->bytes;
    return bytes;
}

static CUresult upload_memory(const struct demand *demand) {
    struct device *device;
    for (int i = 0; (device = device_at(i)); i++)
        if (demand->footprint[i] && !graph_memory_grow(device, needed(demand, device))) {
            pools_give_up(device);
            REQUIRE(graph_memory_grow(device, needed(demand, device)), OUT_OF_MEMORY);
        }
    return CUDA_SUCCESS;
}

/* After an upload, for the launch that is the last thing in `stream`. */
static void launch_memory(struct arena *arena, const struct demand *demand, const struct stream *stream) {
    FOR_RANGES(kept, &demand->kept)
        allocation_free(kept->start, stream);
    for (int i = 0; device_at(i); i++)
        if (demand->footprint[i])
            graph_memory_use(device_at(i), demand->footprint[i], stream->last);
    FOR_RANGES(foreign, &demand->foreign)
        allocation_free(foreign->start, stream);
    FOR_RANGES(kept, &demand->kept) {
        struct allocation allocation = {.bytes = kept->size, .arena = arena, .device = kept->value};
        allocation_add(kept->start, kept->size, allocation);
        graph_memory_take(arena, allocation.device, kept->size);
    }
}

static CUresult upload(CUstream fallback, CUgraphExec handle, CUstream stream_handle) {
    ENTER();
    struct stream *stream;
    TRY(stream_use(fallback, stream_handle, &stream) ?: capture_refuse(stream));
    const struct executable *executable = object_find(EXECUTABLE, handle);
    REQUIRE(executable, INVALID_VALUE);
    return upload_memory(&executable->demand);
}

static CUresult launch(CUstream fallback, CUgraphExec handle, CUstream stream_handle) {
    ENTER();
    struct stream *stream;
    TRY(stream_use_queue(fallback, stream_handle, &stream) ?: capture_refuse(stream));
    const struct executable *executable = object_find(EXECUTABLE, handle);
    REQUIRE(executable, INVALID_VALUE);
    const struct demand *demand = &executable->demand;
    FOR_RANGES(kept, &demand->kept)
        REQUIRE(executable->auto_free || !allocation_at(kept->start), INVALID_VALUE);
    FOR_RANGES(foreign, &demand->foreign)
        REQUIRE(allocation_at(foreign->start) && allocation_at(foreign->start)->arena, INVALID_VALUE);
    TRY(upload_memory(demand));
    stream_submit(stream, executable->nanoseconds, 0);
    launch_memory(executable->arena, demand, stream);
    return CUDA_SUCCESS;
}

static CUresult instantiate(CUstream fallback, CUgraphExec *handle, CUgraph graph,
                            CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    REQUIRE(parameters, INVALID_VALUE);
    parameters->hErrNode_out = NULL;
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    TRY(cuGraphInstantiateWithFlags(handle, graph, parameters->flags & ~CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD));
    if (parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD) {
        CUresult status = upload(fallback, *handle, parameters->hUploadStream);
        if (status) {
            cuGraphExecDestroy(*handle);
            *handle = NULL;
            return status;
        }
    }
    parameters->result_out = CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return CUDA_SUCCESS;
}

WITH_PTSZ(cuGraphUpload, (CUgraphExec executable, CUstream stream), upload, executable, stream)
WITH_PTSZ(cuGraphLaunch, (CUgraphExec executable, CUstream stream), launch, executable, stream)
WITH_PTSZ(cuGraphInstantiateWithParams, (CUgraphExec *handle, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters),
          instantiate, handle, graph, parameters)
