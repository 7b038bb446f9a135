/* variants.c - the variants of a node that has no choice left, with enum and const taken into account.
 *
 * Without those keywords, each kind of value that the node allows is described by scalars.c or containers.c.
 * With them the node is *listed*: only values that are in all the lists remain, and the other keywords filter
 * those. */
#include "base/numbers.h"
#include "chat/schema/compiler.h"

/* Enums. */

/* `values` is json_object *[]. Keeps those that are in the array or, for KEY_NOT_ENUM, that are not. */
static void filter_values(compiler *c, buffer *values, keyword k, json_object *array)
{
    digest_table listed = {0};
    json_object **all = BUFFER_ITEMS(values, json_object *);
    size_t kept = 0;
    for (size_t i = 0; i < json_length(array) && compiler_pay(c, k, 20); i++)
        table_put(&listed, value_digest(json_at(array, i)), 0);
    for (int i = 0; i < BUFFER_COUNT(values, json_object *) && compiler_pay(c, k, 20); i++) {
        bool is_in_array = table_get(&listed, value_digest(all[i])) != NOT_IN_TABLE;
        if (k == KEY_NOT_ENUM ? !is_in_array : is_in_array)
            all[kept++] = all[i];
    }
    buffer_truncate(values, kept * sizeof(json_object *));
    table_free(&listed);
}

/* What a value's digest costs of the budget. It is at least 1. */
static size_t weight_of(json_object *value)
{
    size_t weight = 1 + json_text(value).size / 32;
    struct json_object_iter member;
    for (size_t i = 0; i < json_length(value); i++)
        weight += 8 + weight_of(json_at(value, i));
    if (json_object_is_type(value, json_type_object))
        json_object_object_foreachC(value, member)
        {
            weight += 8 + strlen(member.key) / 32 + weight_of(member.val);
        }
    return weight;
}

/* Appends the values (json_object *) that every enum and const lists, and no negated enum does. False if
 * there is no enum or const. */
static bool list_values(compiler *c, conjunction all, buffer *values)
{
    static const keyword LISTS[] = {KEY_CONST, KEY_ENUM, KEY_NOT_ENUM};
    size_t weight = 0; /* of the first list, which fills `values`; 0 until that is found */
    for (int which = 0; which < COUNT_OF(LISTS); which++)
        for (int i = 0; i < all.count; i++) {
            keyword k = LISTS[which];
            json_object *array = all.clauses[i]->at[k];
            if (!array || c->failed || !compiler_pay(c, k, weight + weight_of(array)))
                continue;
            if (weight) {
                filter_values(c, values, k, array);
            } else if (k != KEY_NOT_ENUM) {
                weight = weight_of(array);
                for (size_t at = 0; at < json_length(array); at++)
                    buffer_append(values, &(json_object *){json_at(array, at)}, sizeof(json_object *));
            }
        }
    return weight > 0;
}

/* Variants. */

/* The kinds of which a negated enum has a value. */
static unsigned excluded_kinds(conjunction all)
{
    unsigned kinds = 0;
    for (int i = 0; i < all.count; i++)
        for (size_t at = 0; at < json_length(all.clauses[i]->at[KEY_NOT_ENUM]); at++)
            kinds |= KIND_BIT(value_kind_of(json_at(all.clauses[i]->at[KEY_NOT_ENUM], at)));
    return kinds;
}

static void add_scalars(compiler *c, conjunction all, unsigned kinds, const buffer *listed)
{
    for (value_kind kind = KIND_NULL; kind <= KIND_FALSE; kind++)
        if (kinds & KIND_BIT(kind) & ~excluded_kinds(all))
            add_variant(c, (schema_variant){kind}, NULL);
    if (kinds & KIND_BIT(KIND_NUMBER))
        add_number_variants(c, all, listed);
    if (kinds & KIND_BIT(KIND_STRING))
        add_string_variant(c, all, listed);
}

/* A variant cannot exclude one array or object, so under a negated enum that has one it is inexact. A value
 * that is spelled out has passed that enum already, in list_values. */
static void add_containers(compiler *c, conjunction all, unsigned kinds, const buffer *key_rules)
{
    json_object *negated = first_with(all, KEY_NOT_ENFORCED);
    const char *inexact = negated ? json_text(negated).data : NULL;
    unsigned excluded = first_with(all, KEY_IS_SPELLED_OUT) ? 0 : excluded_kinds(all);
    if (kinds & KIND_BIT(KIND_OBJECT))
        add_object_variant(c, all, key_rules, excluded & KIND_BIT(KIND_OBJECT) ? "enum" : inexact);
    if (kinds & KIND_BIT(KIND_ARRAY))
        add_array_variant(c, all, excluded & KIND_BIT(KIND_ARRAY) ? "enum" : inexact);
}

schema_range add_variants(compiler *c, const buffer *conjuncts, conjunction all, unsigned kinds,
                          buffer *branches)
{
    buffer values = {0}, key_rules = {0};
    bool is_listed = !first_with(all, KEY_IS_SPELLED_OUT) && list_values(c, all, &values);
    unsigned listed_kinds = 0;
    for (int i = 0; i < BUFFER_COUNT(&values, json_object *) && !c->failed; i++) {
        json_object *value = BUFFER_ITEMS(&values, json_object *)[i];
        listed_kinds |= KIND_BIT(value_kind_of(value));
        if (value_kind_of(value) >= KIND_ARRAY && (kinds & KIND_BIT(value_kind_of(value)))) {
            /* A listed container is spelled out as a schema, and joined with all that holds here. */
            buffer branch = conjuncts_with(c, conjuncts, -1, schema_of_value(c, value));
            buffer_append(branches, &(int){node_of(c, &branch)}, sizeof(int));
        }
    }
    /* This expands other nodes, whose variants must not come to lie among ours. */
    if (!is_listed && (kinds & KIND_BIT(KIND_OBJECT)))
        list_key_rules(c, all, &key_rules);
    int first = BUFFER_COUNT(&c->set->variants, schema_variant);
    add_scalars(c, all, is_listed ? kinds & listed_kinds : kinds, is_listed ? &values : NULL);
    buffer_free(&values);
    if (!is_listed && first_with(all, KEY_PROPERTIES) && !first_with(all, KEY_TYPE))
        for (int i = first; i < BUFFER_COUNT(&c->set->variants, schema_variant); i++)
            BUFFER_ITEMS(&c->set->variants, schema_variant)[i].is_unmeant = true;
    if (!is_listed)
        add_containers(c, all, kinds, &key_rules);
    buffer_free(&key_rules);
    return (schema_range){first, BUFFER_COUNT(&c->set->variants, schema_variant) - first};
}
