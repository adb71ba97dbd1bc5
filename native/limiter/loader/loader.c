/* Allocators and sanitizers call dlsym before they can serve anyone, so nothing here calls what they may replace. */
#include "loader/loader.h"

#pragma weak _r_debug /* it is the loader's, which is there without being asked for */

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

/* Needs no lock: the search ends among the libraries that the program began with, and those stay. */
static void *first_function(const struct link_map *from, const char *soname, const char *name) {
    for (const struct link_map *map = from; map; map = map->l_next) {
        struct object object;
        read_object(&object, map->l_addr, map->l_name, map->l_ld);
        void *address = !soname || same_text(object.soname, soname) ? exported(&object, name, STT_FUNC) : NULL;
        if (address)
            return address;
    }
    return NULL;
}

void *system_function(const char *name) {
    const struct link_map *own = own_map();
    if (!own)
        return NULL;
    void *found = first_function(own->l_next, NULL, name);
    /* Either may have been preloaded ahead of the limiter. */
    found = found ? found : libc_function(name);
    return found ? found : first_function(_r_debug.r_map, "libdl.so.2", name);
}

void *libc_function(const char *name) { return &_r_debug ? first_function(_r_debug.r_map, "libc.so.6", name) : NULL; }

#define REMEMBERED(look_up)                                        \
    ({                                                             \
        static void *known;                                        \
        void *address = __atomic_load_n(&known, __ATOMIC_RELAXED); \
        if (!address) {                                            \
            address = look_up;                                     \
            __atomic_store_n(&known, address, __ATOMIC_RELAXED);   \
        }                                                          \
        address;                                                   \
    })

dlsym_function *next_dlsym(void) { return REMEMBERED(system_function("dlsym")); }

struct visit {
    visitor *visit;
    void *data;
    const void *address;
};

static int show(struct dl_phdr_info *loaded, size_t size __attribute__((unused)), void *data) {
    const struct visit *visit = data;
    struct object object;
    object.base = loaded->dlpi_addr;
    object.segments = loaded->dlpi_phdr;
    object.segment_count = loaded->dlpi_phnum;
    if (visit->address && !segment_at(&object, visit->address, PT_LOAD))
        return 0;
    const ElfW(Dyn) *dynamic = NULL;
    for (int index = 0; index < loaded->dlpi_phnum; index++)
        if (loaded->dlpi_phdr[index].p_type == PT_DYNAMIC)
            dynamic = (void *)(loaded->dlpi_addr + loaded->dlpi_phdr[index].p_vaddr);
    read_object(&object, loaded->dlpi_addr, loaded->dlpi_name, dynamic);
    object.segments = loaded->dlpi_phdr;
    object.segment_count = loaded->dlpi_phnum;
    return visit->visit(&object, visit->data);
}

static bool make_visit(struct visit *visit) {
    __typeof__(&dl_iterate_phdr) iterate = REMEMBERED(libc_function("dl_iterate_phdr"));
    return iterate && iterate(show, visit);
}

bool visit_objects(visitor *visit, void *data) { return make_visit(&(struct visit){visit, data, NULL}); }

bool visit_object_at(const void *address, visitor *visit, void *data) {
    return address && make_visit(&(struct visit){visit, data, address});
}
