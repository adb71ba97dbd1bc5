/* The dynamic loader, reached without linking to libdl, which before glibc 2.34 not every program has. */
#pragma once

#include "loader/objects.h"

typedef void *dlsym_function(void *, const char *);
typedef bool visitor(const struct object *object, void *data);

/* The definition that the limiter's own dlsym hides. NULL if there is none. */
dlsym_function *next_dlsym(void);
/* A function of libc or libdl, by the name under which those export it. */
void *system_function(const char *name);
/* libc's own, whatever else has that name. */
void *libc_function(const char *name);
/* Where this library was loaded from. */
const char *own_path(void);

/* Shows `visit` each object in the order of loading, until it gives true. The loader unmaps none meanwhile, and other
 * threads' visits wait. It may visit again, but must not call the loader or CUDA.
 */
bool visit_objects(visitor *visit, void *data);
/* The same for the one that holds the address. */
bool visit_object_at(const void *address, visitor *visit, void *data);

#define SYSTEM(name) ((__typeof__(&name))system_function(#name))
#define LIBC(name) ((__typeof__(&name))libc_function(#name))
