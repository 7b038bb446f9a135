/* compile.c - from schemas to nodes: the conversion to disjunctive normal form, and schema_compile itself.
 *
 * A node stands for a list of conjuncts. If one of them is a choice, A and (B or C) is split into the
 * branches (A and B) and (A and C), each a node that is expanded in turn. A node with no choice left goes to
 * variants.c. This can grow exponentially, which the budget bounds. */
#include "base/numbers.h"
#include "base/random.h"
#include "base/shortage.h"
#include "chat/schema/compiler.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_CHAIN 256 /* of $ref, allOf, not and oneOf around one value; each takes stack */
/* What a node and a variant cost of the budget. */
#define NODE_STEPS 40
#define VARIANT_STEPS 30

/* Appends the JSON pointer from `within` to `wanted`. False if it is not there, which is so for the schemas
 * that rewrite.c writes. */
static bool find_path(buffer *path, json_object *within, json_object *wanted)
{
    size_t before = path->size;
    if (within == wanted)
        return true;
    for (size_t i = 0; i < json_length(within); i++)
        if (value_kind_of(json_at(within, i)) >= KIND_ARRAY) {
            buffer_printf(path, "/%zu", i);
            if (find_path(path, json_at(within, i), wanted))
                return true;
            buffer_truncate(path, before);
        }
    struct json_object_iter member;
    if (json_object_is_type(within, json_type_object))
        json_object_object_foreachC(within, member)
        {
            buffer_puts(path, "/");
            buffer_puts(path, member.key);
            if (find_path(path, member.val, wanted))
                return true;
            buffer_truncate(path, before);
        }
    return false;
}

