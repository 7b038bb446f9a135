/* compiler.h - what the parts of the schema compiler share. Private to this folder.
 *
 *   clause.c    reads one schema object's keywords and checks their values; resolves $ref
 *   rewrite.c   says negations, conditions and fixed values with plainer keywords
 *   compile.c   gathers the clauses that must all hold into a node, and splits a node at each choice
 *   variants.c  turns a node without choices into variants, with scalars.c and containers.c
 *   overlap.c   proves that the branches of a oneOf exclude each other
 *   prune.c     removes the variants that no value fits
 *
 * Nodes are named when first met and expanded later, one level at a time. So a schema can refer to itself,
 * and its depth costs no stack. After a failure every function still returns something usable. */
#pragma once

#include "chat/schema/pattern.h"
#include "chat/schema/value.h"

typedef enum {
    /* These say something of the value itself. */
    KEY_TYPE,
    KEY_ENUM,
    KEY_CONST,
    KEY_MINIMUM,
    KEY_MAXIMUM,
    KEY_EXCLUSIVE_MINIMUM,
    KEY_EXCLUSIVE_MAXIMUM,
    KEY_MULTIPLE_OF,
    KEY_MIN_LENGTH,
    KEY_MAX_LENGTH,
    KEY_PATTERN,
    KEY_FORMAT,
    KEY_MIN_ITEMS,
    KEY_MAX_ITEMS,
    KEY_PREFIX_ITEMS,
    KEY_ITEMS,
    KEY_UNIQUE_ITEMS,
    KEY_CONTAINS,
    KEY_UNEVALUATED_ITEMS,
    KEY_MIN_PROPERTIES,
    KEY_MAX_PROPERTIES,
    KEY_REQUIRED,
    KEY_PROPERTIES,
    KEY_PATTERN_PROPERTIES,
    KEY_ADDITIONAL_PROPERTIES,
    KEY_PROPERTY_NAMES,
    KEY_UNEVALUATED_PROPERTIES,
    /* So do these, which only rewrite.c writes. */
    KEY_NOT_ENUM,
    KEY_NOT_PATTERN,
    KEY_NOT_MULTIPLE_OF,
    KEY_NOT_ENFORCED,   /* its value is the name of the keyword that could not be negated */
    KEY_IS_SPELLED_OUT, /* the other keywords allow just one value, which every enum here lists */
    /* These bring in other schemas, or qualify another keyword. */
    KEY_REF,
    KEY_ALL_OF,
    KEY_ANY_OF,
    KEY_ONE_OF,
    KEY_NOT,
    KEY_IF,
    KEY_THEN,
    KEY_ELSE,
    KEY_DEPENDENT_REQUIRED,
    KEY_DEPENDENT_SCHEMAS,
    KEY_DEPENDENCIES,
    KEY_DYNAMIC_REF,
    KEY_RECURSIVE_REF,
    KEY_ADDITIONAL_ITEMS,
    KEY_NULLABLE,
    KEYWORD_COUNT
} keyword;

const char *keyword_name(keyword k);

#define KIND_BIT(kind) (1u << (kind))
#define ALL_KINDS (KIND_BIT(KIND_COUNT) - 1)

/* One schema object, with older drafts' spellings brought to those of 2020-12. */
typedef struct {
    json_object *source;
    json_object *at[KEYWORD_COUNT];     /* NULL if absent; KEY_CONST has an array of the one value */
    unsigned kinds;                     /* that "type" allows */
    bool integer;                       /* its numbers are whole */
    bool asserts;                       /* it has a keyword before KEY_REF, or is false */
    json_object *negation, *conditions; /* rewrite.c's, once they have been needed */
} clause;

/* A clause, or a choice of that clause's that is still to be made. */
typedef struct {
    clause *clause;
    keyword choice; /* KEY_ANY_OF, KEY_ONE_OF or NO_CHOICE */
} conjunct;

#define NO_CHOICE KEYWORD_COUNT

/* Clauses that all hold, with no choice left. Only those that assert something are listed. */
typedef struct {
    clause **clauses;
    int count;
} conjunction;

typedef struct {
    buffer conjuncts; /* until it is expanded */
    enum { NODE_NAMED, NODE_EXPANDING, NODE_EXPANDED } stage;
    schema_range variants; /* of the set's: its own, which lie together */
    schema_range branches; /* of the links: nodes whose values it also allows */
    bool is_used;          /* by a container or as the root, and not only as a branch */
    bool possible;
    int visit;
} draft_node;

