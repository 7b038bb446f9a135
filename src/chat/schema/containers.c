/* containers.c - the variants of arrays and objects, for clauses that must all hold.
 *
 * Each item and member gets the node of all that the clauses say of it. An object's declared keys are listed
 * one by one. All other keys are divided into classes by which of the patternProperties they match, so that a
 * key's class decides its value's node. */
#include "base/numbers.h"
#include "chat/schema/compiler.h"

#include <stdlib.h>

/* A key can match any subset of the patternProperties, and each subset gets an automaton. */
#define MAX_KEY_PATTERNS 8

/* Fails an exact schema that has this keyword, unless its value is `true` and so asks for nothing. */
static void refuse_keyword(compiler *c, const clause *from, keyword k)
{
    if (from->at[k] && c->mode == SCHEMA_EXACT &&
        (k == KEY_CONTAINS || value_kind_of(from->at[k]) != KIND_TRUE))
        compiler_fail(c, from->source, "the keyword '%s', which cannot be enforced", keyword_name(k));
}

static void read_counts(schema_variant *v, const clause *from, keyword least, keyword most)
{
    v->least = max_int(v->least, clause_count(from, least, 0));
    v->most = min_int(v->most, clause_count(from, most, INT_MAX));
}

static int item_node(compiler *c, conjunction all, size_t index)
{
    buffer conjuncts = {0};
    for (int i = 0; i < all.count && compiler_pay(c, KEY_ITEMS, 2); i++) {
        json_object *own = json_at(all.clauses[i]->at[KEY_PREFIX_ITEMS], index);
        conjuncts_add(c, &conjuncts, own ? own : all.clauses[i]->at[KEY_ITEMS]);
    }
    return child_node_of(c, &conjuncts);
}

void add_array_variant(compiler *c, conjunction all, const char *inexact)
{
    schema_variant v = {KIND_ARRAY, .most = INT_MAX};
    size_t fixed = 0; /* the length of the longest prefixItems */
    buffer prefix = {0};
    for (int i = 0; i < all.count; i++) {
        const clause *from = all.clauses[i];
        refuse_keyword(c, from, KEY_CONTAINS);
        refuse_keyword(c, from, KEY_UNEVALUATED_ITEMS);
        read_counts(&v, from, KEY_MIN_ITEMS, KEY_MAX_ITEMS);
        v.unique |= json_object_get_boolean(from->at[KEY_UNIQUE_ITEMS]);
        fixed = max_size(fixed, json_length(from->at[KEY_PREFIX_ITEMS]));
    }
    v.is_unmeant = first_with(all, KEY_PROPERTIES) && !first_with(all, KEY_TYPE);
    for (size_t i = 0; i < fixed && !c->failed; i++)
        buffer_append(&prefix, &(int){item_node(c, all, i)}, sizeof(int));
    v.items = item_node(c, all, fixed);
    v.prefix = adopt_list(c, &c->set->links, &prefix, sizeof(int));
    if (v.least <= v.most)
        add_variant(c, v, inexact);
}

void list_key_rules(compiler *c, conjunction all, buffer *key_rules)
{
    if (!first_with(all, KEY_PROPERTY_NAMES)) {
        buffer_append(key_rules, &(string_rule){automaton_for_anything(c), 0, INT_MAX}, sizeof(string_rule));
        return;
    }
    buffer conjuncts = {0}, variants = {0};
    for (int i = 0; i < all.count && compiler_pay(c, KEY_PROPERTY_NAMES, 1); i++)
        conjuncts_add(c, &conjuncts, all.clauses[i]->at[KEY_PROPERTY_NAMES]);
    conjuncts_add(c, &conjuncts, schema_of_kind(c, KIND_STRING));
    /* The keys' node is expanded at once, since its rules are copied. No container refers to it, so prune.c
     * would not notice that it is inexact. */
    int inexact = BUFFER_COUNT(&c->inexact, inexact_variant);
    if (!node_gather(c, node_of(c, &conjuncts), &variants) ||
        BUFFER_COUNT(&c->inexact, inexact_variant) > inexact)
        compiler_fail(c, NULL, "a 'propertyNames' that cannot be enforced");
    for (int i = 0; !c->failed && i < BUFFER_COUNT(&variants, int); i++)
        buffer_append(key_rules, &schema_variant_at(c->set, BUFFER_ITEMS(&variants, int)[i])->string,
                      sizeof(string_rule));
    buffer_free(&variants);
}

/* One of patternProperties. */
typedef struct {
    const clause *from;
    span source;
    json_object *schema;
    int automaton;
} key_pattern;