void compiler_fail(compiler *c, json_object *source, const char *format, ...)
{
    if (c->failed)
        return;
    char what[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    buffer path = {0};
    if (source && find_path(&path, c->root, source) && path.size)
        error_set(c->err, "has %s, at %.*s", what, SPAN_ARGS(buffer_span(&path)));
    else
        error_set(c->err, "has %s", what);
    buffer_free(&path);
    c->failed = true;
}

bool compiler_pay(compiler *c, keyword k, size_t steps)
{
    c->busiest = k;
    if (!budget_pay(&c->set->work, steps) && !c->failed) {
        const char *name = keyword_name(k);
        if (name[0] == '\377') /* one of the compiler's own; the rest of the name is the client's keyword */
            name++;
        compiler_fail(
            c, NULL,
            "too much to enforce: a request's schemas may take %d steps to compile, and '%s' took the last",
            SCHEMA_STEPS, name);
    }
    c->failed |= !no_shortage(NULL);
    return !c->failed;
}

/* Counts one level of recursion. The caller lowers `depth` again, whatever this returns. */
static bool descend(compiler *c, json_object *source)
{
    if (++c->depth > MAX_CHAIN)
        compiler_fail(c, source, "'$ref', 'allOf', 'oneOf' or 'not' nested deeper than the limit of %d",
                      MAX_CHAIN);
    return !c->failed;
}

/* Adds what a clause brings in beside its own keywords: its choices, and the schemas that must hold with
 * it. */
static void add_implied(compiler *c, buffer *conjuncts, clause *own)
{
    for (keyword k = KEY_ANY_OF; k <= KEY_ONE_OF; k++)
        if (own->at[k])
            buffer_append(conjuncts, &(conjunct){own, k}, sizeof(conjunct));
    conjuncts_add(c, conjuncts, clause_referenced(c, own));
    for (size_t i = 0; i < json_length(own->at[KEY_ALL_OF]) && compiler_pay(c, KEY_ALL_OF, 1); i++)
        conjuncts_add(c, conjuncts, json_at(own->at[KEY_ALL_OF], i));
    if (c->mode != SCHEMA_EXACT) /* the negation of a schema that allows too much would allow too little */
        return;
    if (own->at[KEY_NOT] && compiler_pay(c, KEY_NOT, 1))
        conjuncts_add(c, conjuncts, schema_negation(c, own->at[KEY_NOT]));
    conjuncts_add(c, conjuncts, schema_of_conditions(c, own));
}

void conjuncts_add(compiler *c, buffer *conjuncts, json_object *schema)
{
    int count = BUFFER_COUNT(conjuncts, conjunct);
    if (!schema || !compiler_pay(c, c->busiest, 4 + (size_t)count / 4))
        return;
    clause *own = clause_of(c, schema);
    if (!own)
        return;
    /* A clause is listed once, which also ends a cycle of references. */
    for (int i = 0; i < count; i++)
        if (BUFFER_ITEMS(conjuncts, conjunct)[i].clause == own)
            return;
    buffer_append(conjuncts, &(conjunct){own, NO_CHOICE}, sizeof(conjunct));
    if (descend(c, schema))
        add_implied(c, conjuncts, own);
    c->depth--;
}

/* The key by which equal nodes are found. It is a sum, so that the order does not count. Clauses that only
 * bring in others, such as a lone $ref, are left out. */
static digest name_of(const buffer *conjuncts)
{
    digest name = {0};
    for (int i = 0; i < BUFFER_COUNT(conjuncts, conjunct); i++) {
        conjunct one = BUFFER_ITEMS(conjuncts, conjunct)[i];
        uint64_t mixed = mix_bits((uintptr_t)one.clause + one.choice);
        if (one.clause->asserts || one.choice != NO_CHOICE)
            name = (digest){name.high + mixed, name.low + mix_bits(mixed)};
    }
    return name;
}

int node_of(compiler *c, buffer *conjuncts)
{
    digest name = name_of(conjuncts);
    int node = table_get(&c->known_nodes, name);
    if (compiler_pay(c, c->busiest, NODE_STEPS + conjuncts->size / 2) && node == NOT_IN_TABLE) {
        node = c->first_node + BUFFER_COUNT(&c->nodes, draft_node);
        buffer_append(&c->nodes, &(draft_node){*conjuncts}, sizeof(draft_node));
        if (!c->nodes.failed)
            *conjuncts = (buffer){0};
        c->failed |= c->nodes.failed || !table_put(&c->known_nodes, name, node);
    }
    buffer_free(conjuncts);
    return node;
}

int child_node_of(compiler *c, buffer *conjuncts)
{
    int node = node_of(c, conjuncts);
    if (!c->failed)
        draft_at(c, node)->is_used = true;
    return node;
}

schema_range adopt_list(compiler *c, buffer *array, buffer *list, size_t unit)
{
    schema_range range = {(int)(array->size / unit), (int)(list->size / unit)};
    buffer_append(array, list->data, list->size);
    compiler_pay(c, c->busiest, list->size / 4);
    buffer_free(list);
    return c->failed ? (schema_range){0} : range;
}

void add_variant(compiler *c, schema_variant v, const char *inexact)
{
    if (!compiler_pay(c, c->busiest, VARIANT_STEPS))
        return;
    if (inexact)
        buffer_append(&c->inexact,
                      &(inexact_variant){BUFFER_COUNT(&c->set->variants, schema_variant), inexact},
                      sizeof(inexact_variant));
    buffer_append(&c->set->variants, &v, sizeof v);
}

json_object *first_with(conjunction all, keyword k)
{
    for (int i = 0; i < all.count; i++)
        if (all.clauses[i]->at[k])
            return all.clauses[i]->at[k];
    return NULL;
}

/* Choices. */

buffer conjuncts_with(compiler *c, const buffer *conjuncts, int left_out, json_object *schema)
{
    buffer copy = {0};
    for (int i = 0; i < BUFFER_COUNT(conjuncts, conjunct); i++)
        if (i != left_out)
            buffer_append(&copy, &BUFFER_ITEMS(conjuncts, conjunct)[i], sizeof(conjunct));
    conjuncts_add(c, &copy, schema);
    return copy;
}

/* Turns the branches of the oneOf at conjuncts[at] into ones that exclude each other, by adding to each the
 * negation of every other that it may overlap. Mostly there is none, as in a tagged union. */
static void make_exclusive(compiler *c, const buffer *conjuncts, int at, json_object *schemas,
                           buffer *branches)
{
    buffer exclusive = {0};
    const int *nodes = BUFFER_ITEMS(branches, int);
    for (int i = 0; i < BUFFER_COUNT(branches, int) && !c->failed; i++) {
        buffer own = conjuncts_with(c, conjuncts, at, json_at(schemas, (size_t)i));
        for (int other = 0; other < BUFFER_COUNT(branches, int) && compiler_pay(c, KEY_ONE_OF, 1); other++)
            if (other != i && !nodes_are_disjoint(c, nodes[i], nodes[other]))
                conjuncts_add(c, &own, schema_negation(c, json_at(schemas, (size_t)other)));
        buffer_append(&exclusive, &(int){node_of(c, &own)}, sizeof(int));
    }
    buffer_free(branches);
    *branches = exclusive;
}

/* Appends a node to `branches` for each alternative of the choice at conjuncts[at]. */
static void split(compiler *c, const buffer *conjuncts, int at, buffer *branches)
{
    conjunct choice = BUFFER_ITEMS(conjuncts, conjunct)[at];
    json_object *schemas = choice.clause->at[choice.choice];
    for (size_t i = 0; i < json_length(schemas) && compiler_pay(c, choice.choice, 1); i++) {
        buffer branch = conjuncts_with(c, conjuncts, at, json_at(schemas, i));
        buffer_append(branches, &(int){node_of(c, &branch)}, sizeof(int));
    }
    if (choice.choice == KEY_ONE_OF && c->mode == SCHEMA_EXACT)
        make_exclusive(c, conjuncts, at, schemas, branches);
}

static void expand(compiler *c, int node, const buffer *conjuncts)
{
    buffer clauses = {0}, branches = {0};
    unsigned kinds = ALL_KINDS;
    int choice = -1; /* the first; each branch splits at the next */
    for (int i = BUFFER_COUNT(conjuncts, conjunct) - 1; i >= 0; i--)
        if (BUFFER_ITEMS(conjuncts, conjunct)[i].choice != NO_CHOICE)
            choice = i;
    for (int i = 0; i < BUFFER_COUNT(conjuncts, conjunct); i++) {
        conjunct one = BUFFER_ITEMS(conjuncts, conjunct)[i];
        kinds &= one.clause->kinds;
        if (one.choice == NO_CHOICE && one.clause->asserts)
            buffer_append(&clauses, &one.clause, sizeof(clause *));
    }
    conjunction all = {BUFFER_ITEMS(&clauses, clause *), BUFFER_COUNT(&clauses, clause *)};
    schema_range variants = {0};
    if (kinds && choice >= 0)
        split(c, conjuncts, choice, &branches);
    else if (kinds)
        variants = add_variants(c, conjuncts, all, kinds, &branches);
    schema_range links = adopt_list(c, &c->set->links, &branches, sizeof(int));
    draft_at(c, node)->variants = variants;
    draft_at(c, node)->branches = links;
    buffer_free(&clauses);
}

bool node_expand(compiler *c, int node)
{
    if (c->failed || draft_at(c, node)->stage != NODE_NAMED)
        return !c->failed && draft_at(c, node)->stage == NODE_EXPANDED;
    buffer conjuncts = draft_at(c, node)->conjuncts;
    draft_at(c, node)->conjuncts = (buffer){0};
    draft_at(c, node)->stage = NODE_EXPANDING;
    if (descend(c, NULL))
        expand(c, node, &conjuncts);
    c->depth--;
    draft_at(c, node)->stage = NODE_EXPANDED;
    buffer_free(&conjuncts);
    return compiler_pay(c, c->busiest, 1);
}

bool node_gather(compiler *c, int node, buffer *variants)
{
    /* A breadth-first walk. The first node is not queued, since most have no branches and so need no
     * memory. */
    buffer queue = {0};
    int visit = ++c->visits, next = 0;
    while (node_expand(c, node)) {
        draft_node own = *draft_at(c, node);
        for (int i = 0; own.visit != visit && i < own.variants.count; i++)
            buffer_append(variants, &(int){own.variants.first + i}, sizeof(int));
        for (int i = 0; own.visit != visit && i < own.branches.count; i++)
            buffer_append(&queue, &(int){schema_link(c->set, own.branches, i)}, sizeof(int));
        draft_at(c, node)->visit = visit;
        compiler_pay(c, c->busiest, 1 + (size_t)own.variants.count + (size_t)own.branches.count);
        if (next == BUFFER_COUNT(&queue, int)) {
            buffer_free(&queue);
            return !c->failed;
        }
        node = BUFFER_ITEMS(&queue, int)[next];
        next++;
    }
    buffer_free(&queue);
    return false;
}

static void compiler_free(compiler *c)
{
    for (int i = 0; i < BUFFER_COUNT(&c->nodes, draft_node); i++)
        buffer_free(&BUFFER_ITEMS(&c->nodes, draft_node)[i].conjuncts);
    for (int i = 0; i < BUFFER_COUNT(&c->clauses, clause *); i++)
        free(BUFFER_ITEMS(&c->clauses, clause *)[i]);
    buffer_free(&c->nodes);
    buffer_free(&c->clauses);
    buffer_free(&c->inexact);
    table_free(&c->known_nodes);
    table_free(&c->known_clauses);
    table_free(&c->known_values);
    json_object_put(c->made);
}

bool schema_compile(schema_set *set, json_object *schema, schema_mode mode, int *node, error *err)
{
    compiler c = {set,
                  schema,
                  mode,
                  err,
                  .first_node = BUFFER_COUNT(&set->nodes, schema_range),
                  .first_variant = BUFFER_COUNT(&set->variants, schema_variant),
                  .made = json_new_array(),
                  .busiest = KEY_PROPERTIES};
    buffer conjuncts = {0};
    conjuncts_add(&c, &conjuncts, schema);
    *node = child_node_of(&c, &conjuncts);
    /* The nodes are their own worklist: expanding one appends its branches and children. */
    for (int i = 0; i < BUFFER_COUNT(&c.nodes, draft_node); i++)
        node_expand(&c, c.first_node + i);
    assert(c.depth == 0);
    if (!c.failed)
        prune(&c, *node);
    compiler_free(&c);
    if (!no_shortage(NULL))
        return fail(err, "takes more memory than there is");
    return !c.failed;
}