/* A variant that allows too much. That is an error only if some value can reach it. */
typedef struct {
    int variant;
    const char *keyword;
} inexact_variant;

typedef struct {
    schema_set *set;
    json_object *root;
    schema_mode mode;
    error *err;
    bool failed;

    int first_node, first_variant; /* the set's earlier ones are of other schemas */
    buffer nodes;                  /* of draft_nodes */
    buffer clauses;                /* of pointers to them */
    buffer inexact;
    digest_table known_nodes, known_clauses, known_values;
    json_object *made; /* an array that owns the schemas from rewrite.c */
    int depth, visits;
    keyword busiest; /* blamed if the budget runs out */

    /* For $ref; filled when the first is met. */
    json_object *anchors;
    bool has_inner_id;
} compiler;

/* compile.c */

/* Records the first failure: "the schema has <what> at <where `source` is>". */
void compiler_fail(compiler *c, json_object *source, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Pays for work on a keyword. False once that, or anything else, has failed. */
bool compiler_pay(compiler *c, keyword k, size_t steps);

static inline draft_node *draft_at(const compiler *c, int node)
{
    return &BUFFER_ITEMS(&c->nodes, draft_node)[node - c->first_node];
}

/* Adds a schema, and all that it brings in, to a list of conjuncts. NULL adds nothing. */
void conjuncts_add(compiler *c, buffer *conjuncts, json_object *schema);

/* A copy of the list without the conjunct at `left_out`, which may be -1, and with a schema. */
buffer conjuncts_with(compiler *c, const buffer *conjuncts, int left_out, json_object *schema);

/* Takes the list, and leaves it empty. */
int node_of(compiler *c, buffer *conjuncts);

/* The same, for a container's item or member. */
int child_node_of(compiler *c, buffer *conjuncts);

/* False if it is being expanded already, further up the stack, or something failed. */
bool node_expand(compiler *c, int node);

/* Appends the ints of a node's variants and of its branches'. False if one could not be expanded. */
bool node_gather(compiler *c, int node, buffer *variants);

/* Moves a list to the end of one of the set's arrays. */
schema_range adopt_list(compiler *c, buffer *array, buffer *list, size_t unit);

/* `inexact` is NULL, or the keyword that the variant leaves out. */
void add_variant(compiler *c, schema_variant v, const char *inexact);

/* The value that the first clause with this keyword gives it, or NULL. */
json_object *first_with(conjunction all, keyword k);

/* clause.c */

/* NULL after a failure. The clause lives as long as the compiler. */
clause *clause_of(compiler *c, json_object *schema);

/* NULL if it has no $ref, or one that leads nowhere. */
json_object *clause_referenced(compiler *c, const clause *from);

/* A count's keyword, such as minItems, or `absent`. */
int clause_count(const clause *from, keyword k, int absent);

/* rewrite.c; the compiler owns what these return. */

json_object *schema_negation(compiler *c, json_object *schema);
json_object *schema_of_conditions(compiler *c, clause *from); /* "if" and the dependencies; NULL for none */
json_object *schema_of_value(compiler *c, json_object *container);
json_object *schema_of_kind(compiler *c, value_kind kind);

/* variants.c */

/* Returns the node's own variants, of these kinds. A listed array or object becomes a branch, whose node is
 * appended to `branches`. */
schema_range add_variants(compiler *c, const buffer *conjuncts, conjunction all, unsigned kinds,
                          buffer *branches);

/* scalars.c. `listed` is NULL, or has the only values that may be used, as pointers to json_objects. */

void add_number_variants(compiler *c, conjunction all, const buffer *listed);
void add_string_variant(compiler *c, conjunction all, const buffer *listed);

/* NO_STATE if a pattern cannot be enforced, which is a failure unless a best effort will do. */
int automaton_for(compiler *c, json_object *source, keyword k, const pattern *patterns, int count,
                  int shortest);

/* That of all strings. */
int automaton_for_anything(compiler *c);

/* containers.c */

void add_array_variant(compiler *c, conjunction all, const char *inexact);

/* Appends the string_rules of which, by propertyNames, every key must fit one. */
void list_key_rules(compiler *c, conjunction all, buffer *key_rules);
void add_object_variant(compiler *c, conjunction all, const buffer *key_rules, const char *inexact);

/* overlap.c */

/* True only if no value is in both. */
bool nodes_are_disjoint(compiler *c, int first, int second);

/* prune.c */

/* Fills in the set's nodes, once all are expanded. */
void prune(compiler *c, int root);
