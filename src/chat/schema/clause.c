/* clause.c - reading one schema object into a clause, and resolving its $ref.
 *
 * Each keyword's value is checked here, so the rest of the compiler can trust its form. Keywords that are not
 * listed are annotations, as the standard has it, and are ignored. */
#include "base/numbers.h"
#include "base/shortage.h"
#include "chat/schema/compiler.h"

#include <math.h>
#include <stdlib.h>

#define CLAUSE_STEPS 130 /* what a clause costs of the budget */

/* What a keyword's value must be. */
typedef enum {
    TAKES_ANYTHING,
    TAKES_BOOLEAN,
    TAKES_NUMBER,
    TAKES_POSITIVE,
    TAKES_COUNT,
    TAKES_STRING,
    TAKES_ARRAY,
    TAKES_NAMES,
    TAKES_SCHEMA,
    TAKES_SCHEMAS,
    TAKES_SCHEMA_MAP,
    TAKES_DEPENDENCIES,
} value_form;

/* For messages, in the order of value_form. */
static const char *const FORM_NAMES[] = {"",
                                         "true or false",
                                         "a number of fewer than 400 digits",
                                         "a positive number of at most 18 digits",
                                         "a whole number from 0 up",
                                         "a string",
                                         "an array",
                                         "an array of names",
                                         "a schema",
                                         "an array of schemas",
                                         "an object of schemas",
                                         "an object of schemas or arrays of names"};
_Static_assert(COUNT_OF(FORM_NAMES) == TAKES_DEPENDENCIES + 1, "each form has a name");

/* The compiler's own keywords start with a byte that is not UTF-8, so no client can send them. */
static const struct {
    const char *name;
    value_form form;
} KEYWORDS[KEYWORD_COUNT] = {
    [KEY_TYPE] = {"type", TAKES_ANYTHING},
    [KEY_ENUM] = {"enum", TAKES_ARRAY},
    [KEY_CONST] = {"const", TAKES_ANYTHING},
    [KEY_MINIMUM] = {"minimum", TAKES_NUMBER},
    [KEY_MAXIMUM] = {"maximum", TAKES_NUMBER},
    [KEY_EXCLUSIVE_MINIMUM] = {"exclusiveMinimum", TAKES_NUMBER},
    [KEY_EXCLUSIVE_MAXIMUM] = {"exclusiveMaximum", TAKES_NUMBER},
    [KEY_MULTIPLE_OF] = {"multipleOf", TAKES_POSITIVE},
    [KEY_MIN_LENGTH] = {"minLength", TAKES_COUNT},
    [KEY_MAX_LENGTH] = {"maxLength", TAKES_COUNT},
    [KEY_PATTERN] = {"pattern", TAKES_STRING},
    [KEY_FORMAT] = {"format", TAKES_STRING},
    [KEY_MIN_ITEMS] = {"minItems", TAKES_COUNT},
    [KEY_MAX_ITEMS] = {"maxItems", TAKES_COUNT},
    [KEY_PREFIX_ITEMS] = {"prefixItems", TAKES_SCHEMAS},
    [KEY_ITEMS] = {"items", TAKES_SCHEMA},
    [KEY_UNIQUE_ITEMS] = {"uniqueItems", TAKES_BOOLEAN},
    [KEY_CONTAINS] = {"contains", TAKES_SCHEMA},
    [KEY_UNEVALUATED_ITEMS] = {"unevaluatedItems", TAKES_SCHEMA},
    [KEY_MIN_PROPERTIES] = {"minProperties", TAKES_COUNT},
    [KEY_MAX_PROPERTIES] = {"maxProperties", TAKES_COUNT},
    [KEY_REQUIRED] = {"required", TAKES_NAMES},
    [KEY_PROPERTIES] = {"properties", TAKES_SCHEMA_MAP},
    [KEY_PATTERN_PROPERTIES] = {"patternProperties", TAKES_SCHEMA_MAP},
    [KEY_ADDITIONAL_PROPERTIES] = {"additionalProperties", TAKES_SCHEMA},
    [KEY_PROPERTY_NAMES] = {"propertyNames", TAKES_SCHEMA},
    [KEY_UNEVALUATED_PROPERTIES] = {"unevaluatedProperties", TAKES_SCHEMA},
    [KEY_NOT_ENUM] = {"\377enum", TAKES_ANYTHING},
    [KEY_NOT_PATTERN] = {"\377pattern", TAKES_ANYTHING},
    [KEY_NOT_MULTIPLE_OF] = {"\377multipleOf", TAKES_ANYTHING},
    [KEY_NOT_ENFORCED] = {"\377not", TAKES_ANYTHING},
    [KEY_IS_SPELLED_OUT] = {"\377const", TAKES_ANYTHING},
    [KEY_REF] = {"$ref", TAKES_STRING},
    [KEY_ALL_OF] = {"allOf", TAKES_SCHEMAS},
    [KEY_ANY_OF] = {"anyOf", TAKES_SCHEMAS},
    [KEY_ONE_OF] = {"oneOf", TAKES_SCHEMAS},
    [KEY_NOT] = {"not", TAKES_SCHEMA},
    [KEY_IF] = {"if", TAKES_SCHEMA},
    [KEY_THEN] = {"then", TAKES_SCHEMA},
    [KEY_ELSE] = {"else", TAKES_SCHEMA},
    [KEY_DEPENDENT_REQUIRED] = {"dependentRequired", TAKES_DEPENDENCIES},
    [KEY_DEPENDENT_SCHEMAS] = {"dependentSchemas", TAKES_DEPENDENCIES},
    [KEY_DEPENDENCIES] = {"dependencies", TAKES_DEPENDENCIES},
    [KEY_DYNAMIC_REF] = {"$dynamicRef", TAKES_STRING},
    [KEY_RECURSIVE_REF] = {"$recursiveRef", TAKES_STRING},
    [KEY_ADDITIONAL_ITEMS] = {"additionalItems", TAKES_SCHEMA},
    [KEY_NULLABLE] = {"nullable", TAKES_BOOLEAN},
};

