#include "loader/objects.h"

#define LARGEST_OBJECT ((uintptr_t)1 << 40)

/* The loader relocates addresses in place, unless the section is read-only, as a vDSO's is. A relocated one lies just
 * above the base. To be above it is not enough: gVisor's vDSO is linked for a higher address than it is given.
 */
static const void *address_in(const ElfW(Dyn) * entry, uintptr_t base) {
    uintptr_t stated = entry->d_un.d_ptr;
    bool is_relocated = stated - base < LARGEST_OBJECT;
    return (void *)(is_relocated ? stated : stated + base);
}

void read_object(struct object *object, uintptr_t base, const char *path, const ElfW(Dyn) * dynamic) {
    *object = (struct object){.base = base, .path = path, .soname = ""};
    size_t soname = 0, relative = 0;
    for (const ElfW(Dyn) *entry = dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        const void *address = address_in(entry, base);
        if (entry->d_tag == DT_SYMTAB)
            object->symbols = address;
        else if (entry->d_tag == DT_STRTAB)
            object->names = address;
        else if (entry->d_tag == DT_GNU_HASH)
            object->gnu_hash = address;
        else if (entry->d_tag == DT_HASH)
            object->hash = address;
        else if (entry->d_tag == DT_SONAME)
            soname = entry->d_un.d_val;
        else if (entry->d_tag == DT_RELA)
            object->data.items = address;
        else if (entry->d_tag == DT_RELASZ)
            object->data.count = entry->d_un.d_val / sizeof(ElfW(Rela));
        else if (entry->d_tag == DT_RELACOUNT)
            relative = entry->d_un.d_val;
        else if (entry->d_tag == DT_JMPREL)
            object->calls.items = address;
        else if (entry->d_tag == DT_PLTRELSZ)
            object->calls.count = entry->d_un.d_val / sizeof(ElfW(Rela));
    }
    if (soname && object->names)
        object->soname = object->names + soname;
    if (relative <= object->data.count)
        object->data = (struct relocations){object->data.items + relative, object->data.count - relative};
}

static bool defines(const struct object *object, uint32_t index, const char *name, int type) {
    const ElfW(Sym) *symbol = &object->symbols[index];
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == type &&
           same_text(object->names + symbol->st_name, name);
}

/* Each gives 0 if it is not there. */
static uint32_t index_by_gnu_hash(const struct object *object, const char *name, int type) {
    const uint32_t *header = object->gnu_hash, bucket_count = header[0], first = header[1];
    const uint32_t *buckets = (const uint32_t *)((const ElfW(Addr) *)(header + 4) + header[2]);
    uint32_t hash = 5381;
    for (const char *letter = name; *letter; letter++)
        hash = hash * 33 + (unsigned char)*letter;
    for (uint32_t index = buckets[hash % bucket_count]; index && index >= first; index++) {
        uint32_t link = buckets[bucket_count + index - first];
        if ((link | 1) == (hash | 1) && defines(object, index, name, type))
            return index;
        if (link & 1)
            break;
    }
    return 0;
}

static uint32_t index_by_hash(const struct object *object, const char *name, int type) {
    const uint32_t bucket_count = object->hash[0], *buckets = object->hash + 2;
    uint32_t hash = 0;
    for (const char *letter = name; *letter; letter++) {
        hash = (hash << 4) + (unsigned char)*letter;
        hash = (hash ^ (hash >> 24 & 0xf0)) & 0xfffffff;
    }
    uint32_t index = buckets[hash % bucket_count];
    while (index && !defines(object, index, name, type))
        index = buckets[bucket_count + index];
    return index;
}

void *exported(const struct object *object, const char *name, int type) {
    uint32_t index = 0;
    if (object->gnu_hash && object->gnu_hash[0])
        index = index_by_gnu_hash(object, name, type);
    else if (object->hash && object->hash[0])
        index = index_by_hash(object, name, type);
    return index ? (void *)(object->base + object->symbols[index].st_value) : NULL;
}

const ElfW(Phdr) * segment_at(const struct object *object, const void *address, unsigned type) {
    for (const ElfW(Phdr) *each = object->segments; each < object->segments + object->segment_count; each++)
        if (each->p_type == type && (uintptr_t)address - (object->base + each->p_vaddr) < each->p_memsz)
            return each;
    return NULL;
}
