/* The program and its libraries, read as the dynamic loader has mapped them. */
#pragma once

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

struct relocations {
    const ElfW(Rela) * items;
    size_t count;
};

struct object {
    uintptr_t base;
    const char *path, *soname;
    const ElfW(Sym) * symbols;
    const char *names;
    const uint32_t *gnu_hash, *hash;
    struct relocations data, calls; /* but for those that the linker marks as naming no symbol */
    const ElfW(Phdr) * segments;    /* none if it was read from its dynamic section alone */
    size_t segment_count;
};

void read_object(struct object *object, uintptr_t base, const char *path, const ElfW(Dyn) * dynamic);
/* The address of what it exports under that name, if that is of the type: STT_FUNC or STT_OBJECT. */
void *exported(const struct object *object, const char *name, int type);
/* Its first segment of the type that holds the address. */
const ElfW(Phdr) * segment_at(const struct object *object, const void *address, unsigned type);

/* In strcmp's place, which a sanitizer may not have set up yet. */
static inline bool same_text(const char *one, const char *other) {
    while (*one && *one == *other)
        one++, other++;
    return *one == *other;
}

static inline bool begins_with(const char *text, const char *start) {
    while (*start && *text == *start)
        text++, start++;
    return !*start;
}
