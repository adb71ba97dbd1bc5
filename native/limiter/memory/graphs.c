#include "memory/graphs.h"

#include <stdlib.h>

#include "amounts.h"
#include "memory/pools.h"
#include "state/room.h"

struct range {
    struct pool *pool;
    uint64_t start, end;
};

struct ranges {
    struct range *items;
    size_t count, room;
};

/* What an executable graph needs: of each range only its pool and its length count. */
struct graph_memory {
    struct entry entry;
    struct ranges ranges;
    ptrdiff_t unfreed;     /* its allocation nodes, less its free nodes */
    struct uploads upload; /* its last */
};

static bool add(struct ranges *ranges, struct range range) {
    if (ranges->count == ranges->room) {
        struct range *items = realloc(ranges->items, (2 * ranges->room + 8) * sizeof *items);
        if (!items)
            return false;
        *ranges = (struct ranges){items, ranges->count, 2 * ranges->room + 8};
    }
    ranges->items[ranges->count++] = range;
    return true;
}

static bool add_allocation(struct ranges *ranges, CUgraphNode node) {
    CUDA_MEM_ALLOC_NODE_PARAMS made;
    if (REAL(cuGraphMemAllocNodeGetParams)(node, &made) != CUDA_SUCCESS)
        return true;
    struct pool *pool = pool_on(device_at(&made.poolProps.location, made.poolProps.allocType), NULL);
    return !pool || add(ranges, (struct range){pool, made.dptr, plus(made.dptr, made.bytesize)});
}

/* False if the host is out of memory. */
static bool add_graph(struct graph_memory *memory, CUgraph graph) {
    size_t count = 0;
    if (REAL(cuGraphGetNodes)(graph, NULL, &count) != CUDA_SUCCESS || !count)
        return true;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    bool added = nodes && REAL(cuGraphGetNodes)(graph, nodes, &count) == CUDA_SUCCESS;
    for (size_t index = 0; added && index < count; index++) {
        CUgraphNodeType type;
        CUgraph child;
        if (REAL(cuGraphNodeGetType)(nodes[index], &type) != CUDA_SUCCESS)
            continue;
        memory->unfreed += (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) - (type == CU_GRAPH_NODE_TYPE_MEM_FREE);
        if (type == CU_GRAPH_NODE_TYPE_MEM_ALLOC)
            added = add_allocation(&memory->ranges, nodes[index]);
        if (type == CU_GRAPH_NODE_TYPE_GRAPH &&
            REAL(cuGraphChildGraphNodeGetGraph)(nodes[index], &child) == CUDA_SUCCESS)
            added = add_graph(memory, child);
    }
    free(nodes);
    return added;
}

static int by_pool_and_start(const void *one, const void *other) {
    const struct range *a = one, *b = other;
    int by_pool = a->pool->device - b->pool->device;
    return by_pool ? by_pool : (a->start > b->start) - (a->start < b->start);
}

/* Leaves one range for each pool. Allocations that never live at once share addresses, and so memory. */
static void merge(struct ranges *ranges) {
    qsort(ranges->items, ranges->count, sizeof *ranges->items, by_pool_and_start);
    size_t pools = 0;
    uint64_t covered = 0;
    for (size_t index = 0; index < ranges->count; index++) {
        struct range range = ranges->items[index];
        if (!pools || ranges->items[pools - 1].pool != range.pool) {
            ranges->items[pools++] = (struct range){range.pool, 0, 0};
            covered = 0;
        }
        ranges->items[pools - 1].end += minus(range.end, most(range.start, covered));
        covered = most(covered, range.end);
    }
    ranges->count = pools;
}

static void forget(struct graph_memory *memory) {
    if (memory)
        free(memory->ranges.items);
    free(memory);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    forget(withdraw(&state.graphs, (uintptr_t)executable));
    return REAL(cuGraphExecDestroy)(executable);
}

