/* Building graphs and reading them back. */
#include "graph.h"

struct graph *graph_new(void) { return object_new(GRAPH, sizeof(struct graph), NULL); }

void graph_delete(struct graph *graph) {
    for (struct node *node = graph->first, *next; node; node = next) {
        next = node->next;
        if (node->child)
            graph_delete(node->child);
        object_delete(node);
    }
    if (graph->arena)
        arena_release(graph->arena);
    object_delete(graph);
}

struct node *graph_add(struct graph *graph, CUgraphNodeType type) {
    struct node *node = object_new(NODE, sizeof *node, NULL);
    node->graph = graph;
    node->type = type;
    *(graph->last ? &graph->last->next : &graph->first) = node;
    return graph->last = node;
}

CUresult graph_add_allocation(struct graph *graph, CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    REQUIRE(parameters && parameters->bytesize, INVALID_VALUE);
    REQUIRE(parameters->poolProps.allocType == CU_MEM_ALLOCATION_TYPE_PINNED, INVALID_VALUE);
    struct device *device;
    TRY(device_of(&parameters->poolProps.location, &device));
    REQUIRE(device, NOT_SUPPORTED);
    REQUIRE(parameters->bytesize <= LARGEST, OUT_OF_MEMORY);
    REQUIRE(parameters->dptr = arena_allocate(&graph->arena, device, parameters->bytesize), OUT_OF_MEMORY);
    struct node *node = graph_add(graph, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    node->memory = (CUDA_MEM_ALLOC_NODE_PARAMS){parameters->poolProps, NULL, 0, parameters->bytesize, parameters->dptr};
    return CUDA_SUCCESS;
}

CUresult graph_add_free(struct graph *graph, CUdeviceptr address) {
    REQUIRE(arena_free(&graph->arena, address), INVALID_VALUE);
    graph_add(graph, CU_GRAPH_NODE_TYPE_MEM_FREE)->memory.dptr = address;
    return CUDA_SUCCESS;
}

uint64_t graph_duration(const struct graph *graph) {
    uint64_t nanoseconds = 0;
    for (const struct node *node = graph->first; node; node = node->next)
        nanoseconds += node->child ? graph_duration(node->child) : node->nanoseconds;
    return nanoseconds;
}

static struct graph *clone_as_child(const struct graph *original) {
    struct graph *graph = graph_new();
    graph->is_owned = true;
    for (const struct node *node = original->first; node; node = node->next) {
        struct node *copy = graph_add(graph, node->type);
        copy->nanoseconds = node->nanoseconds;
        copy->child = node->child ? clone_as_child(node->child) : NULL;
    }
    return graph;
}

CUresult cuGraphCreate(CUgraph *handle, unsigned flags) {
    ENTER();
    REQUIRE(handle && !flags, INVALID_VALUE);
    *handle = graph_new()->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph handle) {
    ENTER();
    struct graph *graph = object_find(GRAPH, handle);
    REQUIRE(graph && !graph->is_owned, INVALID_VALUE);
    graph_delete(graph);
    return CUDA_SUCCESS;
}

/* The graph, if the dependencies are nodes of it. */
static struct graph *to_extend(CUgraph handle, const CUgraphNode *dependencies, size_t count) {
    struct graph *graph = object_find(GRAPH, handle);
    for (size_t i = 0; i < count; i++) {
        const struct node *node = dependencies ? object_find(NODE, dependencies[i]) : NULL;
        if (!node || node->graph != graph)
            return NULL;
    }
    return graph;
}

CUresult cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS *parameters) {
    ENTER();
    struct graph *graph = to_extend(handle, dependencies, count);
    REQUIRE(node && graph, INVALID_VALUE);
    REQUIRE(!graph->is_owned, NOT_SUPPORTED);
    TRY(graph_add_allocation(graph, parameters));
    *node = graph->last->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
                               CUdeviceptr address) {
    ENTER();
    struct graph *graph = to_extend(handle, dependencies, count);
    REQUIRE(node && graph, INVALID_VALUE);
    REQUIRE(!graph->is_owned, NOT_SUPPORTED);
    TRY(graph_add_free(graph, address));
    *node = graph->last->object.handle;
    return CUDA_SUCCESS;
}

/* The child is cloned, which a graph with memory nodes cannot be. */
CUresult cuGraphAddChildGraphNode(CUgraphNode *node, CUgraph handle, const CUgraphNode *dependencies, size_t count,
                                  CUgraph child_handle) {
    ENTER();
    struct graph *graph = to_extend(handle, dependencies, count), *child = object_find(GRAPH, child_handle);
    REQUIRE(node && graph && child, INVALID_VALUE);
    REQUIRE(!child->arena, NOT_SUPPORTED);
    child = clone_as_child(child);
    graph_add(graph, CU_GRAPH_NODE_TYPE_GRAPH)->child = child;
    *node = graph->last->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph handle, CUgraphNode *nodes, size_t *count) {
    ENTER();
    const struct graph *graph = object_find(GRAPH, handle);
    REQUIRE(graph && count, INVALID_VALUE);
    size_t found = 0;
    for (const struct node *node = graph->first; node && (!nodes || found < *count); node = node->next, found++)
        if (nodes)
            nodes[found] = node->object.handle;
    for (size_t i = found; nodes && i < *count; i++)
        nodes[i] = NULL;
    *count = found;
    return CUDA_SUCCESS;
}

#define GETTER(function, out_type, condition, value)          \
    CUresult function(CUgraphNode handle, out_type *out) {    \
        ENTER();                                              \
        const struct node *node = object_find(NODE, handle);  \
        REQUIRE(node && out && (condition), INVALID_VALUE);   \
        *out = value;                                         \
        return CUDA_SUCCESS;                                  \
    }

GETTER(cuGraphNodeGetType, CUgraphNodeType, true, node->type)
GETTER(cuGraphChildGraphNodeGetGraph, CUgraph, node->child, node->child->object.handle)
GETTER(cuGraphMemAllocNodeGetParams, CUDA_MEM_ALLOC_NODE_PARAMS, node->memory.bytesize, node->memory)
GETTER(cuGraphMemFreeNodeGetParams, CUdeviceptr, node->type == CU_GRAPH_NODE_TYPE_MEM_FREE, node->memory.dptr)
