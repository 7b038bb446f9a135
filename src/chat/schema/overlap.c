/* overlap.c - proving that two nodes have no value in common, by looking a few levels into them.
 *
 * The test is sound but not complete. Failing to prove it is safe: the oneOf is then compiled with
 * negations. */
#include "base/numbers.h"
#include "chat/schema/compiler.h"

#define DEEPEST 3 /* levels of items and members */

static bool are_disjoint(compiler *c, int first, int second, int depth);

/* In place of a node: the object cannot have the key, or the key is in classes that have different nodes. */
enum { KEY_IS_BARRED = -1, KEY_IS_UNCLEAR = -2 };

/* The node that an object gives a key's value. */
static int node_of_key(const schema_set *set, const schema_variant *object, span name)
{
    int index = schema_find_property(set, object, name), node = KEY_IS_BARRED;
    if (index >= 0)
        return schema_property_at(set, object, index)->node;
    for (int i = 0; i < object->classes.count; i++) {
        const key_class *class = schema_class_at(set, object, i);
        if (string_rule_allows(set, class->keys, name))
            node = node == KEY_IS_BARRED || node == class->node ? class->node : KEY_IS_UNCLEAR;
    }
    return node;
}

/* Whether `a` requires a member that cannot be in `b`. They are passed by value, since expanding other nodes
 * moves the set's variants. */
static bool requires_what_other_bars(compiler *c, schema_variant a, schema_variant b, int depth)
{
    for (int i = 0; i < a.properties.count && compiler_pay(c, KEY_ONE_OF, 2); i++) {
        schema_property p = *schema_property_at(c->set, &a, i);
        if (!p.required ||
            !compiler_pay(c, KEY_ONE_OF, (1 + (size_t)p.name.count) * (size_t)(1 + b.classes.count)))
            continue;
        int other = node_of_key(c->set, &b, schema_property_name(c->set, &p));
        if (other == KEY_IS_BARRED || (other != KEY_IS_UNCLEAR && are_disjoint(c, p.node, other, depth)))
            return true;
    }
    return false;
}

static bool containers_are_disjoint(compiler *c, schema_variant a, schema_variant b, int depth)
{
    if (a.most < max_int(b.least, b.required) || b.most < max_int(a.least, a.required))
        return true;
    if (depth == 0)
        return false;
    if (a.kind == KIND_OBJECT)
        return requires_what_other_bars(c, a, b, depth - 1) || requires_what_other_bars(c, b, a, depth - 1);
    /* A common value has at least the larger `least` of items. Past both prefixes, one position stands for
     * all. */
    int compared = min_int(max_int(a.least, b.least), max_int(a.prefix.count, b.prefix.count) + 1);
    for (int i = 0; i < compared && !c->failed; i++)
        if (are_disjoint(c, schema_item_node(c->set, &a, i), schema_item_node(c->set, &b, i), depth - 1))
            return true;
    return false;
}

static bool variants_are_disjoint(compiler *c, int first, int second, int depth)
{
    const schema_variant *a = schema_variant_at(c->set, first), *b = schema_variant_at(c->set, second);
    if (a->kind != b->kind)
        return true;
    if (a->kind == KIND_NUMBER)
        return number_rules_are_apart(schema_number_rule(c->set, a), schema_number_rule(c->set, b));
    if (a->kind == KIND_STRING)
        return a->string.longest < b->string.shortest || b->string.longest < a->string.shortest ||
               automata_are_disjoint(&c->set->automata, a->string.automaton, b->string.automaton,
                                     &c->set->work);
    return a->kind >= KIND_ARRAY && containers_are_disjoint(c, *a, *b, depth);
}

static bool are_disjoint(compiler *c, int first, int second, int depth)
{
    buffer left = {0}, right = {0};
    bool disjoint =
        compiler_pay(c, KEY_ONE_OF, 8) && node_gather(c, first, &left) && node_gather(c, second, &right);
    for (int i = 0; disjoint && i < BUFFER_COUNT(&left, int); i++)
        for (int j = 0; disjoint && j < BUFFER_COUNT(&right, int); j++)
            disjoint =
                compiler_pay(c, KEY_ONE_OF, 2) &&
                variants_are_disjoint(c, BUFFER_ITEMS(&left, int)[i], BUFFER_ITEMS(&right, int)[j], depth);
    buffer_free(&left);
    buffer_free(&right);
    return disjoint;
}

/* A shallow look comes first, so that a union's tag is found before its other members are searched. */
bool nodes_are_disjoint(compiler *c, int first, int second)
{
    return are_disjoint(c, first, second, 1) || are_disjoint(c, first, second, DEEPEST);
}
