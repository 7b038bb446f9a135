/* schema.h - a JSON Schema, compiled to the part that can be enforced byte by byte.
 *
 * Any schema compiles. What is not understood, or too large, allows more than it should. References and allOf
 * are merged away, so a node is either a choice of other nodes or a plain description. */
#pragma once

#include "chat/json.h"

enum {
    ALLOWS_NULL = 1,
    ALLOWS_BOOLEAN = 2,
    ALLOWS_INTEGER = 4,
    ALLOWS_FRACTION = 8,
    ALLOWS_STRING = 16,
    ALLOWS_ARRAY = 32,
    ALLOWS_OBJECT = 64,
    ALLOWS_ALL = 127,
};

/* Part of one of the set's arrays. */
typedef struct {
    int first, count;
} schema_range;

/* A fixed value, or a property's name. The ranges are of the set's text. */
typedef struct {
    schema_range json, bare; /* they differ for a string, which is bare without its quotes and escapes */
    int node;                /* a property's */
    bool required;
} schema_word;

typedef struct {
    unsigned types;          /* 0 if nothing fits */
    schema_range choices;    /* of the links; if there are any, nothing else counts */
    schema_range values;     /* of the words; if there are any, it is one of them */
    schema_range properties; /* of the words; if there are any, there are no others */
    int other_properties;
    schema_range first_items; /* of the links */
    int other_items;
    int least_items, most_items, shortest, longest;
    double lowest, highest; /* for integers */
} schema_node;

#define ANY_VALUE 0

/* Zeroed, it is empty. Read-only once compiled. */
typedef struct {
    buffer nodes, words, links, text;
    const char *mistake; /* one that was passed over, as a restriction of nothing; or NULL */
} schema_set;

/* Returns the schema's node. */
int schema_compile(schema_set *set, json_object *schema);

/* Then nothing in the set can be used. */
bool schema_set_failed(const schema_set *set);
void schema_set_free(schema_set *set);

static inline const schema_node *schema_node_at(const schema_set *set, int index)
{
    return &BUFFER_ITEMS(&set->nodes, schema_node)[index];
}

static inline const schema_word *schema_word_at(const schema_set *set, schema_range words, int index)
{
    return &BUFFER_ITEMS(&set->words, schema_word)[words.first + index];
}

static inline int schema_link_at(const schema_set *set, schema_range links, int index)
{
    return BUFFER_ITEMS(&set->links, int)[links.first + index];
}

static inline span schema_text(const schema_set *set, schema_range text)
{
    return (span){buffer_span(&set->text).data + text.first, (size_t)text.count};
}
