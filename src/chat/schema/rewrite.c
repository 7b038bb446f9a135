/* rewrite.c - saying a schema with plainer keywords, so that the rest of the compiler knows only "and" and
 * "or".
 *
 * Negations are pushed inwards by De Morgan's laws, towards negation normal form, but lazily and one level at
 * a time: "not every property fits" becomes "some property is there and does not fit", with a "not" around
 * that property's schema, which is negated in turn when its node is needed. A condition becomes (if and then)
 * or (not if and else).
 *
 * The results are ordinary JSON schemas, which c->made owns. They share the client's subschemas by reference
 * count. */
#include "base/numbers.h"
#include "chat/schema/compiler.h"

#include <assert.h>

#define SCHEMA_OBJECT_STEPS 250 /* json-c takes about a kilobyte for an object */

/* The "type" of each value_kind. */
static const char *const TYPE_NAMES[KIND_COUNT] = {"null",   "boolean", "boolean", "number",
                                                   "string", "array",   "object"};

/* Appends an empty schema to an array, and returns it. That is NULL after a failure, and the helpers below
 * accept NULL and do nothing. */
static json_object *add_schema(compiler *c, json_object *array)
{
    return array && compiler_pay(c, c->busiest, SCHEMA_OBJECT_STEPS) ? json_push_object(array) : NULL;
}

/* Takes ownership of the value, and returns it. */
static json_object *put_member(json_object *object, const char *key, json_object *value)
{
    if (object)
        return json_put(object, key, value);
    json_object_put(value);
    return NULL;
}

static json_object *put(json_object *schema, keyword k, json_object *value)
{
    return put_member(schema, keyword_name(k), value);
}

static void push_shared(json_object *array, json_object *value)
{
    if (array)
        json_push(array, json_object_get(value));
}

static json_object *add_typed(compiler *c, json_object *array, value_kind kind)
{
    json_object *schema = add_schema(c, array);
    put(schema, KEY_TYPE, json_new_string(TYPE_NAMES[kind]));
    return schema;
}

static void add_not(compiler *c, json_object *array, json_object *schema)
{
    put(add_schema(c, array), KEY_NOT, json_object_get(schema));
}

/* Appends the schema of an object that has this member, and returns it. */
static json_object *add_with_member(compiler *c, json_object *array, const char *name)
{
    json_object *schema = add_typed(c, array, KIND_OBJECT),
                *names = put(schema, KEY_REQUIRED, json_new_array());
    if (names)
        json_push(names, json_new_string(name));
    return schema;
}

static void put_property(json_object *schema, const char *name, json_object *value)
{
    put_member(put(schema, KEY_PROPERTIES, json_new_object()), name, value);
}

/* Each negate_ function adds to `ways` the ways in which a value can fail some of a clause's keywords. */

static void negate_type(compiler *c, const clause *from, json_object *ways)
{
    for (value_kind kind = KIND_NULL; kind < KIND_COUNT; kind++)
        if (!(from->kinds & KIND_BIT(kind)) && kind != KIND_FALSE)
            add_typed(c, ways, kind);
    if (from->integer)
        put(add_typed(c, ways, KIND_NUMBER), KEY_NOT_MULTIPLE_OF, json_new_integer(1));
    for (keyword k = KEY_ENUM; k <= KEY_CONST; k++)
        if (from->at[k])
            put(add_schema(c, ways), KEY_NOT_ENUM, json_object_get(from->at[k]));
}

static void negate_bounds(compiler *c, const clause *from, json_object *ways)
{
    static const struct {
        keyword own, opposite;
        value_kind kind;
        int shift; /* added to a count: "not at least 3" is "at most 2". With 0 the value is kept */
    } OPPOSITES[] = {
        {KEY_MINIMUM, KEY_EXCLUSIVE_MAXIMUM, KIND_NUMBER},
        {KEY_MAXIMUM, KEY_EXCLUSIVE_MINIMUM, KIND_NUMBER},
        {KEY_EXCLUSIVE_MINIMUM, KEY_MAXIMUM, KIND_NUMBER},
        {KEY_EXCLUSIVE_MAXIMUM, KEY_MINIMUM, KIND_NUMBER},
        {KEY_MULTIPLE_OF, KEY_NOT_MULTIPLE_OF, KIND_NUMBER},
        {KEY_PATTERN, KEY_NOT_PATTERN, KIND_STRING},
        {KEY_MIN_LENGTH, KEY_MAX_LENGTH, KIND_STRING, -1},
        {KEY_MAX_LENGTH, KEY_MIN_LENGTH, KIND_STRING, 1},
        {KEY_MIN_ITEMS, KEY_MAX_ITEMS, KIND_ARRAY, -1},
        {KEY_MAX_ITEMS, KEY_MIN_ITEMS, KIND_ARRAY, 1},
        {KEY_MIN_PROPERTIES, KEY_MAX_PROPERTIES, KIND_OBJECT, -1},
        {KEY_MAX_PROPERTIES, KEY_MIN_PROPERTIES, KIND_OBJECT, 1},
    };
    for (int i = 0; i < COUNT_OF(OPPOSITES); i++) {
        json_object *value = from->at[OPPOSITES[i].own];
        int count = OPPOSITES[i].shift ? clause_count(from, OPPOSITES[i].own, 0) + OPPOSITES[i].shift : 0;
        if (value && count >= 0)
            put(add_typed(c, ways, OPPOSITES[i].kind), OPPOSITES[i].opposite,
                OPPOSITES[i].shift ? json_new_integer(count) : json_object_get(value));
    }
}

