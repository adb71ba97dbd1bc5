/* cuGetProcAddress, which needs no cuInit and answers with the exported symbols. */
#include "driver.h"

/* Only addresses are wanted here, so each symbol is declared under another name, without its parameters. */
#define DECLARE(symbol) CUresult address_of_##symbol(void) __asm__(#symbol);

#define ENTRY(name, version, suffix) DECLARE(name##suffix)
#define PER_THREAD(name, version, suffix) DECLARE(name##suffix##_ptsz)
#define PTDS(name, version, suffix) DECLARE(name##suffix##_ptds)
#define RETIRED(name, version) \
    DECLARE(name)              \
    CUresult address_of_##name(void) { return CUDA_ERROR_NOT_SUPPORTED; }
#include "entry_points.h"

static const struct entry {
    const char *name;
    unsigned version;
    bool per_thread;
    CUresult (*function)(void);
} entries[] = {
#define ENTRY(name, version, suffix) {#name, version, false, address_of_##name##suffix},
#define PER_THREAD(name, version, suffix) {#name, version, true, address_of_##name##suffix##_ptsz},
#define PTDS(name, version, suffix) {#name, version, true, address_of_##name##suffix##_ptds},
#define RETIRED(name, version) ENTRY(name, version, )
#include "entry_points.h"
};

static CUdriverProcAddressQueryResult resolve(const char *name, unsigned version, bool per_thread, void **function) {
    const struct entry *newest[2] = {0};
    bool known[2] = {0};
    for (const struct entry *entry = entries; entry < entries + COUNT_OF(entries); entry++)
        if (strcmp(entry->name, name) == 0) {
            known[entry->per_thread] = true;
            if (entry->version <= version)
                newest[entry->per_thread] = entry;
        }
    /* Where there is a per-thread form, a version too old for it does not get the other instead. */
    const struct entry *found = newest[per_thread && known[true]];
    *function = found ? found->function : NULL;
    return found          ? CU_GET_PROC_ADDRESS_SUCCESS
           : known[false] ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                          : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    const cuuint64_t per_thread = CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    REQUIRE(name && function && !(flags & ~(per_thread | CU_GET_PROC_ADDRESS_LEGACY_STREAM)), INVALID_VALUE);
    CUdriverProcAddressQueryResult result = resolve(name, version, flags & per_thread, function);
    if (status)
        *status = result;
    return CUDA_SUCCESS;
}

/* Having no status to give, this one fails when it finds nothing, and leaves `*function` as it was. */
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    void *found;
    TRY(cuGetProcAddress_v2(name, function ? &found : NULL, version, flags, NULL));
    REQUIRE(found, NOT_FOUND);
    *function = found;
    return CUDA_SUCCESS;
}