static CUresult noted(CUresult status, CUgraphExec *executable, CUgraph graph) {
    if (status != CUDA_SUCCESS)
        return status;
    struct graph_memory *memory = calloc(1, sizeof *memory);
    if (!memory || !add_graph(memory, graph)) {
        forget(memory);
        REAL(cuGraphExecDestroy)(*executable);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    memory->entry.key = (uintptr_t)*executable;
    lock_state();
    forget(table_take(&state.graphs, memory->entry.key)); /* of one that ended with its context */
    if (memory->ranges.count) {
        merge(&memory->ranges);
        table_add(&state.graphs, &memory->entry);
        POKE(state.has_graphs, true);
    } else {
        forget(memory);
    }
    unlock_state();
    return status;
}

struct upload {
    struct pool_request request;
    CUgraphExec executable;
    const struct range *rest, *end;
};

/* Sets aside what each pool must give, and only then uploads. */
static CUresult upload(const struct pool_request *request) {
    struct upload next = *(const struct upload *)request;
    if (next.rest == next.end)
        return REAL(cuGraphUpload)(next.executable, request->stream);
    const struct range *range = next.rest++;
    next.request.bytes = range->end;
    CUresult status = pool_allocate(range->pool, &next.request);
    if (status == CUDA_SUCCESS) {
        lock_state();
        pool_put_back(range->pool, range->end);
        unlock_state();
    }
    return status;
}

/* Graphs that run on one stream, and free all that they allocate, use the same memory in turn. */
static void note_upload(struct graph_memory *memory, CUstream stream) {
    CUstream open_to = memory->unfreed || stream == CU_STREAM_PER_THREAD ? NULL : stream;
    lock_state();
    if (!open_to || open_to != state.uploads.stream)
        state.uploads = (struct uploads){state.uploads.series + 1, open_to};
    memory->upload = (struct uploads){state.uploads.series, stream};
    unlock_state();
}

CUresult make_room_for_graph(CUgraphExec executable, CUstream stream) {
    if (!PEEK(state.has_graphs))
        return CUDA_SUCCESS;
    lock_state();
    struct graph_memory *memory = table_find(&state.graphs, (uintptr_t)executable);
    bool has_room = !memory || (memory->upload.series == state.uploads.series && memory->upload.stream == stream);
    unlock_state();
    if (has_room || is_capturing(stream))
        return CUDA_SUCCESS;
    const struct range *first = memory->ranges.items;
    struct upload all = {{upload, NULL, 0, stream}, executable, first, first + memory->ranges.count};
    CUresult status = upload(&all.request);
    if (status == CUDA_SUCCESS)
        note_upload(memory, stream);
    return status;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream stream) {
    CUresult status = make_room_for_graph(executable, legacy(stream));
    return status == CUDA_SUCCESS ? REAL(cuGraphUpload)(executable, stream) : status;
}

CUresult cuGraphUpload_ptsz(CUgraphExec executable, CUstream stream) {
    return cuGraphUpload(executable, per_thread(stream));
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad, char *log, size_t size) {
    room_ask_here();
    return noted(REAL(cuGraphInstantiate)(executable, graph, bad, log, size), executable, graph);
}

CUresult cuGraphInstantiate_v2(CUgraphExec *executable, CUgraph graph, CUgraphNode *bad, char *log, size_t size) {
    room_ask_here();
    return noted(REAL(cuGraphInstantiate_v2)(executable, graph, bad, log, size), executable, graph);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    room_ask_here();
    return noted(REAL(cuGraphInstantiateWithFlags)(executable, graph, flags), executable, graph);
}

/* The upload that the flag asks for is made a step of its own, so that it can be refused. */
static CUresult instantiate(__typeof__(&cuGraphInstantiateWithParams) real, CUstream (*named)(CUstream),
                            CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *parameters) {
    room_ask_here();
    if (!parameters || !(parameters->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD))
        return noted(real(executable, graph, parameters), executable, graph);
    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    CUresult status = noted(real(executable, graph, parameters), executable, graph);
    parameters->flags ^= CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    if (status == CUDA_SUCCESS && (status = cuGraphUpload(*executable, named(parameters->hUploadStream)))) {
        cuGraphExecDestroy(*executable);
        *executable = NULL;
        parameters->result_out = CUDA_GRAPH_INSTANTIATE_ERROR;
    }
    return status;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how) {
    return instantiate(REAL(cuGraphInstantiateWithParams), legacy, executable, graph, how);
}

CUresult cuGraphInstantiateWithParams_ptsz(CUgraphExec *executable, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *how) {
    return instantiate(REAL(cuGraphInstantiateWithParams_ptsz), per_thread, executable, graph, how);
}
