/* prune.c - removing the variants that no value fits, such as an object that requires itself.
 *
 * This is the search for a grammar's productive symbols. A container is possible once what it must hold is,
 * so possibility spreads upwards from the scalars to a least fixed point. Each node that a matcher can look
 * up then gets one flat list of its possible variants. */
#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/schema/compiler.h"

#include <stdlib.h>

/* The most for one node. A mask follows them all, on the engine's thread, which every reply shares. An enum's
 * strings are one variant. */
#define MAX_VARIANTS 8192

typedef struct {
    bool possible; /* some value fits it */
    bool reached;  /* a path of possible variants leads to it from the root */
} variant_marks;

typedef struct {
    compiler *compiler;
    variant_marks *marks; /* [this schema's variants] */
} pruner;

static variant_marks *marks_of(pruner p, int variant)
{
    return &p.marks[variant - p.compiler->first_variant];
}

/* Whether each item that it must have is possible. */
static bool array_is_possible(const compiler *c, const schema_variant *v)
{
    for (int i = 0; i < min_int(v->least, v->prefix.count + 1); i++)
        if (!draft_at(c, schema_item_node(c->set, v, i))->possible)
            return false;
    return true;
}

/* Whether each required member is possible, and there are enough keys for minProperties. */
static bool object_is_possible(const compiler *c, const schema_variant *v)
{
    int64_t keys = 0;
    for (int i = 0; i < v->properties.count; i++) {
        const schema_property *p = schema_property_at(c->set, v, i);
        if (p->required && !draft_at(c, p->node)->possible)
            return false;
        if (draft_at(c, p->node)->possible)
            keys++;
    }
    for (int i = 0; i < v->classes.count; i++) {
        const key_class *class = schema_class_at(c->set, v, i);
        if (draft_at(c, class->node)->possible)
            keys += automaton_at(&c->set->automata, class->keys.automaton)->endings;
    }
    return keys >= v->least;
}

/* Scalars that no value fits were never added. */
static bool variant_is_possible(const compiler *c, const schema_variant *v)
{
    switch (v->kind) {
    case KIND_ARRAY: return array_is_possible(c, v);
    case KIND_OBJECT: return object_is_possible(c, v);
    default: return true;
    }
}

/* Marks those of the node's variants that are known by now to be possible. Returns whether the node itself
 * has just become so. */
static bool update(pruner p, draft_node *node)
{
    compiler *c = p.compiler;
    bool was_possible = node->possible;
    for (int i = node->variants.first; i < node->variants.first + node->variants.count; i++) {
        const schema_variant *v = schema_variant_at(c->set, i);
        if (marks_of(p, i)->possible)
            continue;
        compiler_pay(c, c->busiest, 1 + (size_t)(v->prefix.count + v->properties.count + v->classes.count));
        marks_of(p, i)->possible = variant_is_possible(c, v);
        node->possible |= marks_of(p, i)->possible;
    }
    for (int i = 0; !node->possible && i < node->branches.count; i++)
        node->possible = draft_at(c, schema_link(c->set, node->branches, i))->possible;
    compiler_pay(c, c->busiest, 1 + (size_t)node->variants.count + (size_t)node->branches.count);
    return node->possible != was_possible;
}

static int ascending(const void *a, const void *b)
{
    return *(const int *)a - *(const int *)b;
}

/* Adds the node's final list to the set's links. It is sorted, as the matcher's readings must be. */
static schema_range possible_variants(pruner p, int node)
{
    buffer variants = {0};
    size_t kept = 0;
    node_gather(p.compiler, node, &variants);
    int *all = BUFFER_ITEMS(&variants, int);
    for (int i = 0; i < BUFFER_COUNT(&variants, int); i++)
        if (marks_of(p, all[i])->possible)
            all[kept++] = all[i];
    buffer_truncate(&variants, kept * sizeof *all);
    if (kept > MAX_VARIANTS)
        compiler_fail(p.compiler, NULL,
                      "an 'enum', 'anyOf' or 'oneOf' with more choices than the limit of %d", MAX_VARIANTS);
    if (kept)
        qsort(all, kept, sizeof *all, ascending);
    return adopt_list(p.compiler, &p.compiler->set->links, &variants, sizeof *all);
}

/* Appends the nodes of the variant's items and members. */
static void push_children(const schema_set *set, const schema_variant *v, buffer *nodes)
{
    for (int i = 0; v->kind == KIND_ARRAY && i <= v->prefix.count && i < v->most; i++)
        buffer_append(nodes, &(int){schema_item_node(set, v, i)}, sizeof(int));
    for (int i = 0; i < v->properties.count; i++)
        buffer_append(nodes, &schema_property_at(set, v, i)->node, sizeof(int));
    for (int i = 0; i < v->classes.count; i++)
        buffer_append(nodes, &schema_class_at(set, v, i)->node, sizeof(int));
}

/* Fails if a variant that allows too much can be reached from the root. */
static void refuse_inexact_variants(pruner p, int root)
{
    compiler *c = p.compiler;
    buffer nodes = {0};
    buffer_append(&nodes, &root, sizeof root);
    for (int next = 0; next < BUFFER_COUNT(&nodes, int) && !c->failed; next++) {
        schema_range variants = schema_variants_of(c->set, BUFFER_ITEMS(&nodes, int)[next]);
        for (int i = 0; i < variants.count && compiler_pay(c, KEY_NOT, 1); i++) {
            int variant = schema_link(c->set, variants, i);
            if (!marks_of(p, variant)->reached)
                push_children(c->set, schema_variant_at(c->set, variant), &nodes);
            marks_of(p, variant)->reached = true;
        }
    }
    buffer_free(&nodes);
    for (int i = 0; i < BUFFER_COUNT(&c->inexact, inexact_variant); i++) {
        inexact_variant one = BUFFER_ITEMS(&c->inexact, inexact_variant)[i];
        if (marks_of(p, one.variant)->reached)
            compiler_fail(c, NULL,
                          "'%s' under a 'not', an 'if' or a 'oneOf' whose branches overlap, where it cannot "
                          "be enforced",
                          one.keyword);
    }
}

void prune(compiler *c, int root)
{
    int count = BUFFER_COUNT(&c->nodes, draft_node);
    size_t variants = (size_t)(BUFFER_COUNT(&c->set->variants, schema_variant) - c->first_variant);
    pruner p = {c, calloc(variants + 1, sizeof *p.marks)};
    if (!p.marks) {
        shortage_note();
        return;
    }
    for (bool learnt = true; learnt && !c->failed;) {
        learnt = false;
        for (int i = count - 1; i >= 0; i--) /* children mostly come after their parents */
            learnt |= update(p, draft_at(c, c->first_node + i));
    }
    for (int node = c->first_node; node < c->first_node + count && !c->failed; node++) {
        schema_range own = draft_at(c, node)->is_used ? possible_variants(p, node) : (schema_range){0};
        buffer_append(&c->set->nodes, &own, sizeof own);
    }
    if (c->inexact.size && compiler_pay(c, KEY_NOT, 1))
        refuse_inexact_variants(p, root);
    free(p.marks);
}
