/* table.h - a hash table from digests to indices, for finding what has been built already. */
#pragma once

#include "base/digest.h"

#define NOT_IN_TABLE (-1)

/* Zeroed, it is empty. */
typedef struct {
    struct table_entry *entries;
    size_t capacity, count; /* the capacity is 0 or a power of two */
} digest_table;

int table_get(const digest_table *t, digest key);

/* Replaces the key's value, which is not negative. False, with a shortage noted, if memory ran out. */
bool table_put(digest_table *t, digest key, int value);

void table_free(digest_table *t);