static bool allows_everything(json_object *schema)
{
    return value_kind_of(schema) == KIND_TRUE ||
           (value_kind_of(schema) == KIND_OBJECT && json_object_object_length(schema) == 0);
}

/* Whether every value passes the keyword. "contains" fails an empty array, whatever its schema. */
static bool cannot_fail(keyword k, json_object *value)
{
    if (k == KEY_UNIQUE_ITEMS)
        return !json_object_get_boolean(value);
    return k != KEY_CONTAINS && allows_everything(value);
}

/* The keywords whose negation cannot be enforced. For most, some item or member anywhere must fail, which no
 * variant can say. And our formats are narrower than some validators', so a string outside ours can still be
 * inside theirs. Each gets a way that is marked KEY_NOT_ENFORCED, which prune.c refuses if a value can reach
 * it. Only "items": false has an exact negation: there is an item after the prefix. */
static void negate_the_rest(compiler *c, const clause *from, json_object *ways)
{
    static const struct {
        keyword own;
        value_kind kind;
    } OTHERS[] = {{KEY_FORMAT, KIND_STRING},
                  {KEY_ITEMS, KIND_ARRAY},
                  {KEY_UNIQUE_ITEMS, KIND_ARRAY},
                  {KEY_CONTAINS, KIND_ARRAY},
                  {KEY_UNEVALUATED_ITEMS, KIND_ARRAY},
                  {KEY_PATTERN_PROPERTIES, KIND_OBJECT},
                  {KEY_ADDITIONAL_PROPERTIES, KIND_OBJECT},
                  {KEY_PROPERTY_NAMES, KIND_OBJECT},
                  {KEY_UNEVALUATED_PROPERTIES, KIND_OBJECT}};
    for (int i = 0; i < COUNT_OF(OTHERS); i++) {
        keyword k = OTHERS[i].own;
        json_object *value = from->at[k];
        if (!value || cannot_fail(k, value))
            continue;
        json_object *way = add_typed(c, ways, OTHERS[i].kind);
        if (k == KEY_ITEMS)
            put(way, KEY_MIN_ITEMS, json_new_integer((int64_t)json_length(from->at[KEY_PREFIX_ITEMS]) + 1));
        if (k != KEY_ITEMS || value_kind_of(value) != KIND_FALSE)
            put(way, KEY_NOT_ENFORCED, json_new_string(keyword_name(k)));
    }
}

/* An item of the prefix is there and does not fit; a required member is absent; or a property is there and
 * does not fit. */
static void negate_members(compiler *c, const clause *from, json_object *ways)
{
    json_object *prefix = from->at[KEY_PREFIX_ITEMS], *required = from->at[KEY_REQUIRED];
    for (size_t i = 0; i < json_length(prefix) && compiler_pay(c, KEY_NOT, 16 * i); i++) {
        json_object *way = add_typed(c, ways, KIND_ARRAY),
                    *items = put(way, KEY_PREFIX_ITEMS, json_new_array());
        put(way, KEY_MIN_ITEMS, json_new_integer((int64_t)i + 1));
        for (size_t before = 0; items && before < i; before++)
            json_push(items, json_new_bool(true));
        add_not(c, items, json_at(prefix, i));
    }
    for (size_t i = 0; i < json_length(required) && !c->failed; i++)
        put_property(add_typed(c, ways, KIND_OBJECT), json_text(json_at(required, i)).data,
                     json_new_bool(false));
    struct json_object_iter member;
    if (from->at[KEY_PROPERTIES])
        json_object_object_foreachC(from->at[KEY_PROPERTIES], member)
        {
            json_object *failing = add_schema(c, c->made);
            put(failing, KEY_NOT, json_object_get(member.val));
            put_property(add_with_member(c, ways, member.key), member.key, json_object_get(failing));
        }
}

/* Any of the schemas that must hold fails; the one under "not" holds; no branch of an anyOf or oneOf fits; or
 * two branches of a oneOf do. */
static void negate_subschemas(compiler *c, clause *from, json_object *ways)
{
    json_object *implied[] = {clause_referenced(c, from), schema_of_conditions(c, from)};
    for (int i = 0; i < COUNT_OF(implied); i++)
        if (implied[i])
            add_not(c, ways, implied[i]);
    for (size_t i = 0; i < json_length(from->at[KEY_ALL_OF]); i++)
        add_not(c, ways, json_at(from->at[KEY_ALL_OF], i));
    if (from->at[KEY_NOT])
        push_shared(ways, from->at[KEY_NOT]);
    for (keyword k = KEY_ANY_OF; k <= KEY_ONE_OF; k++) {
        json_object *branches = from->at[k];
        json_object *none = branches ? put(add_schema(c, ways), KEY_ALL_OF, json_new_array()) : NULL;
        for (size_t i = 0; i < json_length(branches) && !c->failed; i++) {
            add_not(c, none, json_at(branches, i));
            for (size_t other = 0; k == KEY_ONE_OF && other < i; other++) {
                json_object *both = put(add_schema(c, ways), KEY_ALL_OF, json_new_array());
                push_shared(both, json_at(branches, other));
                push_shared(both, json_at(branches, i));
            }
        }
    }
}

