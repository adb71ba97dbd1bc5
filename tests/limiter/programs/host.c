/* host HOW [MODE LIBRARY]...: opens each library, and calls the last one's `run` with HOW. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

static void *open_in(const char *mode, const char *path) {
    if (strcmp(mode, "namespace") == 0)
        return dlmopen(LM_ID_NEWLM, path, RTLD_LAZY);
    int scope = strcmp(mode, "deep") == 0 ? RTLD_DEEPBIND : strcmp(mode, "global") == 0 ? RTLD_GLOBAL : RTLD_LOCAL;
    return dlopen(path, RTLD_LAZY | scope);
}

int main(int count, char **arguments) {
    void *library = NULL;
    for (int index = 2; index < count; index += 2)
        if (!(library = open_in(arguments[index], arguments[index + 1])))
            return puts(dlerror());
    return ((int (*)(const char *))dlsym(library, "run"))(arguments[1]);
}
