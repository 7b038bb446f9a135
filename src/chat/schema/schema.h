/* schema.h - a JSON Schema, compiled to a form that a mask can follow byte by byte.
 *
 * References, allOf, negation and conditions are all worked out here. What is left is that a node allows
 * the values of any of its variants, and a variant describes values of one kind. Variants that no value fits
 * are removed, so whatever a mask lets begin can also end. Read-only once compiled.
 *
 * A set owns its nodes and automata. A request's thread compiles it, and the engine's reads it. */
#pragma once

#include "chat/schema/automaton.h"
#include "chat/schema/number.h"
#include "chat/schema/table.h"

typedef enum {
    KIND_NULL,
    KIND_TRUE,
    KIND_FALSE,
    KIND_NUMBER,
    KIND_STRING,
    KIND_ARRAY,
    KIND_OBJECT,
    KIND_COUNT
} value_kind;

/* Part of one of the set's arrays. */
typedef struct {
    int first, count;
} schema_range;

/* The lengths count code points. */
typedef struct {
    int automaton, shortest, longest;
} string_rule;

typedef struct {
    schema_range name; /* of the text */
    int node;
    bool required;
} schema_property;

/* Some of the keys that an object does not declare, and what their values must be. */
typedef struct {
    string_rule keys;
    int node;
} key_class;

typedef struct {
    value_kind kind;
    int number; /* of the number rules */
    string_rule string;
    int least, most; /* items or members */

    schema_range prefix; /* of the links: the nodes of the first items */
    int items;           /* the node of the others */
    bool unique;

    schema_range properties; /* in declared order */
    schema_range by_name;    /* of the links: the properties' indices, sorted by name */
    schema_range classes;
    int required; /* how many properties are */

    /* Valid, but hardly what the author meant: keys beside the declared ones where the schema is silent on
     * them; a value that is no object where it lists properties and no type. See matcher.h on steering. */
    bool has_unmeant_keys, is_unmeant;
} schema_variant;

/* Any number of schemas, which share one budget. */
typedef struct {
    buffer nodes; /* of schema_ranges, of the links: each node's variants, ascending */
    buffer variants, properties, classes, numbers, links, text;
    automata automata;
    digest_table known_automata; /* by what they were built from */
    work_budget work;
} schema_set;

#define EMPTY_SCHEMA_SET ((schema_set){.work = FULL_BUDGET})

typedef enum {
    SCHEMA_EXACT,       /* a keyword that cannot be enforced is an error */
    SCHEMA_BEST_EFFORT, /* it is left out, so the node allows more than the schema */
} schema_mode;

/* Gives the schema's node. The error goes on from "the schema", and names a keyword. A failure leaves the
 * set's earlier nodes usable, unless memory ran out, which is noted as a shortage. */
bool schema_compile(schema_set *set, json_object *schema, schema_mode mode, int *node, error *err);
void schema_set_free(schema_set *set);

static inline int schema_link(const schema_set *set, schema_range links, int index)
{
    return BUFFER_ITEMS(&set->links, int)[links.first + index];
}

/* Of the links. There are none if no value fits. */
static inline schema_range schema_variants_of(const schema_set *set, int node)
{
    return BUFFER_ITEMS(&set->nodes, schema_range)[node];
}

static inline const schema_variant *schema_variant_at(const schema_set *set, int variant)
{
    return &BUFFER_ITEMS(&set->variants, schema_variant)[variant];
}

static inline const number_rule *schema_number_rule(const schema_set *set, const schema_variant *v)
{
    return &BUFFER_ITEMS(&set->numbers, number_rule)[v->number];
}

static inline int schema_item_node(const schema_set *set, const schema_variant *array, int index)
{
    return index < array->prefix.count ? schema_link(set, array->prefix, index) : array->items;
}

static inline const schema_property *schema_property_at(const schema_set *set, const schema_variant *object,
                                                        int index)
{
    return &BUFFER_ITEMS(&set->properties, schema_property)[object->properties.first + index];
}

static inline span schema_property_name(const schema_set *set, const schema_property *p)
{
    return (span){buffer_span(&set->text).data + p->name.first, (size_t)p->name.count};
}

static inline const key_class *schema_class_at(const schema_set *set, const schema_variant *object, int index)
{
    return &BUFFER_ITEMS(&set->classes, key_class)[object->classes.first + index];
}

/* The index of the declared property, or -1. */
int schema_find_property(const schema_set *set, const schema_variant *object, span name);

/* The text is valid UTF-8. */
bool string_rule_allows(const schema_set *set, string_rule rule, span text);
