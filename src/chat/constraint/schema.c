#include "chat/constraint/schema.h"

#include "base/numbers.h"

#include <limits.h>
#include <math.h>

#define MAX_PARTS 16
#define MAX_NODES 2048 /* for one schema */
#define MAX_NESTING 96
#define MAX_WORDS 4096                    /* in one node */
#define LARGEST_INTEGER 999999999999999.0 /* exact as a double, also times ten */

enum { CHOSE_ANY_OF = 1, CHOSE_ONE_OF = 2 };

/* Schemas that must all hold. */
typedef struct {
    json_object *parts[MAX_PARTS];
    unsigned char chosen[MAX_PARTS];
    int count;
    int node; /* once it is compiled */
} conjunction;

typedef struct {
    schema_set *set;
    json_object *root;
    buffer known; /* conjunctions, which lets a schema refer to itself */
    int nesting;
} compiler;

static const schema_node UNRESTRICTED = {.types = ALLOWS_ALL,
                                         .most_items = INT_MAX,
                                         .longest = INT_MAX,
                                         .lowest = -LARGEST_INTEGER,
                                         .highest = LARGEST_INTEGER};

static int compile(compiler *c, conjunction all);

static bool is_false(json_object *schema)
{
    return json_object_is_type(schema, json_type_boolean) && !json_object_get_boolean(schema);
}

static unsigned type_named(json_object *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } NAMES[] = {{"null", ALLOWS_NULL},       {"boolean", ALLOWS_BOOLEAN},
                 {"integer", ALLOWS_INTEGER}, {"number", ALLOWS_INTEGER | ALLOWS_FRACTION},
                 {"string", ALLOWS_STRING},   {"array", ALLOWS_ARRAY},
                 {"object", ALLOWS_OBJECT}};
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (span_is(json_text(name), NAMES[i].name))
            return NAMES[i].types;
    return ALLOWS_ALL;
}

static unsigned declared_types(json_object *schema)
{
    json_object *type = json_get(schema, "type");
    unsigned types = json_length(type) ? 0 : type_named(type);
    for (size_t i = 0; i < json_length(type); i++)
        types |= type_named(json_at(type, i));
    return is_false(schema)
               ? 0
               : types | (json_object_get_boolean(json_get(schema, "nullable")) ? ALLOWS_NULL : 0);
}

static void note_mistakes(const compiler *c, json_object *schema)
{
    json_object *type = json_get(schema, "type"), *values = json_get(schema, "enum");
    if (json_get(schema, "$ref") && !json_referenced(c->root, schema))
        c->set->mistake = "a '$ref' that names no part of it";
    if (values && json_length(values) == 0)
        c->set->mistake = "an 'enum' that lists no values";
    for (size_t i = 0; type && i < max_size(json_length(type), 1); i++)
        if (type_named(json_length(type) ? json_at(type, i) : type) == ALLOWS_ALL)
            c->set->mistake = "a 'type' that JSON does not have";
}

static void add_part(const compiler *c, conjunction *all, json_object *schema)
{
    if (all->count == MAX_PARTS || !(json_object_is_type(schema, json_type_object) || is_false(schema)))
        return;
    for (int i = 0; i < all->count; i++)
        if (all->parts[i] == schema)
            return;
    all->parts[all->count++] = schema;
    note_mistakes(c, schema);
    add_part(c, all, json_referenced(c->root, schema));
    for (size_t i = 0; i < json_length(json_get(schema, "allOf")); i++)
        add_part(c, all, json_at(json_get(schema, "allOf"), i));
}

static unsigned type_of(json_object *value)
{
    static const unsigned TYPES[] = {[json_type_null] = ALLOWS_NULL,     [json_type_boolean] = ALLOWS_BOOLEAN,
                                     [json_type_int] = ALLOWS_INTEGER,   [json_type_double] = ALLOWS_FRACTION,
                                     [json_type_string] = ALLOWS_STRING, [json_type_array] = ALLOWS_ARRAY,
                                     [json_type_object] = ALLOWS_OBJECT};
    return TYPES[json_object_get_type(value)];
}

/* NaN if it is absent, which fmin and fmax pass over. */
static double bound(json_object *schema, const char *key)
{
    json_object *value = json_get(schema, key);
    return type_of(value) & (ALLOWS_INTEGER | ALLOWS_FRACTION) ? json_object_get_double(value) : (double)NAN;
}

static void narrow_counts(int *least, int *most, double low, double high)
{
    *least = (int)fmin(fmax(*least, low), INT_MAX);
    *most = (int)fmax(fmin(*most, high), 0);
}