json_object *schema_negation(compiler *c, json_object *schema)
{
    clause *from = clause_of(c, schema);
    if (!from)
        return NULL;
    if (from->negation)
        return from->negation;
    from->negation = add_schema(c, c->made);
    json_object *ways = put(from->negation, KEY_ANY_OF, json_new_array());
    negate_type(c, from, ways);
    negate_bounds(c, from, ways);
    negate_members(c, from, ways);
    negate_the_rest(c, from, ways);
    negate_subschemas(c, from, ways);
    return from->negation;
}

/* Adds to `all` that the condition implies `then`, and its negation `otherwise`. Either may be NULL. */
static void add_condition(compiler *c, json_object *all, json_object *condition, json_object *then,
                          json_object *otherwise)
{
    json_object *cases = put(add_schema(c, all), KEY_ANY_OF, json_new_array());
    json_object *holds = put(add_schema(c, cases), KEY_ALL_OF, json_new_array());
    json_object *fails = put(add_schema(c, cases), KEY_ALL_OF, json_new_array());
    push_shared(holds, condition);
    add_not(c, fails, condition);
    if (then)
        push_shared(holds, then);
    if (otherwise)
        push_shared(fails, otherwise);
}

/* Each is a condition: an object that has the key must fit the schema, or have all the keys of the array. */
static void add_dependencies(compiler *c, json_object *all, json_object *dependencies)
{
    struct json_object_iter member;
    json_object_object_foreachC(dependencies, member)
    {
        json_object *then = member.val;
        if (json_object_is_type(then, json_type_array)) {
            then = add_schema(c, c->made);
            put(then, KEY_REQUIRED, json_object_get(member.val));
        }
        add_condition(c, all, add_with_member(c, c->made, member.key), then, NULL);
    }
}

json_object *schema_of_conditions(compiler *c, clause *from)
{
    json_object **at = from->at;
    bool has_if = at[KEY_IF] && (at[KEY_THEN] || at[KEY_ELSE]);
    if (from->conditions ||
        !(has_if || at[KEY_DEPENDENT_REQUIRED] || at[KEY_DEPENDENT_SCHEMAS] || at[KEY_DEPENDENCIES]))
        return from->conditions;
    from->conditions = add_schema(c, c->made);
    json_object *all = put(from->conditions, KEY_ALL_OF, json_new_array());
    if (has_if)
        add_condition(c, all, at[KEY_IF], at[KEY_THEN], at[KEY_ELSE]);
    for (keyword k = KEY_DEPENDENT_REQUIRED; k <= KEY_DEPENDENCIES; k++)
        if (at[k])
            add_dependencies(c, all, at[k]);
    return from->conditions;
}

json_object *schema_of_kind(compiler *c, value_kind kind)
{
    return add_typed(c, c->made, kind);
}

static void put_const(json_object *schema, json_object *value)
{
    put(schema, KEY_CONST, json_object_get(value));
}

/* The schema that only this array or object fits, with a const for each item or member. The same value always
 * gets the same schema, so that a recursive schema comes back to nodes that it has. */
json_object *schema_of_value(compiler *c, json_object *container)
{
    assert(value_kind_of(container) >= KIND_ARRAY);
    digest address = {(uintptr_t)container, 0};
    int known = table_get(&c->known_values, address);
    if (known != NOT_IN_TABLE)
        return json_at(c->made, (size_t)known);
    c->failed |= !table_put(&c->known_values, address, (int)json_length(c->made));
    json_object *schema = schema_of_kind(c, value_kind_of(container));
    put(schema, KEY_IS_SPELLED_OUT, json_new_bool(true));
    if (value_kind_of(container) == KIND_ARRAY) {
        json_object *items = put(schema, KEY_PREFIX_ITEMS, json_new_array());
        put(schema, KEY_MIN_ITEMS, json_new_integer((int64_t)json_length(container)));
        put(schema, KEY_MAX_ITEMS, json_new_integer((int64_t)json_length(container)));
        for (size_t i = 0; i < json_length(container); i++)
            put_const(add_schema(c, items), json_at(container, i));
        return schema;
    }
    json_object *properties = put(schema, KEY_PROPERTIES, json_new_object());
    json_object *names = put(schema, KEY_REQUIRED, json_new_array());
    put(schema, KEY_ADDITIONAL_PROPERTIES, json_new_bool(false));
    struct json_object_iter member;
    json_object_object_foreachC(container, member)
    {
        if (!names || !compiler_pay(c, KEY_ENUM, SCHEMA_OBJECT_STEPS))
            break;
        put_const(put_member(properties, member.key, json_new_object()), member.val);
        json_push(names, json_new_string(member.key));
    }
    return schema;
}
