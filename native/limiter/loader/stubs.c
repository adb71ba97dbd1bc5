/* This runs before sanitizers and allocators have started, and so calls nothing that they may replace. */
#include "loader/stubs.h"

#include "loader/loader.h"
#include "loader/real.h"

#define STUB(name, parameters) {name, PLAIN_CALL},
struct stub stubs[STUB_COUNT] = {WRAPPED_CUDA(STUB)};
enum share_obstacle lasting_obstacle;

/* By the start of the name, so that later versions of a function are covered. */
static const struct {
    const char *start;
    enum call_kind kind;
} kinds[] = {
    {"cuModuleLoad", TAKES_MEMORY},
    {"cuLibraryLoad", TAKES_MEMORY},
    {"cuLibraryGetModule", TAKES_MEMORY},
    {"cuKernelGetFunction", TAKES_MEMORY},
    {"cuFuncLoad", TAKES_MEMORY},
    {"cuCtxSetLimit", TAKES_MEMORY},
    {"cuGraphExecUpdate", TAKES_MEMORY},
    {"cuGreenCtxCreate", TAKES_MEMORY},
    {"cuModuleGetFunctionCount", PLAIN_CALL},
    {"cuLibraryGetKernelCount", PLAIN_CALL},
    {"cuModuleGetFunction", FINDS_KERNEL},
    {"cuLibraryGetKernel", FINDS_KERNEL},
    {"cuIpc", SHARES_MEMORY},
    {"cuImportExternal", SHARES_MEMORY},
    {"cuMemExport", SHARES_MEMORY},
    {"cuMemImport", SHARES_MEMORY},
    {"cuMemPoolExport", SHARES_MEMORY},
    {"cuMemPoolImport", SHARES_MEMORY},
    {"cuMemGetHandleForAddressRange", SHARES_MEMORY},
    {"cuPointerSetAttribute", SHARES_MEMORY}, /* by which memory is prepared for a network card or a disk */
    {"cuMulticast", SHARES_MEMORY},
    {"cuLogicalEndpoint", SHARES_MEMORY},
    {"cuGraphics", SHARES_MEMORY},
    {"cuLibraryGetManaged", FINDS_MANAGED_MEMORY},
};

static enum call_kind kind_of(const char *name) {
    for (unsigned index = 0; index < sizeof kinds / sizeof *kinds; index++)
        if (begins_with(name, kinds[index].start))
            return kinds[index].kind;
    return PLAIN_CALL;
}

void *stub_for(const char *name, void *address) {
    for (struct stub *stub = stubs; stub < stubs + STUB_COUNT; stub++) {
        void *known = __atomic_load_n(&stub->target, __ATOMIC_RELAXED);
        if (!known &&
            __atomic_compare_exchange_n(&stub->target, &known, address, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            known = address;
        if (known == address) {
            __atomic_store_n(&stub->kind, kind_of(name), __ATOMIC_RELEASE);
            return stub_code[stub - stubs];
        }
    }
    note_obstacle(SHARE_UNSEEN_CALLS);
    return address;
}

static bool is_its_code(const struct object *object, void *address) {
    return same_text(object->soname, CUDA_SONAME) && segment_at(object, address, PT_LOAD)->p_flags & PF_X;
}

bool is_code_of_libcuda(const void *address) { return visit_object_at(address, is_its_code, (void *)address); }

struct export {
    const char *name;
    void *address;
};

static bool find_export(const struct object *object, void *data) {
    struct export *export = data;
    bool is_libcuda = same_text(object->soname, CUDA_SONAME);
    export->address = is_libcuda ? exported(object, export->name, STT_FUNC) : NULL;
    return is_libcuda;
}

void *exported_by_libcuda(const char *name) {
    struct export export = {name, NULL};
    visit_objects(find_export, &export);
    return export.address;
}

void note_obstacle(enum share_obstacle obstacle) {
    enum share_obstacle none = 0;
    __atomic_compare_exchange_n(&lasting_obstacle, &none, obstacle, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED);
}