static void read_bounds(schema_node *n, json_object *schema)
{
    n->types &= declared_types(schema);
    narrow_counts(&n->least_items, &n->most_items, bound(schema, "minItems"), bound(schema, "maxItems"));
    narrow_counts(&n->shortest, &n->longest, bound(schema, "minLength"), bound(schema, "maxLength"));
    n->lowest =
        fmax(n->lowest, fmax(ceil(bound(schema, "minimum")), floor(bound(schema, "exclusiveMinimum")) + 1));
    n->highest =
        fmin(n->highest, fmin(floor(bound(schema, "maximum")), ceil(bound(schema, "exclusiveMaximum")) - 1));
}

static schema_range text_since(const schema_set *set, size_t start)
{
    return (schema_range){(int)start, (int)(set->text.size - start)};
}

static schema_word word_of(schema_set *set, json_object *value)
{
    schema_word word = {0};
    size_t start = set->text.size;
    json_write(&set->text, value);
    word.json = word.bare = text_since(set, start);
    if (json_object_is_type(value, json_type_string)) {
        start = set->text.size;
        buffer_add(&set->text, json_text(value));
        word.bare = text_since(set, start);
    }
    return word;
}

/* Moves a list into one of the set's arrays. Compiling its members has added to those meanwhile. */
static schema_range adopt(buffer *array, buffer *list, size_t unit)
{
    schema_range range = {(int)(array->size / unit), (int)(list->size / unit)};
    buffer_append(array, list->data, list->size);
    array->failed |= list->failed;
    buffer_free(list);
    return range;
}

static bool lists(json_object *array, json_object *value)
{
    for (size_t i = 0; i < json_length(array); i++)
        if (json_object_equal(json_at(array, i), value))
            return true;
    return false;
}

static bool is_allowed_value(const conjunction *all, json_object *source, json_object *value)
{
    for (int i = 0; i < all->count; i++) {
        json_object *fixed, *listed = json_get(all->parts[i], "enum");
        if ((json_object_object_get_ex(all->parts[i], "const", &fixed) && !json_object_equal(fixed, value)) ||
            (json_length(listed) && listed != source && !lists(listed, value)))
            return false;
    }
    return true;
}

static void read_values(compiler *c, const conjunction *all, schema_node *n)
{
    for (int i = 0; i < all->count; i++) {
        json_object *fixed = NULL, *listed = json_get(all->parts[i], "enum");
        bool is_fixed = json_object_object_get_ex(all->parts[i], "const", &fixed);
        size_t count = is_fixed ? 1 : json_length(listed);
        if (count == 0 || count > MAX_WORDS)
            continue;
        buffer words = {0};
        for (size_t at = 0; at < count; at++) {
            json_object *value = is_fixed ? fixed : json_at(listed, at);
            if ((type_of(value) & n->types) && is_allowed_value(all, is_fixed ? NULL : listed, value)) {
                schema_word word = word_of(c->set, value);
                buffer_append(&words, &word, sizeof word);
            }
        }
        n->values = adopt(&c->set->words, &words, sizeof(schema_word));
        n->types = n->values.count ? n->types : 0;
        return;
    }
}

/* A NULL key stands for any that is not declared. */
static int compile_property(compiler *c, const conjunction *all, const char *key)
{
    conjunction inner = {0};
    for (int i = 0; i < all->count; i++) {
        json_object *part = all->parts[i],
                    *declared = key ? json_get(json_get(part, "properties"), key) : NULL;
        add_part(c, &inner,
                 declared || json_get(part, "patternProperties") ? declared
                                                                 : json_get(part, "additionalProperties"));
    }
    return compile(c, inner);
}

static void read_properties(compiler *c, const conjunction *all, schema_node *n)
{
    json_object *names = json_new_object(); /* in order, each with whether it is required */
    struct json_object_iter entry;
    for (int i = 0; i < all->count; i++) {
        json_object *declared = json_get(all->parts[i], "properties");
        if (json_object_is_type(declared, json_type_object))
            json_object_object_foreachC(declared, entry)
            {
                json_put(names, entry.key, NULL);
            }
    }
    for (int i = 0; i < all->count; i++)
        for (size_t at = 0; at < json_length(json_get(all->parts[i], "required")); at++) {
            json_object *name = json_at(json_get(all->parts[i], "required"), at);
            if (json_object_is_type(name, json_type_string))
                json_put(names, json_text(name).data, json_new_bool(true));
        }
    buffer words = {.failed = !names};
    if (names && json_object_object_length(names) <= MAX_WORDS) {
        json_object_object_foreachC(names, entry)
        {
            json_object *name = json_new_string(entry.key);
            schema_word word = word_of(c->set, name);
            json_object_put(name);
            word.required = entry.val != NULL;
            word.node = compile_property(c, all, entry.key);
            buffer_append(&words, &word, sizeof word);
        }
        n->other_properties = compile_property(c, all, NULL);
    }
    json_object_put(names);
    n->properties = adopt(&c->set->words, &words, sizeof(schema_word));
}

