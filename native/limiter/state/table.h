/* A hash table of entries that their owners allocate, so that adding one cannot fail. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct entry {
    struct entry *next;
    uint64_t key;
};

/* All zeros is an empty one. */
struct table {
    struct entry **buckets, *only_bucket;
    size_t bucket_count, count;
};

void table_add(struct table *table, struct entry *entry);
/* NULL if the key is not there. */
void *table_find(struct table *table, uint64_t key);
void *table_take(struct table *table, uint64_t key);
/* Takes them all, as a list. */
struct entry *table_empty(struct table *table);
