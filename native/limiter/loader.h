/* The dynamic loader, reached without linking to libdl, which before glibc 2.34 not every program has. */
#pragma once

typedef void *dlsym_function(void *, const char *);

/* The definition that the limiter's own dlsym hides. NULL if there is none. */
dlsym_function *next_dlsym(void);
/* A function of libc or libdl, by the name under which those export it. */
void *system_function(const char *name);
/* Where this library was loaded from. */
const char *own_path(void);

/* In strcmp's place, which a sanitizer may not have set up yet. */
static inline int same_text(const char *one, const char *other) {
    while (*one && *one == *other)
        one++, other++;
    return *one == *other;
}
