/* table.c - open addressing with linear probing. The table is kept at most half full, so a probe always
 * ends. */
#include "chat/schema/table.h"

#include "base/random.h"
#include "base/shortage.h"

#include <assert.h>
#include <stdlib.h>

typedef struct table_entry {
    digest key;
    int value;
    bool used;
} table_entry;

/* The key's entry, or the free one where it belongs. Keys need not be well mixed. */
static table_entry *entry_for(const digest_table *t, digest key)
{
    assert(t->count < t->capacity);
    size_t at = mix_bits(mix_bits(key.high) + key.low) & (t->capacity - 1);
    while (t->entries[at].used && !digest_equal(t->entries[at].key, key))
        at = (at + 1) & (t->capacity - 1);
    return &t->entries[at];
}

int table_get(const digest_table *t, digest key)
{
    const table_entry *entry = t->count ? entry_for(t, key) : NULL;
    return entry && entry->used ? entry->value : NOT_IN_TABLE;
}

static bool grow(digest_table *t)
{
    digest_table larger = {.capacity = t->capacity ? 2 * t->capacity : 64, .count = t->count};
    larger.entries = calloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries) {
        shortage_note();
        return false;
    }
    for (size_t i = 0; i < t->capacity; i++)
        if (t->entries[i].used)
            *entry_for(&larger, t->entries[i].key) = t->entries[i];
    free(t->entries);
    *t = larger;
    return true;
}

bool table_put(digest_table *t, digest key, int value)
{
    assert(value >= 0);
    if (2 * t->count >= t->capacity && !grow(t))
        return false;
    table_entry *entry = entry_for(t, key);
    if (!entry->used)
        t->count++;
    *entry = (table_entry){key, value, true};
    return true;
}

void table_free(digest_table *t)
{
    free(t->entries);
    *t = (digest_table){0};
}