const char *keyword_name(keyword k)
{
    return KEYWORDS[k].name;
}

static bool is_schema(json_object *value)
{
    return json_object_is_type(value, json_type_object) || json_object_is_type(value, json_type_boolean);
}

/* json-c's keys end at a NUL, so no key can have one. */
static bool is_name(json_object *value)
{
    return json_object_is_type(value, json_type_string) &&
           strlen(json_text(value).data) == json_text(value).size;
}

static bool is_array_of(json_object *value, bool (*is_member)(json_object *))
{
    for (size_t i = 0; i < json_length(value); i++)
        if (!is_member(json_at(value, i)))
            return false;
    return json_object_is_type(value, json_type_array);
}

static bool is_dependency(json_object *value)
{
    return is_schema(value) || is_array_of(value, is_name);
}

static bool is_object_of(json_object *value, bool (*is_member)(json_object *))
{
    struct json_object_iter member;
    if (!json_object_is_type(value, json_type_object))
        return false;
    json_object_object_foreachC(value, member)
    {
        if (!is_member(member.val))
            return false;
    }
    return true;
}

static bool has_form(json_object *value, value_form form)
{
    decimal number;
    switch (form) {
    case TAKES_BOOLEAN: return json_object_is_type(value, json_type_boolean);
    case TAKES_NUMBER: return decimal_of_json(&number, value) && !number.inexact;
    case TAKES_POSITIVE:
        return decimal_of_json(&number, value) && !number.negative && number.count &&
               number.count <= STEP_DIGITS;
    case TAKES_COUNT:
        return decimal_of_json(&number, value) && !number.negative && number.count <= number.point;
    case TAKES_STRING: return json_object_is_type(value, json_type_string);
    case TAKES_ARRAY: return json_object_is_type(value, json_type_array);
    case TAKES_NAMES: return is_array_of(value, is_name);
    case TAKES_SCHEMA: return is_schema(value);
    case TAKES_SCHEMAS: return is_array_of(value, is_schema);
    case TAKES_SCHEMA_MAP: return is_object_of(value, is_schema);
    case TAKES_DEPENDENCIES: return is_object_of(value, is_dependency);
    default: return true;
    }
}

/* For a keyword that is malformed or cannot be enforced. It fails an exact schema; otherwise the keyword
 * counts as absent. The message ends with `fault` and then `detail`. */
