#include "handles.h"

#define FIRST 0x100000000000ull
enum { KIND_SHIFT = 36, STRIDE = 64 };

static struct table {
    struct object **objects;
    size_t *spare, spare_count, count, room;
} tables[KINDS];

static uintptr_t first_of(enum kind kind) { return FIRST + ((uintptr_t)kind << KIND_SHIFT); }

void *object_new(enum kind kind, size_t size, struct context *context) {
    static uint64_t serial;
    struct table *table = &tables[kind];
    if (table->count == table->room) {
        table->room = 2 * table->room + 16;
        table->objects = must(reallocarray(table->objects, table->room, sizeof *table->objects));
        table->spare = must(reallocarray(table->spare, table->room, sizeof *table->spare));
    }
    size_t index = table->spare_count ? table->spare[--table->spare_count] : table->count++;
    struct object *object = table->objects[index] = must(calloc(1, size));
    *object = (struct object){(void *)(first_of(kind) + index * STRIDE), ++serial, context, NULL};
    return object;
}

void *object_find(enum kind kind, const void *handle) {
    uintptr_t offset = (uintptr_t)handle - first_of(kind);
    return offset % STRIDE == 0 && offset / STRIDE < tables[kind].count ? tables[kind].objects[offset / STRIDE] : NULL;
}

void *object_next(enum kind kind, size_t *cursor) {
    while (*cursor < tables[kind].count)
        if (tables[kind].objects[(*cursor)++])
            return tables[kind].objects[*cursor - 1];
    return NULL;
}

void object_delete(void *any) {
    struct object *object = any;
    if (object->release)
        object->release(object);
    enum kind kind = ((uintptr_t)object->handle - FIRST) >> KIND_SHIFT;
    size_t index = ((uintptr_t)object->handle - first_of(kind)) / STRIDE;
    tables[kind].objects[index] = NULL;
    tables[kind].spare[tables[kind].spare_count++] = index;
    free(object);
}

void objects_delete(const struct context *context) {
    for (enum kind kind = 0; kind < KINDS; kind++) {
        FOR_EACH(struct object, object, kind)
            if (object->context == context)
                object_delete(object);
    }
}
