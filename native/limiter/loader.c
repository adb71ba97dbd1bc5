/* Allocators and sanitizers call dlsym before they can serve anyone, so nothing here calls any other library. */
#include "loader.h"

#include <link.h>
#include <stdbool.h>
#include <stddef.h>

#pragma weak _r_debug /* it is the loader's, which is there without being asked for */

struct symbols {
    const ElfW(Sym) * table;
    const char *names;
    const uint32_t *gnu_hash, *hash;
};

static const struct link_map *own_map(void) {
    const struct link_map *map = &_r_debug ? _r_debug.r_map : NULL;
    while (map && map->l_ld != _DYNAMIC)
        map = map->l_next;
    return map;
}

const char *own_path(void) {
    const struct link_map *map = own_map();
    return map ? map->l_name : "";
}

static struct symbols symbols_of(const struct link_map *map) {
    struct symbols found = {0};
    for (const ElfW(Dyn) *entry = map->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        /* The loader relocates these in place, unless the section is read-only. */
        const void *address = (void *)(entry->d_un.d_ptr + (entry->d_un.d_ptr < map->l_addr ? map->l_addr : 0));
        if (entry->d_tag == DT_SYMTAB)
            found.table = address;
        else if (entry->d_tag == DT_STRTAB)
            found.names = address;
        else if (entry->d_tag == DT_GNU_HASH)
            found.gnu_hash = address;
        else if (entry->d_tag == DT_HASH)
            found.hash = address;
    }
    return found;
}

static bool defines(const struct symbols *symbols, uint32_t index, const char *name) {
    const ElfW(Sym) *symbol = &symbols->table[index];
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC &&
           same_text(symbols->names + symbol->st_name, name);
}

/* 0 if it is not there. */
static uint32_t index_of(const struct symbols *symbols, const char *name) {
    if (symbols->gnu_hash && symbols->gnu_hash[0]) {
        const uint32_t *header = symbols->gnu_hash, bucket_count = header[0], first = header[1];
        const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(header + 4) + header[2]);
        uint32_t hash = 5381;
        for (const char *letter = name; *letter; letter++)
            hash = hash * 33 + (unsigned char)*letter;
        for (uint32_t index = buckets[hash % bucket_count]; index && index >= first; index++) {
            if (defines(symbols, index, name))
                return index;
            if (buckets[bucket_count + index - first] & 1)
                break;
        }
    } else if (symbols->hash) {
        for (uint32_t index = 1; index < symbols->hash[1]; index++)
            if (defines(symbols, index, name))
                return index;
    }
    return 0;
}

/* Needs no lock: the search ends among the libraries that the program began with, and those stay. */
void *system_function(const char *name) {
    const struct link_map *own = own_map();
    for (const struct link_map *map = own ? own->l_next : NULL; map; map = map->l_next) {
        struct symbols symbols = symbols_of(map);
        uint32_t index = symbols.table && symbols.names ? index_of(&symbols, name) : 0;
        if (index)
            return (void *)(map->l_addr + symbols.table[index].st_value);
    }
    return NULL;
}

dlsym_function *next_dlsym(void) {
    static dlsym_function *known;
    dlsym_function *next = __atomic_load_n(&known, __ATOMIC_RELAXED);
    if (!next) {
        next = system_function("dlsym");
        __atomic_store_n(&known, next, __ATOMIC_RELAXED);
    }
    return next;
}
