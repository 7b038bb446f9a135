/* validator.c - a plain recursive interpreter of schemas, for finished values. Bounds are compared as
 * doubles, and patterns are PCRE2's. */
#include "measure/validator.h"

#include "base/numbers.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <math.h>
#include <pcre2.h>

/* How many references may be followed inside one another. They can go round without ever reaching a value. */
#define MOST_REFERENCES 1000

#define TYPES "null boolean object array string number integer"
#define ANNOTATIONS                                                                                          \
    "title description default examples example format deprecated readOnly writeOnly discriminator "         \
    "contentEncoding contentMediaType $schema $id $comment"

typedef enum {
    ANY_VALUE,
    A_BOOLEAN,
    A_NUMBER,
    TYPE_NAMES,
    AN_ARRAY,
    AN_ARRAY_OF_TEXTS,
    A_PATTERN,
    A_REFERENCE,
    A_SCHEMA,
    AN_ARRAY_OF_SCHEMAS,
    AN_OBJECT_OF_SCHEMAS,
    FORMS
} keyword_form;

static const struct {
    /* The keywords that take each form, separated by spaces; and that form, for a message. */
    const char *keywords, *in_words;
} KEYWORDS[FORMS] = {
    [ANY_VALUE] = {"const " ANNOTATIONS},
    [A_BOOLEAN] = {"nullable uniqueItems", "true or false"},
    [A_NUMBER] = {"minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength minItems "
                  "maxItems minProperties maxProperties",
                  "a number"},
    [TYPE_NAMES] = {"type", "one or more of " TYPES},
    [AN_ARRAY] = {"enum", "an array of at least one"},
    [AN_ARRAY_OF_TEXTS] = {"required", "an array of names"},
    [A_PATTERN] = {"pattern", "a regular expression"},
    [A_REFERENCE] = {"$ref", "#, or a name after #/$defs/ or #/definitions/"},
    [A_SCHEMA] = {"items additionalProperties propertyNames not"},
    [AN_ARRAY_OF_SCHEMAS] = {"anyOf oneOf allOf prefixItems", "an array of schemas"},
    [AN_OBJECT_OF_SCHEMAS] = {"properties $defs definitions", "an object of schemas"},
};

static bool is_number(json_object *value)
{
    return json_object_is_type(value, json_type_int) ||
           (json_object_is_type(value, json_type_double) && isfinite(json_object_get_double(value)));
}

/* json_parse holds an integer of 19 digits or more as a double, and only json_write gives its digits. */
static bool is_integer(json_object *value)
{
    if (!json_object_is_type(value, json_type_double))
        return json_object_is_type(value, json_type_int);
    buffer text = {0};
    json_write(&text, value);
    bool has_only_digits = text.size && strspn(text.data, "-0123456789") == text.size;
    buffer_free(&text);
    return has_only_digits;
}

static bool are_written_alike(json_object *a, json_object *b)
{
    buffer left = {0}, right = {0};
    json_write(&left, a);
    json_write(&right, b);
    bool alike = span_equal(buffer_span(&left), buffer_span(&right));
    buffer_free(&left);
    buffer_free(&right);
    return alike;
}

bool validator_values_are_same(json_object *a, json_object *b)
{
    if (is_integer(a) && is_integer(b))
        return are_written_alike(a, b);
    if (!json_object_equal(a, b))
        return false;
    /* They have the same shape, but long integers within them have only been compared as doubles. */
    for (size_t i = 0; i < json_length(a); i++)
        if (!validator_values_are_same(json_at(a, i), json_at(b, i)))
            return false;
    struct json_object_iter member;
    if (json_object_is_type(a, json_type_object))
        json_object_object_foreachC(a, member)
        {
            if (!validator_values_are_same(member.val, json_get(b, member.key)))
                return false;
        }
    return true;
}

/* NULL if it leads nowhere. */
static json_object *follow(json_object *root, span reference)
{
    if (span_is(reference, "#"))
        return root;
    if (!span_is(span_take_until(&reference, '/'), "#"))
        return NULL;
    span group = span_take_until(&reference, '/');
    if (span_is(group, "$defs"))
        return json_get(json_get(root, "$defs"), reference.data);
    if (span_is(group, "definitions"))
        return json_get(json_get(root, "definitions"), reference.data);
    return NULL;
}

/* 1 if the pattern is found in the text, 0 if not, and -1 if it does not compile. The options bring $ and \u
 * closer to ECMA-262's. */
static int search(json_object *pattern, span text)
{
    int cause;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)json_text(pattern).data, json_text(pattern).size,
                      PCRE2_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_ALT_BSUX, &cause, &offset, NULL);
    pcre2_match_data *match = code ? pcre2_match_data_create(1, NULL) : NULL;
    int found = match ? pcre2_match(code, (PCRE2_SPTR)text.data, text.size, 0, 0, match, NULL) >= 0 : -1;
    pcre2_match_data_free(match);
    pcre2_code_free(code);
    return found;
}

/* Checking a schema. */

