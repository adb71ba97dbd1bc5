/* Graphs. Their nodes run in the order in which they were added, whatever their dependencies. */
#pragma once

#include "memory.h"

/* What a launch does to memory. */
struct demand {
    uint64_t footprint[SIM_MAX_GPUS]; /* by device ordinal */
    struct ranges kept;               /* allocated and not freed; the values are devices */
    struct ranges foreign;            /* other graphs' allocations that it frees */
};

/* A graph's addresses. They outlive it while its executable or one of its allocations does. */
struct arena {
    unsigned references;
    bool instantiated;
    struct ranges freed[SIM_MAX_GPUS];
    struct demand demand;
};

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

/* graph.c */
struct graph *graph_new(void);
void graph_delete(struct graph *graph);
struct node *graph_add(struct graph *graph, CUgraphNodeType type);
CUresult graph_add_allocation(struct graph *graph, CUDA_MEM_ALLOC_NODE_PARAMS *parameters);
CUresult graph_add_free(struct graph *graph, CUdeviceptr address);
uint64_t graph_duration(const struct graph *graph);

/* graph_memory.c. The first two make the arena if there is none. */
CUdeviceptr arena_allocate(struct arena **arena, struct device *device, uint64_t bytes);
bool arena_free(struct arena **arena, CUdeviceptr address);
void arena_release(struct arena *arena);
CUresult graph_memory_upload(const struct demand *demand);
/* After an upload, for the launch that is the last thing in `stream`. */
void graph_memory_launch(struct arena *arena, const struct demand *demand, const struct stream *stream);
void graph_memory_give(const struct allocation *allocation, const struct stream *stream);
void graph_memory_trim(struct device *device);