static void reject(compiler *c, clause *own, keyword k, const char *fault, const char *detail)
{
    own->at[k] = NULL;
    if (c->mode == SCHEMA_EXACT)
        compiler_fail(c, own->source, "%s '%s' that %s%s", strchr("aeiou", keyword_name(k)[0]) ? "an" : "a",
                      keyword_name(k), fault, detail);
}

/* Sets `kinds` and `integer` from "type", which is a name or an array of names, and OpenAPI's "nullable". */
static void read_type(compiler *c, clause *own)
{
    static const char NAMES[] = "null boolean integer number string array object";
    static const unsigned KINDS[] = {KIND_BIT(KIND_NULL),   KIND_BIT(KIND_TRUE) | KIND_BIT(KIND_FALSE),
                                     KIND_BIT(KIND_NUMBER), KIND_BIT(KIND_NUMBER),
                                     KIND_BIT(KIND_STRING), KIND_BIT(KIND_ARRAY),
                                     KIND_BIT(KIND_OBJECT)};
    json_object *type = own->at[KEY_TYPE];
    unsigned kinds = json_object_get_boolean(own->at[KEY_NULLABLE]) ? KIND_BIT(KIND_NULL) : 0;
    bool fractions = false;
    for (size_t i = 0; type && i < max_size(json_length(type), 1); i++) {
        span name = json_text(json_length(type) ? json_at(type, i) : type);
        int index = word_index(NAMES, " ", name);
        if (index < 0) {
            reject(c, own, KEY_TYPE, "JSON does not have", "");
            return;
        }
        kinds |= KINDS[index];
        fractions |= span_is(name, "number");
    }
    own->kinds = type ? kinds : ALL_KINDS;
    own->integer = type && !fractions && (kinds & KIND_BIT(KIND_NUMBER));
}

/* In draft 4 and OpenAPI 3.0, the exclusive keyword is a switch on the plain one. */
static void modernise_bound(clause *own, keyword plain, keyword exclusive)
{
    if (!json_object_is_type(own->at[exclusive], json_type_boolean))
        return;
    bool is_exclusive = json_object_get_boolean(own->at[exclusive]);
    own->at[exclusive] = is_exclusive ? own->at[plain] : NULL;
    own->at[plain] = is_exclusive ? NULL : own->at[plain];
}

static void find_keywords(compiler *c, clause *own)
{
    struct json_object_iter member;
    json_object_object_foreachC(own->source, member)
    {
        compiler_pay(c, c->busiest, 12);
        for (keyword k = KEY_TYPE; k < KEYWORD_COUNT; k++)
            if (member.key[0] == KEYWORDS[k].name[0] && strcmp(member.key, KEYWORDS[k].name) == 0)
                own->at[k] = k == KEY_CONST ? json_push(c->made, json_new_array()) : member.val;
    }
    /* A const becomes an enum of one, since json-c's null is NULL, which would read as an absent keyword. */
    if (own->at[KEY_CONST])
        json_push(own->at[KEY_CONST], json_object_get(json_get(own->source, "const")));
}

static void read_keywords(compiler *c, clause *own)
{
    find_keywords(c, own);
    modernise_bound(own, KEY_MINIMUM, KEY_EXCLUSIVE_MINIMUM);
    modernise_bound(own, KEY_MAXIMUM, KEY_EXCLUSIVE_MAXIMUM);
    if (json_object_is_type(own->at[KEY_ITEMS], json_type_array)) { /* a tuple, before 2020-12 */
        own->at[KEY_PREFIX_ITEMS] = own->at[KEY_ITEMS];
        own->at[KEY_ITEMS] = own->at[KEY_ADDITIONAL_ITEMS];
    }
    for (keyword k = KEY_TYPE; k < KEYWORD_COUNT; k++)
        if (own->at[k] && !has_form(own->at[k], KEYWORDS[k].form))
            reject(c, own, k, "is not ", FORM_NAMES[KEYWORDS[k].form]);
    if (own->at[KEY_ENUM] && json_length(own->at[KEY_ENUM]) == 0)
        reject(c, own, KEY_ENUM, "lists no values", "");
    for (keyword k = KEY_DYNAMIC_REF; k <= KEY_RECURSIVE_REF; k++)
        if (own->at[k])
            reject(c, own, k, "cannot be enforced", "");
    read_type(c, own);
    for (keyword k = KEY_TYPE; k < KEY_REF; k++)
        own->asserts |= own->at[k] != NULL;
}