/* Older drafts give a tuple as an array in "items". */
static json_object *tuple_of(json_object *schema)
{
    return json_get(schema, json_length(json_get(schema, "items")) ? "items" : "prefixItems");
}

static void read_items(compiler *c, const conjunction *all, schema_node *n)
{
    size_t fixed = 0;
    buffer links = {0};
    for (int i = 0; i < all->count; i++)
        fixed = max_size(fixed, json_length(tuple_of(all->parts[i])));
    for (size_t at = 0; at <= fixed; at++) {
        conjunction inner = {0};
        for (int i = 0; i < all->count; i++) {
            json_object *part = all->parts[i], *own = json_at(tuple_of(part), at);
            add_part(
                c, &inner,
                own ? own
                    : json_get(part, json_length(json_get(part, "items")) ? "additionalItems" : "items"));
        }
        n->other_items = compile(c, inner);
        if (at < fixed)
            buffer_append(&links, &n->other_items, sizeof(int));
    }
    n->first_items = adopt(&c->set->links, &links, sizeof(int));
}

/* Each branch is compiled together with everything else that must hold. */
static bool read_choices(compiler *c, conjunction all, schema_node *n)
{
    for (int i = 0; i < all.count; i++)
        for (unsigned flag = CHOSE_ANY_OF; flag <= CHOSE_ONE_OF; flag *= 2) {
            json_object *branches = json_get(all.parts[i], flag == CHOSE_ANY_OF ? "anyOf" : "oneOf");
            if ((all.chosen[i] & flag) || !json_length(branches))
                continue;
            buffer links = {0};
            all.chosen[i] |= (unsigned char)flag;
            for (size_t at = 0; at < min_size(json_length(branches), MAX_WORDS); at++) {
                conjunction branch = all;
                add_part(c, &branch, json_at(branches, at));
                buffer_append(&links, &(int){compile(c, branch)}, sizeof(int));
            }
            n->choices = adopt(&c->set->links, &links, sizeof(int));
            return true;
        }
    return false;
}

static schema_node describe(compiler *c, const conjunction *all)
{
    schema_node n = UNRESTRICTED;
    if (read_choices(c, *all, &n))
        return n;
    for (int i = 0; i < all->count; i++)
        read_bounds(&n, all->parts[i]);
    n.types &=
        ~((n.lowest > n.highest ? ALLOWS_INTEGER : 0u) | (n.shortest > n.longest ? ALLOWS_STRING : 0u) |
          (n.least_items > n.most_items ? ALLOWS_ARRAY : 0u));
    read_values(c, all, &n);
    if (n.types & ALLOWS_OBJECT)
        read_properties(c, all, &n);
    if (n.types & ALLOWS_ARRAY)
        read_items(c, all, &n);
    if (n.properties.count && (n.types & ALLOWS_ALL) == ALLOWS_ALL && !n.values.count)
        n.types = ALLOWS_OBJECT; /* whoever lists properties means an object */
    return n;
}

static int compile(compiler *c, conjunction all)
{
    const conjunction *known = BUFFER_ITEMS(&c->known, conjunction);
    int count = BUFFER_COUNT(&c->known, conjunction);
    if (all.count == 0 || count == MAX_NODES || c->nesting == MAX_NESTING || schema_set_failed(c->set))
        return ANY_VALUE;
    for (int i = 0; i < count; i++)
        if (memcmp(known[i].parts, all.parts, sizeof all.parts) == 0 &&
            memcmp(known[i].chosen, all.chosen, sizeof all.chosen) == 0)
            return known[i].node;
    all.node = BUFFER_COUNT(&c->set->nodes, schema_node);
    buffer_append(&c->set->nodes, &UNRESTRICTED, sizeof UNRESTRICTED);
    buffer_append(&c->known, &all, sizeof all);
    c->set->nodes.failed |= c->known.failed;
    c->nesting++;
    schema_node described = describe(c, &all);
    c->nesting--;
    if (!c->set->nodes.failed)
        BUFFER_ITEMS(&c->set->nodes, schema_node)[all.node] = described;
    return all.node;
}

int schema_compile(schema_set *set, json_object *schema)
{
    compiler c = {set, schema};
    conjunction all = {0};
    if (set->nodes.size == 0)
        buffer_append(&set->nodes, &UNRESTRICTED, sizeof UNRESTRICTED);
    add_part(&c, &all, schema);
    int node = compile(&c, all);
    buffer_free(&c.known);
    return node;
}

bool schema_set_failed(const schema_set *set)
{
    return set->nodes.failed || set->words.failed || set->links.failed || set->text.failed;
}

void schema_set_free(schema_set *set)
{
    buffer_free(&set->nodes);
    buffer_free(&set->words);
    buffer_free(&set->links);
    buffer_free(&set->text);
}
