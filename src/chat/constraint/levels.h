/* levels.h - the matcher's stacks. Private to matcher.c, which knows JSON's syntax and its containers, and
 * strings.c, which knows strings and keys.
 *
 * Within the last string of {"a": [1, "x the levels are the object, the array and the string. The string's is
 * the *top* level, and the array's is its *parent*. A key has a level too, while it is read. */
#pragma once

#include "chat/constraint/matcher.h"
#include "chat/schema/value.h"

#include <assert.h>

#define NO_NODE (-1)

/* One way in which a value, or a key, can still fit. */
typedef struct {
    int variant; /* a value's, and those of a level ascend; for a key, its object's */
    int state;   /* of a string's or key's automaton; in an object, how many required members it has */
    /* In a container, the node that it wants its current item or member in, or NO_NODE once that has failed.
     * In a key, the node of that key's value. */
    int child;
    int owner;  /* a key's: the index of the object's reading that offers it */
    int choice; /* a key's: the index of the declared property, or -1 minus that of the key class */
} reading;

/* A key that an open object has, or an item that an open array has, which must not come again. */
typedef struct {
    digest value;
    size_t text_start, text_size; /* a string's bytes in the `text` stack */
    bool is_string;
} seen_value;

/* A value or a key that has not ended. Its part of each stack runs up to the next level's. */
typedef struct {
    int first_reading, first_seen;
    size_t text_start;
    value_kind kind;
    int count;       /* items or members so far */
    bool is_tracked; /* it is in an array of unique items, or deeper, so its digest is needed */
    bool is_novel;   /* it must differ from all that its parent has seen, in every reading of that */
    digest value;    /* as value.h defines it; a container's covers what has ended so far */
    digest key;      /* an object's current key */
} level;

static inline int depth_of(const matcher *m)
{
    return BUFFER_COUNT(&m->stacks.levels, level);
}

static inline level *top_level(const matcher *m)
{
    assert(depth_of(m) >= 1);
    return &BUFFER_ITEMS(&m->stacks.levels, level)[depth_of(m) - 1];
}

static inline level *parent_level(const matcher *m)
{
    assert(depth_of(m) >= 2);
    return &BUFFER_ITEMS(&m->stacks.levels, level)[depth_of(m) - 2];
}

static inline reading *reading_at(const matcher *m, int index)
{
    return &BUFFER_ITEMS(&m->stacks.readings, reading)[index];
}

static inline int reading_count(const matcher *m)
{
    return BUFFER_COUNT(&m->stacks.readings, reading);
}

static inline const schema_variant *variant_of(const matcher *m, const reading *r)
{
    return schema_variant_at(m->at.set, r->variant);
}

static inline const seen_value *seen_at(const matcher *m, int index)
{
    return &BUFFER_ITEMS(&m->stacks.seen, seen_value)[index];
}

static inline span seen_text(const matcher *m, const seen_value *s)
{
    return (span){buffer_span(&m->stacks.text).data + s->text_start, s->text_size};
}

/* The top level's text so far, with escapes decoded. A string has it only if it is a key or is tracked. */
static inline span current_text(const matcher *m)
{
    return span_from(buffer_span(&m->stacks.text), top_level(m)->text_start);
}

static inline bool node_is_possible(const matcher *m, int node)
{
    return schema_variants_of(m->at.set, node).count > 0;
}

/* Keeps the top level's readings that pass a test, which may change them. False if none is left. */
static inline bool keep_readings(matcher *m, bool (*passes)(const matcher *, reading *, const void *),
                                 const void *context)
{
    int first = top_level(m)->first_reading, kept = first;
    for (int i = first, end = reading_count(m); i < end; i++)
        if (passes(m, reading_at(m, i), context))
            *reading_at(m, kept++) = *reading_at(m, i);
    buffer_truncate(&m->stacks.readings, (size_t)kept * sizeof(reading));
    return kept > first;
}

/* Whether the parent level has seen this value. */
bool was_seen(const matcher *m, digest value);

/* strings.c. The top level is the string's or the key's. */

/* Whether a string variant has a value that is not used up. */
bool string_can_begin(const matcher *m, const schema_variant *v);

/* Adds a reading for each key that the parent object can take next. False if there is none. */
bool list_keys(matcher *m);

/* Takes a byte of a string or key. CHARACTER_END leaves the level as it is. */
character_step string_feed(matcher *m, int byte, bool is_key);

/* At the closing quote: keeps the readings that accept the text so far. */
bool string_end(matcher *m, bool is_key);