typedef struct {
    compiler *compiler;
    conjunction all;
    const string_rule *key_rules;
    int key_rule_count;
    key_pattern patterns[MAX_KEY_PATTERNS];
    int pattern_count;
    bool skips_patterns; /* a best effort has left one out, so which keys are additional is unknown */
} object_builder;

static void add_key_pattern(object_builder *b, key_pattern p)
{
    compiler *c = b->compiler;
    if (b->pattern_count == MAX_KEY_PATTERNS && c->mode == SCHEMA_EXACT)
        compiler_fail(c, p.from->source, "more 'patternProperties' than the limit of %d", MAX_KEY_PATTERNS);
    p.automaton = NO_STATE;
    if (b->pattern_count < MAX_KEY_PATTERNS)
        p.automaton = automaton_for(c, p.from->source, KEY_PATTERN_PROPERTIES, &(pattern){p.source}, 1, 0);
    if (p.automaton == NO_STATE)
        b->skips_patterns = true;
    else
        b->patterns[b->pattern_count++] = p;
}

/* The node of a key's value. Bit p of `matches` is set if the key matches b->patterns[p]. `name` is NULL for
 * a key that is not declared. Each clause decides for itself whether the key is additional. */
static int member_node(const object_builder *b, const char *name, unsigned matches)
{
    compiler *c = b->compiler;
    buffer conjuncts = {0};
    for (int i = 0; i < b->all.count && compiler_pay(c, KEY_PROPERTIES, 8); i++) {
        const clause *from = b->all.clauses[i];
        json_object *declared = name ? json_get(from->at[KEY_PROPERTIES], name) : NULL;
        bool is_additional = !declared && !b->skips_patterns;
        conjuncts_add(c, &conjuncts, declared);
        for (int p = 0; p < b->pattern_count; p++)
            if (b->patterns[p].from == from && (matches >> p & 1)) {
                conjuncts_add(c, &conjuncts, b->patterns[p].schema);
                is_additional = false;
            }
        if (is_additional)
            conjuncts_add(c, &conjuncts, from->at[KEY_ADDITIONAL_PROPERTIES]);
    }
    return child_node_of(c, &conjuncts);
}

/* The node of a declared key's value, which nothing fits if propertyNames bars the key. `name` ends with a
 * NUL. */
static int declared_node(const object_builder *b, span name)
{
    compiler *c = b->compiler;
    bool is_allowed = false;
    unsigned matches = 0;
    if (!compiler_pay(c, KEY_PROPERTIES, (1 + name.size) * (size_t)(b->key_rule_count + b->pattern_count)))
        return 0;
    for (int i = 0; i < b->key_rule_count; i++)
        is_allowed |= string_rule_allows(c->set, b->key_rules[i], name);
    for (int p = 0; p < b->pattern_count; p++)
        if (automaton_label_of(&c->set->automata, b->patterns[p].automaton, name) != NO_LABEL)
            matches |= 1u << p;
    if (is_allowed)
        return member_node(b, name.data, matches);
    buffer nothing = {0};
    conjuncts_add(c, &nothing, json_push(c->made, json_new_bool(false)));
    return child_node_of(c, &nothing);
}

/* The declared properties as they are gathered. */
typedef struct {
    buffer properties;    /* schema_property[] */
    digest_table indices; /* from a name's digest to its index there */
} property_list;

/* The property of that name, which is added if it is new. NULL after a failure. The pointer is good until the
 * next call. */
static schema_property *declare(const object_builder *b, property_list *list, span name)
{
    compiler *c = b->compiler;
    int index = table_get(&list->indices, string_digest(name));
    if (compiler_pay(c, KEY_PROPERTIES, 30 + name.size / 4) && index == NOT_IN_TABLE) {
        schema_property p = {.node = declared_node(b, name)};
        p.name = (schema_range){(int)c->set->text.size, (int)name.size};
        index = BUFFER_COUNT(&list->properties, schema_property);
        buffer_add(&c->set->text, name);
        buffer_append(&list->properties, &p, sizeof p);
        table_put(&list->indices, string_digest(name), index);
    }
    return compiler_pay(c, KEY_PROPERTIES, 1) ? &BUFFER_ITEMS(&list->properties, schema_property)[index]
                                              : NULL;
}

static int by_name(const void *a, const void *b)
{
    return span_compare(((const labelled_word *)a)->text, ((const labelled_word *)b)->text);
}

/* Sets the variant's `by_name` and `required`. */
static void sort_properties(compiler *c, schema_variant *v)
{
    buffer names = {0}, order = {0};
    for (int i = 0; i < v->properties.count; i++) {
        const schema_property *p = schema_property_at(c->set, v, i);
        buffer_append(&names, &(labelled_word){schema_property_name(c->set, p), i}, sizeof(labelled_word));
        if (p->required)
            v->required++;
    }
    if (names.size)
        qsort(names.data, names.size / sizeof(labelled_word), sizeof(labelled_word), by_name);
    for (int i = 0; i < BUFFER_COUNT(&names, labelled_word); i++)
        buffer_append(&order, &BUFFER_ITEMS(&names, labelled_word)[i].label, sizeof(int));
    v->by_name = adopt_list(c, &c->set->links, &order, sizeof(int));
    buffer_free(&names);
}

