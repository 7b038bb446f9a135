/* schema.h - a JSON Schema, compiled to a form that a token mask can follow byte by byte. Start reading here.
 *
 * A schema is compiled once, on its request's thread (this folder):
 *
 *   1. Each schema object is checked. "not", "if" and the dependencies are rewritten with allOf and anyOf.
 *   2. "And" is distributed over "or", which gives disjunctive normal form (DNF) at each level of the value.
 *      A *node* is the disjunction: it allows the values of any of its *variants*. A variant is one
 *      conjunction, merged into a single description of one kind of value. A container's variant names the
 *      nodes of its items or members, so the nodes form a graph, with cycles if the schema is recursive.
 *   3. A string's patterns, format and enum become one deterministic finite automaton (DFA) over code points
 *      (automaton.h). A number's keywords become an interval and a step, in exact decimals (number.h).
 *   4. Variants that no value fits are removed, so that a mask does not begin a value that cannot end.
 *
 * Then, on the engine's thread, for each token (chat/constraint/):
 *
 *   5. matcher.h is a pushdown automaton over bytes. For each open value it keeps the set of variants that
 *      still fit, as the simulation of a nondeterministic automaton (NFA) keeps a set of states.
 *   6. constraint.h allows a token if a copy of the matcher takes all its bytes. The mask is never tabulated:
 *      the model's own draw is tested first, and other tokens only if that one is refused.
 *
 * For example, {"type": "integer", "anyOf": [{"maximum": 5}, {"minimum": 100}]} is a node of two variants.
 * After the text "1" both still fit, and after "12" only the second, which does not let the number end there.
 *
 * A set owns its nodes and automata, and is read-only once compiled. compiler.h maps the compiler. */
#pragma once

#include "chat/schema/automaton.h"
#include "chat/schema/number.h"
#include "chat/schema/table.h"

#include <assert.h>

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

/* A run of items in one of the set's arrays. Indices are used because the arrays move as they grow. */
typedef struct {
    int first, count;
} schema_range;

/* The strings that an automaton accepts, within two lengths. */
typedef struct {
    int automaton;         /* its start state */
    int shortest, longest; /* in code points; `longest` is INT_MAX for no limit */
} string_rule;

/* A key that an object declares, in "properties" or in "required". */
typedef struct {
    schema_range name; /* bytes of the set's `text` */
    int node;          /* that its value must fit */
    bool required;
} schema_property;

/* Some of the keys that an object does not declare, and what their values must be. */
typedef struct {
    string_rule keys;
    int node;
} key_class;

/* One alternative of a node. The fields of other kinds of value are zero. */
typedef struct {
    value_kind kind;
    int number; /* an index into the set's `numbers` */
    string_rule string;
    int least, most; /* an array's items or an object's members; `most` is INT_MAX for no limit */

    /* An array's. */
    schema_range prefix; /* in `links`: the node of each of the first items */
    int items;           /* the node of all later items */
    bool unique;

    /* An object's. */
    schema_range properties; /* in `properties`, in the order that the schema declares them */
    schema_range by_name;    /* in `links`: indices within `properties`, sorted by name */
    schema_range classes;    /* in `classes` */
    int required;            /* how many of the properties are required */

    /* What is valid, but hardly what the author meant. A steered matcher (matcher.h) leaves it out. */
    bool has_unmeant_keys; /* the schema lists properties, and is silent on other keys */
    bool is_unmeant;       /* this is no object, and the schema lists properties but no type */
} schema_variant;

/* Any number of compiled schemas, which share their automata and one budget. */
typedef struct {
    buffer nodes;      /* schema_range[nodes]: in `links`, the indices of each node's variants, ascending */
    buffer variants;   /* schema_variant[] */
    buffer properties; /* schema_property[] */
    buffer classes;    /* key_class[] */
    buffer numbers;    /* number_rule[] */
    buffer links;      /* int[]: all the lists of indices, one after another */
    buffer text;       /* the properties' names, one after another */
    automata automata;
    digest_table known_automata; /* from the digest of what an automaton was built from to its start state */
    work_budget work;
} schema_set;

#define EMPTY_SCHEMA_SET ((schema_set){.work = FULL_BUDGET})

typedef enum {
    SCHEMA_EXACT,       /* a keyword that cannot be enforced is an error */
    SCHEMA_BEST_EFFORT, /* it is left out, so the node allows more than the schema */
} schema_mode;

/* Adds a schema to the set, and gives its root node. The set does not refer to the JSON afterwards. An
 * error's message completes a sentence that starts "the schema", and names a keyword. A failure leaves the
 * set's earlier nodes usable, unless memory ran out, which is noted as a shortage. */
bool schema_compile(schema_set *set, json_object *schema, schema_mode mode, int *node, error *err);
void schema_set_free(schema_set *set);

static inline int schema_link(const schema_set *set, schema_range links, int index)
{
    assert(index >= 0 && index < links.count);
    return BUFFER_ITEMS(&set->links, int)[links.first + index];
}

/* The node's variants, to be read with schema_link. There are none if no value fits. */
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
    assert(v->kind == KIND_NUMBER);
    return &BUFFER_ITEMS(&set->numbers, number_rule)[v->number];
}

static inline int schema_item_node(const schema_set *set, const schema_variant *array, int index)
{
    assert(array->kind == KIND_ARRAY);
    return index < array->prefix.count ? schema_link(set, array->prefix, index) : array->items;
}

static inline const schema_property *schema_property_at(const schema_set *set, const schema_variant *object,
                                                        int index)
{
    assert(index >= 0 && index < object->properties.count);
    return &BUFFER_ITEMS(&set->properties, schema_property)[object->properties.first + index];
}

static inline span schema_property_name(const schema_set *set, const schema_property *p)
{
    return (span){buffer_span(&set->text).data + p->name.first, (size_t)p->name.count};
}

static inline const key_class *schema_class_at(const schema_set *set, const schema_variant *object, int index)
{
    assert(index >= 0 && index < object->classes.count);
    return &BUFFER_ITEMS(&set->classes, key_class)[object->classes.first + index];
}

/* The index of the declared property, or -1. */
int schema_find_property(const schema_set *set, const schema_variant *object, span name);

/* The text is valid UTF-8. */
bool string_rule_allows(const schema_set *set, string_rule rule, span text);