static bool is_type_name(json_object *name)
{
    return word_index(TYPES, " ", json_text(name)) >= 0;
}

static bool is_string(json_object *value)
{
    return json_object_is_type(value, json_type_string);
}

static bool is_array_of(json_object *array, bool (*is_item)(json_object *))
{
    for (size_t i = 0; i < json_length(array); i++)
        if (!is_item(json_at(array, i)))
            return false;
    return json_object_is_type(array, json_type_array);
}

static bool has_form(json_object *root, json_object *value, keyword_form form)
{
    switch (form) {
    case A_BOOLEAN: return json_object_is_type(value, json_type_boolean);
    case A_NUMBER: return is_number(value);
    case TYPE_NAMES: return json_length(value) ? is_array_of(value, is_type_name) : is_type_name(value);
    case AN_ARRAY:
    case AN_ARRAY_OF_SCHEMAS: return json_length(value) > 0;
    case AN_ARRAY_OF_TEXTS: return is_array_of(value, is_string);
    case A_PATTERN: return is_string(value) && search(value, span_of("")) >= 0;
    case A_REFERENCE: return follow(root, json_text(value)) != NULL;
    case AN_OBJECT_OF_SCHEMAS: return json_object_is_type(value, json_type_object);
    default: return true;
    }
}

static bool check(json_object *root, json_object *schema, const char *name, error *err);

static bool check_keyword(json_object *root, const char *key, json_object *value, error *err)
{
    keyword_form form = ANY_VALUE;
    while (form < FORMS && word_index(KEYWORDS[form].keywords, " ", span_of(key)) < 0)
        form++;
    if (form == FORMS)
        return strncmp(key, "x-", 2) == 0 || fail(err, "'%.60s' is not a keyword that eval can judge", key);
    if (!has_form(root, value, form))
        return fail(err, "'%s' must be %s", key, KEYWORDS[form].in_words);
    bool ok = form != A_SCHEMA || check(root, value, key, err);
    for (size_t i = 0; ok && form == AN_ARRAY_OF_SCHEMAS && i < json_length(value); i++)
        ok = check(root, json_at(value, i), key, err);
    struct json_object_iter member;
    if (form == AN_OBJECT_OF_SCHEMAS)
        json_object_object_foreachC(value, member) ok = ok && check(root, member.val, member.key, err);
    return ok;
}

static bool check(json_object *root, json_object *schema, const char *name, error *err)
{
    struct json_object_iter keyword;
    if (!json_object_is_type(schema, json_type_object))
        return json_object_is_type(schema, json_type_boolean) || fail(err, "'%.60s' must be a schema", name);
    json_object_object_foreachC(schema, keyword)
    {
        if (!check_keyword(root, keyword.key, keyword.val, err))
            return false;
    }
    return true;
}

bool validator_check_schema(json_object *schema, error *err)
{
    return !schema || check(schema, schema, "parameters", err);
}

/* Judging a value. `name`, for messages, is the key of the nearest member around it. */

typedef struct {
    json_object *root;
    int references; /* how many are being followed */
    error *reason;
} validation;

static bool fits(validation *v, json_object *schema, json_object *value, const char *name);

/* With no type, every value passes but NaN and the infinities, which json-c reads and JSON does not have. */
static bool has_type(json_object *value, span type)
{
    if (type.size == 0)
        return is_number(value) || !json_object_is_type(value, json_type_double);
    if (span_is(type, "number"))
        return is_number(value);
    if (span_is(type, "integer"))
        return is_integer(value);
    return span_is(type, json_type_to_name(json_object_get_type(value)));
}

static bool are_equal(json_object *a, json_object *b)
{
    bool are_mixed = is_number(a) && is_number(b) && json_object_get_type(a) != json_object_get_type(b);
    return are_mixed ? json_object_get_double(a) == json_object_get_double(b)
                     : validator_values_are_same(a, b);
}

static bool is_among(json_object *value, json_object *array, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (are_equal(value, json_at(array, i)))
            return true;
    return false;
}

/* Whether it passes "type", "enum" and "const". */
static bool is_of_its_kind(json_object *schema, json_object *value)
{
    json_object *types = json_get(schema, "type"), *choices = json_get(schema, "enum"), *only;
    bool typed = json_length(types) == 0 && has_type(value, json_text(types));
    for (size_t i = 0; i < json_length(types); i++)
        typed |= has_type(value, json_text(json_at(types, i)));
    return typed && (!choices || is_among(value, choices, json_length(choices))) &&
           (!json_object_object_get_ex(schema, "const", &only) || are_equal(value, only));
}

/* NaN if it is absent, so that no comparison with it holds. */
static double bound(json_object *schema, const char *keyword)
{
    return json_get(schema, keyword) ? json_object_get_double(json_get(schema, keyword)) : NAN;
}

static bool is_outside(json_object *schema, double amount, const char *least, const char *most)
{
    return amount < bound(schema, least) || amount > bound(schema, most);
}

