/* Corrects the references that the loader binds wrongly because the limiter is preloaded, or binds past the limiter. */
#pragma once

#include "loader/objects.h"

/* For the library of a caller that has looked `name` up, if it has a variable of that name to keep the answer in. */
void correct_references_of_caller(const void *caller, const char *name);
/* Whether a variable is exported under that name at that address. */
bool is_variable(const void *address, const char *name);
/* Whether it has references that lead past the limiter, as one without the start files may. */
bool calls_libcuda_unseen(const struct object *object);