static void read_properties(const object_builder *b, schema_variant *v)
{
    compiler *c = b->compiler;
    property_list list = {0};
    struct json_object_iter member;
    for (int i = 0; i < b->all.count; i++)
        if (b->all.clauses[i]->at[KEY_PROPERTIES])
            json_object_object_foreachC(b->all.clauses[i]->at[KEY_PROPERTIES], member)
            {
                if (!declare(b, &list, span_of(member.key)))
                    break;
            }
    for (int i = 0; i < b->all.count; i++) {
        json_object *required = b->all.clauses[i]->at[KEY_REQUIRED];
        for (size_t at = 0; at < json_length(required) && !c->failed; at++) {
            schema_property *p = declare(b, &list, json_text(json_at(required, at)));
            if (p)
                p->required = true;
        }
    }
    table_free(&list.indices);
    v->properties = adopt_list(c, &c->set->properties, &list.properties, sizeof(schema_property));
    sort_properties(c, v);
}

/* Narrows a rule of propertyNames to the keys that match the patterns whose bits are set in `matches`, and no
 * others. Two finished automata cannot be intersected, so the rule may only limit the length. */
static string_rule keys_matching(const object_builder *b, string_rule keys, unsigned matches)
{
    compiler *c = b->compiler;
    pattern patterns[MAX_KEY_PATTERNS];
    if (b->pattern_count == 0)
        return keys;
    for (int p = 0; p < b->pattern_count; p++)
        patterns[p] = (pattern){b->patterns[p].source, !(matches >> p & 1)};
    json_object *source = b->patterns[0].from->source;
    if (keys.automaton != automaton_for_anything(c) && c->mode == SCHEMA_EXACT)
        compiler_fail(c, source, "'patternProperties' beside a 'propertyNames' that says more than lengths");
    keys.automaton =
        automaton_for(c, source, KEY_PATTERN_PROPERTIES, patterns, b->pattern_count, keys.shortest);
    if (keys.automaton == NO_STATE)
        keys.automaton = automaton_for_anything(c);
    return keys;
}

/* Adds a class for each subset of the patterns and each rule of propertyNames, unless no key is in it. */
static void read_classes(const object_builder *b, schema_variant *v)
{
    compiler *c = b->compiler;
    buffer classes = {0};
    for (unsigned matches = 0; matches < 1u << b->pattern_count; matches++)
        for (int i = 0; i < b->key_rule_count && !c->failed; i++) {
            string_rule keys = keys_matching(b, b->key_rules[i], matches);
            int shortest = c->failed ? ENDLESS : automaton_at(&c->set->automata, keys.automaton)->shortest;
            if (shortest != ENDLESS && shortest <= keys.longest)
                buffer_append(&classes, &(key_class){keys, member_node(b, NULL, matches)}, sizeof(key_class));
        }
    v->classes = adopt_list(c, &c->set->classes, &classes, sizeof(key_class));
}

void add_object_variant(compiler *c, conjunction all, const buffer *key_rules, const char *inexact)
{
    object_builder b = {c, all, BUFFER_ITEMS(key_rules, string_rule), BUFFER_COUNT(key_rules, string_rule)};
    schema_variant v = {KIND_OBJECT, .most = INT_MAX};
    struct json_object_iter member;
    for (int i = 0; i < all.count; i++) {
        const clause *from = all.clauses[i];
        refuse_keyword(c, from, KEY_UNEVALUATED_PROPERTIES);
        read_counts(&v, from, KEY_MIN_PROPERTIES, KEY_MAX_PROPERTIES);
        if (from->at[KEY_PATTERN_PROPERTIES])
            json_object_object_foreachC(from->at[KEY_PATTERN_PROPERTIES], member)
            {
                if (compiler_pay(c, KEY_PATTERN_PROPERTIES, 4))
                    add_key_pattern(&b, (key_pattern){from, span_of(member.key), member.val});
            }
    }
    read_properties(&b, &v);
    read_classes(&b, &v);
    v.has_unmeant_keys = first_with(all, KEY_PROPERTIES) && !first_with(all, KEY_ADDITIONAL_PROPERTIES) &&
                         !first_with(all, KEY_PATTERN_PROPERTIES) && !first_with(all, KEY_PROPERTY_NAMES);
    if (max_int(v.least, v.required) <= v.most)
        add_variant(c, v, inexact);
}