static size_t count_characters(span text)
{
    size_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        if ((text.data[i] & 0xc0) != 0x80) /* not a continuation byte */
            count++;
    return count;
}

static bool breaks_a_bound(json_object *schema, json_object *value)
{
    if (is_number(value)) {
        double number = json_object_get_double(value), times = number / bound(schema, "multipleOf");
        return is_outside(schema, number, "minimum", "maximum") ||
               number <= bound(schema, "exclusiveMinimum") || number >= bound(schema, "exclusiveMaximum") ||
               fabs(times - round(times)) > 1e-9;
    }
    if (is_string(value))
        return is_outside(schema, (double)count_characters(json_text(value)), "minLength", "maxLength") ||
               (json_get(schema, "pattern") && search(json_get(schema, "pattern"), json_text(value)) != 1);
    if (json_object_is_type(value, json_type_array))
        return is_outside(schema, (double)json_length(value), "minItems", "maxItems");
    return json_object_is_type(value, json_type_object) &&
           is_outside(schema, json_object_object_length(value), "minProperties", "maxProperties");
}

static bool items_fit(validation *v, json_object *schema, json_object *array, const char *name)
{
    json_object *first = json_get(schema, "prefixItems");
    for (size_t i = 0; i < json_length(array); i++) {
        if (json_object_get_boolean(json_get(schema, "uniqueItems")) && is_among(json_at(array, i), array, i))
            return fail(v->reason, "'%s' repeats an item", name);
        if (!fits(v, i < json_length(first) ? json_at(first, i) : json_get(schema, "items"),
                  json_at(array, i), name))
            return false;
    }
    return true;
}

static bool members_fit(validation *v, json_object *schema, json_object *object)
{
    json_object *required = json_get(schema, "required"), *declared = json_get(schema, "properties"),
                *others = json_get(schema, "additionalProperties");
    for (size_t i = 0; i < json_length(required); i++)
        if (!json_object_object_get_ex(object, json_text(json_at(required, i)).data, NULL))
            return fail(v->reason, "'%s' is missing", json_text(json_at(required, i)).data);
    struct json_object_iter member;
    json_object_object_foreachC(object, member)
    {
        json_object *own = json_get(declared, member.key), *key = json_new_string(member.key);
        bool ok = fits(v, json_get(schema, "propertyNames"), key, member.key) &&
                  (own || others || !declared || fail(v->reason, "'%s' is not in the schema", member.key)) &&
                  fits(v, own ? own : others, member.val, member.key);
        json_object_put(key);
        if (!ok)
            return false;
    }
    return true;
}

static size_t count_fitting(validation *v, json_object *schemas, json_object *value, const char *name)
{
    size_t count = 0;
    for (size_t i = 0; i < json_length(schemas); i++)
        if (fits(v, json_at(schemas, i), value, name))
            count++;
    return count;
}

static bool fits_combinations(validation *v, json_object *schema, json_object *value, const char *name)
{
    json_object *all = json_get(schema, "allOf"), *any = json_get(schema, "anyOf"),
                *one = json_get(schema, "oneOf"), *never = json_get(schema, "not");
    if (count_fitting(v, all, value, name) < json_length(all))
        return false;
    return ((!any || count_fitting(v, any, value, name) > 0) &&
            (!one || count_fitting(v, one, value, name) == 1) && (!never || !fits(v, never, value, name))) ||
           fail(v->reason, "'%s' does not fit its anyOf, oneOf or not", name);
}

static bool fits_reference(validation *v, json_object *reference, json_object *value, const char *name)
{
    if (v->references >= MOST_REFERENCES)
        return fail(v->reason, "the references of '%s' go round", name);
    v->references++;
    bool ok = fits(v, follow(v->root, json_text(reference)), value, name);
    /* Once the limit is reached the count stays there, so that every other reference fails at once. */
    if (v->references < MOST_REFERENCES)
        v->references--;
    return ok;
}

static bool fits(validation *v, json_object *schema, json_object *value, const char *name)
{
    if (json_object_is_type(schema, json_type_boolean))
        return json_object_get_boolean(schema) || fail(v->reason, "'%s' is not in the schema", name);
    if (!value && json_object_get_boolean(json_get(schema, "nullable")))
        return true;
    if (!is_of_its_kind(schema, value))
        return fail(v->reason, "'%s' has the wrong type, or is not in its enum", name);
    if (breaks_a_bound(schema, value))
        return fail(v->reason, "'%s' is outside its bounds or its pattern", name);
    return items_fit(v, schema, value, name) &&
           (!json_object_is_type(value, json_type_object) || members_fit(v, schema, value)) &&
           fits_combinations(v, schema, value, name) &&
           (!json_get(schema, "$ref") || fits_reference(v, json_get(schema, "$ref"), value, name));
}

bool validator_accepts(json_object *schema, json_object *arguments, error *reason)
{
    error cause; /* a branch that fails leaves one, also where another fits */
    return fits(&(validation){schema, 0, &cause}, schema, arguments, "arguments") ||
           fail(reason, "%s", cause.message);
}
