/* resolver LIBCUDA NAME...: for each name, version and flag, the file and the symbol that the resolver answers with. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "functions.h"

int main(int count, char **arguments) {
    /* Closed and opened again, as programs do that first see whether there is a driver. */
    void *cuda = dlopen(arguments[1], RTLD_NOW);
    dlsym(cuda, "cuGetProcAddress_v2");
    dlclose(cuda);
    __typeof__(&cuGetProcAddress_v2) resolve = dlsym(dlopen(arguments[1], RTLD_NOW), "cuGetProcAddress_v2");
    const int versions[] = {3010,  3020,  10000, 11010, 11030, 11040, 11060, 12000, 12010, 12020,
                            12030, 12040, 12050, 12060, 12080, 12090, 13000, 13010, 13020, 99000};
    for (int name = 2; name < count; name++)
        for (unsigned version = 0; version < sizeof versions / sizeof *versions; version++)
            for (int flags = 0; flags < 3; flags++) {
                void *address = NULL;
                Dl_info place = {0};
                CUdriverProcAddressQueryResult outcome = -1;
                int status = resolve(arguments[name], &address, versions[version], flags, &outcome);
                const char *file = dladdr(address, &place) ? strrchr(place.dli_fname, '/') + 1 : "-";
                printf("%s %d %d %s\n", file, status, outcome, place.dli_sname ? place.dli_sname : "-");
            }
    return 0;
}