clause *clause_of(compiler *c, json_object *schema)
{
    digest address = {(uintptr_t)schema, 0};
    int known = table_get(&c->known_clauses, address);
    if (known != NOT_IN_TABLE)
        return BUFFER_ITEMS(&c->clauses, clause *)[known];
    if (!compiler_pay(c, c->busiest, CLAUSE_STEPS))
        return NULL;
    clause *own = calloc(1, sizeof *own);
    if (own)
        buffer_append(&c->clauses, &own, sizeof(clause *));
    if (!own || c->clauses.failed) {
        free(own);
        shortage_note();
        c->failed = true;
        return NULL;
    }
    c->failed |= !table_put(&c->known_clauses, address, BUFFER_COUNT(&c->clauses, clause *) - 1);
    *own = (clause){schema, .kinds = ALL_KINDS};
    if (json_object_is_type(schema, json_type_object))
        read_keywords(c, own);
    else if (value_kind_of(schema) == KIND_FALSE)
        *own = (clause){schema, .asserts = true};
    return c->failed ? NULL : own;
}

/* A count that is too large for an int is read as INT_MAX - 1, so that negating it can still add one. */
int clause_count(const clause *from, keyword k, int absent)
{
    return from->at[k] ? (int)fmin(json_object_get_double(from->at[k]), INT_MAX - 1) : absent;
}

/* References. */

/* Walks the whole document, filling c->anchors and c->has_inner_id. */
static void find_anchors(compiler *c, json_object *value)
{
    struct json_object_iter member;
    if (!compiler_pay(c, KEY_REF, 4))
        return;
    for (size_t i = 0; i < json_length(value); i++)
        find_anchors(c, json_at(value, i));
    if (!json_object_is_type(value, json_type_object))
        return;
    span id = json_text(json_get(value, "$id")), anchor = json_text(json_get(value, "$anchor"));
    if (span_starts_with(id, span_of("#"))) /* an anchor, before 2019-09 */
        anchor = span_from(id, 1);
    else
        c->has_inner_id |= id.size && value != c->root;
    if (anchor.size)
        json_put(c->anchors, anchor.data, json_object_get(value));
    json_object_object_foreachC(value, member)
    {
        find_anchors(c, member.val);
    }
}

/* A reference is a URI, in which %XX spells a byte. Any other % is itself. */
static void percent_decode(buffer *out, span text)
{
    for (size_t i = 0; i < text.size; i++) {
        char byte = text.data[i];
        if (byte == '%' && i + 2 < text.size) {
            int high = hex_digit_value(text.data[i + 1]), low = hex_digit_value(text.data[i + 2]);
            if (high >= 0 && low >= 0) {
                byte = (char)(high << 4 | low);
                i += 2;
            }
        }
        buffer_append(out, &byte, 1);
    }
}

json_object *clause_referenced(compiler *c, const clause *from)
{
    span fragment = json_text(from->at[KEY_REF]);
    if (!from->at[KEY_REF] || !compiler_pay(c, KEY_REF, 40 + fragment.size))
        return NULL;
    if (!c->anchors) {
        c->anchors = json_push_object(c->made);
        find_anchors(c, c->root);
    }
    /* A reference is DOCUMENT#FRAGMENT. The document must be this one, and the fragment is an anchor's name
     * or a JSON pointer. */
    span own_id = json_text(json_get(c->root, "$id")), document = span_take_until(&fragment, '#');
    json_object *target = NULL;
    buffer pointer = {0};
    percent_decode(&pointer, fragment);
    if (pointer.size && pointer.data[0] != '/')
        target = json_get(c->anchors, pointer.data);
    else if (json_pointer_get(c->root, buffer_span(&pointer).data, &target) != 0)
        target = NULL;
    buffer_free(&pointer);
    bool is_local = document.size == 0 || span_equal(document, span_take_until(&own_id, '#'));
    if (is_local && is_schema(target) && !c->has_inner_id)
        return target;
    if (c->mode == SCHEMA_EXACT)
        compiler_fail(c, from->source, "a '$ref' that %s",
                      c->has_inner_id ? "an inner '$id' could redirect" : "names no part of it");
    return NULL;
}
