/* Graphs. Their nodes run in the order in which they were added, whatever their dependencies. */
#pragma once

#include "graph_memory.h"

struct node {
    struct object object;
    struct node *next;
    struct graph *graph, *child;
    CUgraphNodeType type;
    uint64_t nanoseconds;
    CUDA_MEM_ALLOC_NODE_PARAMS memory; /* a free node has only dptr */
};

struct graph {
    struct object object;
    struct node *first, *last;
    bool is_owned;       /* by a capture or by a parent graph */
    struct arena *arena; /* NULL without memory nodes */
};

struct graph *graph_new(void);
void graph_delete(struct graph *graph);
struct node *graph_add(struct graph *graph, CUgraphNodeType type);
CUresult graph_add_allocation(struct graph *graph, CUDA_MEM_ALLOC_NODE_PARAMS *parameters);
CUresult graph_add_free(struct graph *graph, CUdeviceptr address);
uint64_t graph_duration(const struct graph *graph);
