/* table.h - a hash table from digests to indices, for finding what has been built or seen already.
 *
 * It owns its entries, and has no lock. Nothing is ever removed. */
#pragma once

#include "base/digest.h"

#define NOT_IN_TABLE (-1)

/* Zeroed, it is empty. */
typedef struct {
    struct table_entry *entries;
    size_t capacity, count; /* the capacity is 0 or a power of two */
} digest_table;

/* NOT_IN_TABLE if the key is absent. */
int table_get(const digest_table *t, digest key);

/* Adds the key, or replaces its value. The value is not negative. False, with a shortage noted, if memory ran
 * out. */
bool table_put(digest_table *t, digest key, int value);

void table_free(digest_table *t);
