/* Handles look like heap pointers and, like those, the last one freed is the next one given. */
#pragma once

#include "driver.h"

enum kind {
    CONTEXT, STREAM, EVENT, MODULE, FUNCTION, ARRAY, MIPMAP, PHYSICAL, POOL, GRAPH, NODE, EXECUTABLE, CAPTURE, KINDS
};

/* The first member of all that has a handle. */
struct object {
    void *handle;
    uint64_t serial;               /* unlike the handle, never used again. It is not 0 */
    struct context *context;       /* with which it goes, or NULL */
    void (*release)(void *object); /* gives back what it holds when it is deleted, or NULL */
};

void *object_new(enum kind kind, size_t size, struct context *context);
void *object_find(enum kind kind, const void *handle);
/* Walks a kind from `*cursor` = 0 until NULL. Objects may be deleted on the way. */
void *object_next(enum kind kind, size_t *cursor);
void object_delete(void *object);
void objects_delete(const struct context *context);

#define FOR_EACH(type, name, kind) \
    size_t name##_cursor = 0;      \
    for (type *name; (name = object_next(kind, &name##_cursor));)
