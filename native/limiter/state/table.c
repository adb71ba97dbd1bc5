#include "state/table.h"

#include <stdlib.h>

static struct entry **bucket_of(struct table *table, uint64_t key) {
    uint64_t hash = key * 0x9e3779b97f4a7c15u;
    return table->buckets ? &table->buckets[(hash >> 32) & (table->bucket_count - 1)] : &table->only_bucket;
}

static void link_in(struct table *table, struct entry *entry) {
    struct entry **bucket = bucket_of(table, entry->key);
    entry->next = *bucket;
    *bucket = entry;
    table->count++;
}

struct entry *table_empty(struct table *table) {
    struct entry *all = table->only_bucket;
    table->only_bucket = NULL;
    for (size_t index = 0; index < table->bucket_count; index++)
        for (struct entry *entry; (entry = table->buckets[index]); all = entry) {
            table->buckets[index] = entry->next;
            entry->next = all;
        }
    table->count = 0;
    return all;
}

static void grow(struct table *table) {
    size_t count = table->bucket_count ? 4 * table->bucket_count : 64;
    struct entry **buckets = calloc(count, sizeof *buckets);
    if (!buckets)
        return;
    struct entry *entry = table_empty(table);
    free(table->buckets);
    table->buckets = buckets;
    table->bucket_count = count;
    for (struct entry *next; entry; entry = next) {
        next = entry->next;
        link_in(table, entry);
    }
}

void table_add(struct table *table, struct entry *entry) {
    if (table->count >= table->bucket_count)
        grow(table);
    link_in(table, entry);
}

static struct entry **link_to(struct table *table, uint64_t key) {
    struct entry **link = bucket_of(table, key);
    while (*link && (*link)->key != key)
        link = &(*link)->next;
    return link;
}

void *table_find(struct table *table, uint64_t key) { return *link_to(table, key); }

void *table_take(struct table *table, uint64_t key) {
    struct entry **link = link_to(table, key), *entry = *link;
    if (entry) {
        *link = entry->next;
        table->count--;
    }
    return entry;
}
