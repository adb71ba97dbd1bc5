#include "json.h"

#include <string.h>

static const char *after_space(const char *text) { return text + strspn(text, " \t\r\n"); }

/* NULL if the string does not end. */
static const char *closing_quote(const char *opening) {
    for (const char *at = opening + 1; *at; at++) {
        if (*at == '"')
            return at;
        if (*at == '\\' && !*++at)
            break;
    }
    return NULL;
}

const char *json_member(const char *object, const char *name) {
    if (!object || *(object = after_space(object)) != '{')
        return NULL;
    size_t depth = 1;
    for (const char *at = object + 1; *at && depth; at++) {
        depth += *at == '{' || *at == '[';
        depth -= *at == '}' || *at == ']';
        if (*at != '"')
            continue;
        const char *start = at + 1;
        if (!(at = closing_quote(at)))
            return NULL;
        const char *next = after_space(at + 1);
        size_t length = at - start;
        if (depth == 1 && *next == ':' && length == strlen(name) && memcmp(start, name, length) == 0)
            return after_space(next + 1);
    }
    return NULL;
}

bool json_text(const char *value, char *text, size_t size) {
    if (!value || *value != '"')
        return false;
    size_t length = strcspn(value + 1, "\"\\");
    if (value[1 + length] != '"' || length >= size)
        return false;
    memcpy(text, value + 1, length);
    text[length] = 0;
    return true;
}
