/* Just enough of JSON for the runtime's state and configuration, in which a tenant has written many of the strings. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Where the value of the object's own member begins. NULL if it has none of that name, or `object` is NULL. */
const char *json_member(const char *object, const char *name);
/* False unless the value is a string that fits, and has no escapes. */
bool json_text(const char *value, char *text, size_t size);
