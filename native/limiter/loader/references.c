/* The loader goes by names alone, which fails in three ways:
 *
 * - A library such as cuew keeps CUDA's functions in variables of the same names, and would write into the wrappers.
 * - With RTLD_DEEPBIND, or with libcuda in LD_PRELOAD, it finds CUDA's functions or dlsym before the limiter's.
 * - It binds the functions that the limiter does not export to libcuda itself, and not to stubs.
 *
 * This runs before sanitizers and allocators have started, and so calls nothing that they may replace.
 */
#include "loader/references.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "loader/loader.h"
#include "loader/real.h"
#include "loader/stubs.h"
#include "loader/wrappers.h"

/* A word that the loader has filled with a symbol's address and an addend. */
struct reference {
    const ElfW(Sym) * symbol;
    const char *name;
    char **word;
    ptrdiff_t addend;
};

static struct reference reference_of(const struct object *object, const ElfW(Rela) * relocation) {
    const ElfW(Sym) *symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
    char **word = (char **)(object->base + relocation->r_offset);
    return (struct reference){symbol, object->names + symbol->st_name, word, relocation->r_addend};
}

static void *target_of(const struct reference *reference) { return *reference->word - reference->addend; }

/* The loader makes the whole pages of PT_GNU_RELRO read-only once it has filled them. */
static void write_word(const struct object *object, char **word, char *value) {
    const ElfW(Phdr) *segment = segment_at(object, word, PT_LOAD);
    if (!segment || !(segment->p_flags & PF_W))
        return;
    const ElfW(Phdr) *relro = segment_at(object, word, PT_GNU_RELRO);
    uintptr_t size = relro ? LIBC(getpagesize)() : 1;
    uintptr_t page = (uintptr_t)word / size * size;
    bool is_read_only = relro && page + size <= object->base + relro->p_vaddr + relro->p_memsz;
    if (is_read_only && LIBC(mprotect)((void *)page, size, PROT_READ | PROT_WRITE) != 0)
        return;
    *word = value;
    if (is_read_only)
        LIBC(mprotect)((void *)page, size, PROT_READ);
}

struct variable {
    const char *name;
    char *address;
    const void *other_than;
};

static bool find_variable(const struct object *object, void *data) {
    struct variable *variable = data;
    char *address = exported(object, variable->name, STT_OBJECT);
    variable->address = address == variable->other_than ? NULL : address;
    return variable->address != NULL;
}

bool is_variable(const void *address, const char *name) {
    struct variable variable = {.name = name};
    return visit_object_at(address, find_variable, &variable) && variable.address == address;
}

/* Where the loader has bound a reference to one of NVIDIA's names that the limiter does not export. */
static const void *unwrapped_target(const struct object *object) {
    for (size_t index = 0; index < object->data.count; index++) {
        struct reference reference = reference_of(object, &object->data.items[index]);
        if (is_nvidias_name(reference.name) && wrapper_named(reference.name) < 0)
            return target_of(&reference);
    }
    return NULL;
}

/* Of several libraries with such variables, the loader would have chosen the same as for the other names. */
static void point_at_variable(const struct object *object, const struct reference *reference) {
    struct variable variable = {.name = reference->name};
    int type = ELF64_ST_TYPE(reference->symbol->st_info);
    if (type == STT_FUNC)
        return;
    bool found = visit_object_at(unwrapped_target(object), find_variable, &variable);
    if (!found && type == STT_OBJECT)
        found = find_variable(object, &variable) || visit_objects(find_variable, &variable);
    if (found)
        write_word(object, reference->word, variable.address + reference->addend);
}

/* A program has its own copy of a library's variable, and the loader has taken the first value from the wrapper. */
static void copy_variable(const struct object *object, const struct reference *reference, const void *wrapper) {
    struct variable original = {.name = reference->name, .other_than = reference->word};
    if (*reference->word == *(char *const *)wrapper && visit_objects(find_variable, &original))
        write_word(object, reference->word, *(char **)original.address);
}

