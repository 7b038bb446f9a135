/* compiler.h - what the parts of the schema compiler share. Private to this folder; schema.h has the
 * overview.
 *
 *   clause.c    reads one schema object's keywords and checks their values; resolves $ref
 *   rewrite.c   says negations, conditions and constant containers with plainer keywords
 *   compile.c   gathers the clauses that must all hold into a node, and splits a node at each anyOf or oneOf
 *   variants.c  turns a node without such choices into variants, with scalars.c and containers.c
 *   overlap.c   proves that the branches of a oneOf exclude each other
 *   prune.c     removes the variants that no value fits
 *
 * A *clause* here is one schema object, and not the disjunction that the word means in CNF.
 *
 * A node gets its index when it is first met, and is expanded later from a worklist, one level of the value
 * at a time. Nodes with the same clauses are one node (hash-consing). So a schema can refer to itself, and
 * its depth costs no stack.
 *
 * Failure is sticky: the first sets `failed`, and later calls do little and return placeholders. Check
 * `failed` before using a returned node or automaton as an index.
 *
 * A compiler lives for one call of schema_compile, on that caller's thread. It owns its clauses and the
 * schemas that it writes, and borrows the set and the client's JSON. */
#pragma once

#include "chat/schema/pattern.h"
#include "chat/schema/value.h"

#include <assert.h>

/* The order matters: loops run over neighbours, such as the four bounds, and over all that come before
 * KEY_REF. */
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
    /* So do these, which only rewrite.c writes. The first three hold where the plain keyword fails. */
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

/* Sets of value_kinds, as bit masks. */
#define KIND_BIT(kind) (1u << (kind))
#define ALL_KINDS (KIND_BIT(KIND_COUNT) - 1)

/* One schema object, with older drafts' spellings brought to those of 2020-12. */
typedef struct {
    json_object *source;
    json_object *at[KEYWORD_COUNT]; /* each keyword's value, or NULL; KEY_CONST's is put in an array of one */
    unsigned kinds;                 /* the KIND_BITs that "type" allows */
    bool integer;                   /* "type" allows only whole numbers */
    bool asserts;                   /* it has a keyword before KEY_REF, or is the schema `false` */
    json_object *negation, *conditions; /* what rewrite.c made of it; NULL until first needed */
} clause;

/* One operand of an "and": a clause's own keywords, or one of its choices that is still to be made. */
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

/* A node while its schema is compiled. Its values are those of its own variants and of its branches, which
 * prune.c flattens into one list. */
typedef struct {
    buffer conjuncts; /* conjunct[]; empty once expansion has begun */
    enum { NODE_NAMED, NODE_EXPANDING, NODE_EXPANDED } stage;
    schema_range variants; /* in the set's `variants`, where its own lie together */
    schema_range branches; /* in the set's `links`: nodes whose values it also allows */
    bool is_used;          /* by a container or as the root, and not only as a branch */
    bool possible;         /* prune.c has found that some value fits */
    int visit;             /* the last walk of node_gather that met it */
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

    int first_node, first_variant; /* the set's earlier ones belong to other schemas */
    buffer nodes;                  /* draft_node[], from `first_node` on */
    buffer clauses;                /* clause *[], each allocated apart so that it never moves */
    buffer inexact;                /* inexact_variant[] */
    digest_table known_nodes;      /* from the digest of a node's conjuncts to the node */
    digest_table known_clauses;    /* from a schema's address to its index in `clauses` */
    digest_table known_values;     /* from a constant's address to the index of its schema in `made` */
    json_object *made;             /* an array that owns all the JSON that the compiler writes */
    int depth;                     /* of the recursion around one value */
    int visits;                    /* how many walks node_gather has begun */
    keyword busiest;               /* the last keyword paid for, which is blamed if the budget runs out */

    /* For $ref; filled when the first is met. */
    json_object *anchors; /* an object, from each anchor's name to its schema */
    bool has_inner_id;    /* a subschema has an $id, which would change what the references inside it mean */
} compiler;

/* compile.c */

/* Records a failure, unless there has been one: "has <what>, at <the JSON pointer of `source`>". `source` may
 * be NULL. */
void compiler_fail(compiler *c, json_object *source, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Pays for work on a keyword. False once that, or anything else, has failed. */
bool compiler_pay(compiler *c, keyword k, size_t steps);

/* The pointer is good only until another node is added. */
static inline draft_node *draft_at(const compiler *c, int node)
{
    assert(node >= c->first_node && node - c->first_node < BUFFER_COUNT(&c->nodes, draft_node));
    return &BUFFER_ITEMS(&c->nodes, draft_node)[node - c->first_node];
}

/* Adds a schema to a list of conjuncts, with all that its $ref, allOf, "not" and conditions bring in. NULL
 * adds nothing. */
void conjuncts_add(compiler *c, buffer *conjuncts, json_object *schema);

/* A copy of the list without the conjunct at `left_out` (-1 for none), and with `schema` added. The caller
 * owns it. */
buffer conjuncts_with(compiler *c, const buffer *conjuncts, int left_out, json_object *schema);

/* The node for a list of conjuncts, which is added, unexpanded, if there is none yet. It takes the list, and
 * leaves it empty. */
int node_of(compiler *c, buffer *conjuncts);

/* The same for a container's item or member, or the root: a node that a matcher will look up. */
int child_node_of(compiler *c, buffer *conjuncts);

/* Works out the node's variants and branches, unless that is done. False if it is being expanded already,
 * further up the stack, or if something failed. */
bool node_expand(compiler *c, int node);

/* Appends the indices (ints) of the node's variants, and those of all nodes that its branches lead to. It
 * expands them as needed, and is false if one could not be expanded. */
bool node_gather(compiler *c, int node, buffer *variants);

/* Moves a list of items of `unit` bytes to the end of one of the set's arrays, and frees it. Returns where
 * they lie there. */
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

/* Adds the variants of a conjunction to the set, for the KIND_BITs in `kinds`, and returns where they lie. An
 * array or object in an enum becomes a branch instead, whose node is appended to `branches`. */
schema_range add_variants(compiler *c, const buffer *conjuncts, conjunction all, unsigned kinds,
                          buffer *branches);

/* scalars.c. `listed` is NULL, or has the only values that may be used, as pointers to json_objects. */

void add_number_variants(compiler *c, conjunction all, const buffer *listed);
void add_string_variant(compiler *c, conjunction all, const buffer *listed);

/* The start state for the strings of at least `shortest` characters that fit all the patterns; with no
 * patterns, for all strings. NO_STATE if they cannot be enforced. Under SCHEMA_EXACT that is a failure,
 * blamed on the keyword `k` of `source`. */
int automaton_for(compiler *c, json_object *source, keyword k, const pattern *patterns, int count,
                  int shortest);

/* The start state of the automaton that accepts every string. */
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

/* Fills in the set's `nodes`, once all the draft nodes are expanded. */
void prune(compiler *c, int root);
