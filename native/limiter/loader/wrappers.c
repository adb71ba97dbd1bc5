#include "loader/wrappers.h"

#include "loader/objects.h"
#include "loader/real.h"
#include "loader/stubs.h"

#define STUB(name, parameters) stub_code[FN_##name],
#define ADDRESS(name, parameters) name,
void *const wrappers[] = {WRAPPED_CUDA(STUB) WRAPPED_NVML(ADDRESS)};

int wrapper_named(const char *name) {
    for (int function = is_nvidias_name(name) ? 0 : WRAPPER_COUNT; function < WRAPPER_COUNT; function++)
        if (same_text(name, function_names[function]))
            return function;
    return -1;
}