/* Whether the wrapper of that name passes its calls on to this object. */
static bool is_behind_wrapper(const struct object *object, void *name) {
    if (same_text(name, "dlsym"))
        return same_text(object->soname, "libc.so.6") || same_text(object->soname, "libdl.so.2");
    return same_text(object->soname, CUDA_SONAME) || same_text(object->soname, NVML_SONAME);
}

static bool has_own_function(const struct object *object, void *name) {
    return exported(object, name, STT_FUNC) && !is_behind_wrapper(object, name) && !segment_at(object, dlsym, PT_LOAD);
}

/* A call that the loader has yet to bind is left to it if a third library might answer. */
static void point_at_wrapper(const struct object *object, const struct reference *reference, char *wrapper,
                             bool is_call) {
    void *target = target_of(reference);
    void *name = (void *)reference->name;
    bool is_unbound = is_call && segment_at(object, target, PT_LOAD);
    if (is_unbound ? !visit_objects(has_own_function, name) : visit_object_at(target, is_behind_wrapper, name))
        write_word(object, reference->word, wrapper + reference->addend);
}

/* The function of libcuda that a call by this reference would reach past the limiter, or NULL. */
static void *unseen_target(const struct object *object, const struct reference *reference, bool is_call) {
    const char *name = reference->name;
    if (!is_cudas_name(name) || reference->symbol->st_shndx != SHN_UNDEF)
        return NULL;
    void *target = target_of(reference);
    if (!is_call || !segment_at(object, target, PT_LOAD))
        return is_code_of_libcuda(target) ? target : NULL;
    return wrapper_named(name) >= 0 || visit_objects(has_own_function, (void *)name) ? NULL : exported_by_libcuda(name);
}

static void *wrapper_for(const char *name) {
    int function = wrapper_named(name);
    return function >= 0 ? wrappers[function] : same_text(name, "dlsym") ? dlsym : NULL;
}

static void correct(const struct object *object, const struct relocations *relocations) {
    bool are_calls = relocations == &object->calls;
    for (size_t index = 0; index < relocations->count; index++) {
        struct reference reference = reference_of(object, &relocations->items[index]);
        void *wrapper = wrapper_for(reference.name);
        void *unseen = wrapper ? NULL : unseen_target(object, &reference, are_calls);
        if (unseen)
            write_word(object, reference.word, (char *)stub_for(reference.name, unseen) + reference.addend);
        if (!wrapper)
            continue;
        if (reference.symbol->st_shndx != SHN_UNDEF && reference.symbol->st_value == relocations->items[index].r_offset)
            copy_variable(object, &reference, wrapper);
        else if (target_of(&reference) == wrapper && !are_calls)
            point_at_variable(object, &reference);
        else if (target_of(&reference) != wrapper && reference.symbol->st_shndx == SHN_UNDEF)
            point_at_wrapper(object, &reference, wrapper, are_calls);
    }
}

static bool correct_object(const struct object *object, void *variable_name) {
    if (!variable_name || exported(object, variable_name, STT_OBJECT)) {
        correct(object, &object->data);
        correct(object, &object->calls);
    }
    return true;
}

/* glibc's start files have each program and library call this hook of the profiler, if it exists, after relocation and
 * before their constructors. A wrapper of dlopen could not do that, since dlopen goes by its return address.
 */
EXPORTED void __gmon_start__(void) { visit_object_at(__builtin_return_address(0), correct_object, NULL); }

/* A library that was linked without the start files, or whose program is being profiled, has not called the hook. */
void correct_references_of_caller(const void *caller, const char *name) {
    visit_object_at(caller, correct_object, (void *)name);
}

static bool has_unseen_target(const struct object *object, const struct relocations *relocations) {
    for (size_t index = 0; index < relocations->count; index++) {
        struct reference reference = reference_of(object, &relocations->items[index]);
        if (unseen_target(object, &reference, relocations == &object->calls))
            return true;
    }
    return false;
}

bool calls_libcuda_unseen(const struct object *object) {
    return has_unseen_target(object, &object->data) || has_unseen_target(object, &object->calls);
}
