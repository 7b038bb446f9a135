/* matcher.c - JSON's syntax as a state machine, and the life of a level.
 *
 * push_value opens a level with the variants of every node that the container's readings want next. The
 * value's first byte keeps those of its kind, and each later byte keeps those that can still be completed.
 * pop_value then drops the container's readings whose node has no variant among the survivors. A byte is
 * refused when it leaves a level with no reading.
 *
 * The functions that take a `reading *` and a context are tests for keep_readings. */
#include "base/numbers.h"
#include "chat/constraint/levels.h"

#include <assert.h>
#include <stdlib.h>

/* A model that cannot say what it wants tends to write white space for ever. This leaves room to indent. */
#define MOST_SPACES(depth) (24 + 8 * (depth))
#define MOST_SPACES_AROUND_ARGUMENT 2
#define MOST_TRAILING_SPACES 1

typedef enum {
    /* The top level is that of the value or key. White space is allowed from BEFORE_VALUE on. */
    IN_WORD, /* true, false or null */
    IN_NUMBER,
    IN_STRING,
    IN_KEY,
    BEFORE_VALUE,
    BEFORE_KEY,
    /* The top level is the container's. */
    OPENED, /* just after [ or { */
    BEFORE_COLON,
    AFTER_VALUE,
    /* No level is left. */
    FINISHED,
} phase;

static void enter(matcher *m, phase next)
{
    m->at.phase = (unsigned char)next;
    m->at.spaces = 0;
}

static bool has_memory(const matcher *m)
{
    return !(m->stacks.levels.failed || m->stacks.readings.failed || m->stacks.seen.failed ||
             m->stacks.text.failed);
}

static bool push_level(matcher *m, bool is_tracked, bool is_novel)
{
    level own = {reading_count(m), BUFFER_COUNT(&m->stacks.seen, seen_value), m->stacks.text.size,
                 .is_tracked = is_tracked, .is_novel = is_novel};
    buffer_append(&m->stacks.levels, &own, sizeof own);
    m->at.length = 0;
    return has_memory(m);
}

/* With `remembers`, the parent keeps the value among those that it has seen. */
static bool pop_level(matcher *m, bool remembers)
{
    level own = *top_level(m);
    bool keeps_text = remembers && own.kind == KIND_STRING;
    seen_value seen = {own.value, own.text_start, keeps_text ? current_text(m).size : 0, keeps_text};
    buffer_truncate(&m->stacks.levels, m->stacks.levels.size - sizeof own);
    buffer_truncate(&m->stacks.readings, (size_t)own.first_reading * sizeof(reading));
    buffer_truncate(&m->stacks.seen, (size_t)own.first_seen * sizeof seen);
    buffer_truncate(&m->stacks.text, own.text_start + seen.text_size);
    if (remembers)
        buffer_append(&m->stacks.seen, &seen, sizeof seen);
    return has_memory(m);
}

bool was_seen(const matcher *m, digest value)
{
    for (int i = parent_level(m)->first_seen, end = top_level(m)->first_seen; i < end; i++)
        if (digest_equal(seen_at(m, i)->value, value))
            return true;
    return false;
}

/* Numbers. */

static bool number_is_taken(const void *m, const decimal *value)
{
    return was_seen(m, decimal_digest(value));
}

static void read_number(const matcher *m, number_prefix *out, span text, number_part part)
{
    number_prefix_read(out, text, part);
    out->is_taken = top_level(m)->is_novel ? number_is_taken : NULL;
    out->context = m;
}

static bool can_become_number(const matcher *m, reading *r, const void *prefix)
{
    return number_can_fit(prefix, schema_number_rule(m->at.set, variant_of(m, r)));
}

static bool is_number(const matcher *m, reading *r, const void *prefix)
{
    return number_fits(prefix, schema_number_rule(m->at.set, variant_of(m, r)));
}

static bool allows_fractions(const matcher *m, reading *r, const void *unused)
{
    (void)unused;
    return !schema_number_rule(m->at.set, variant_of(m, r))->integer;
}

static bool number_can_begin(const matcher *m, reading *r)
{
    number_prefix positive, negative;
    read_number(m, &positive, span_of(""), NUMBER_START);
    read_number(m, &negative, span_of("-"), NUMBER_SIGN);
    return can_become_number(m, r, &positive) || can_become_number(m, r, &negative);
}

/* Opening a value. */

/* Whether a value can begin here: a container within the limit on depth, or a scalar that an array of unique
 * items has not used up. */
static bool has_value_left(const matcher *m, reading *r, const void *unused)
{
    (void)unused;
    const schema_variant *v = variant_of(m, r);
    if (v->kind >= KIND_ARRAY)
        return depth_of(m) <= MATCHER_MAX_DEPTH;
    if (!top_level(m)->is_novel)
        return true;
    switch (v->kind) {
    case KIND_STRING: return string_can_begin(m, v);
    case KIND_NUMBER: return number_can_begin(m, r);
    default: return !was_seen(m, kind_digest(v->kind));
    }
}

static void add_variants(matcher *m, int node)
{
    schema_range variants = schema_variants_of(m->at.set, node);
    for (int i = 0; i < variants.count; i++)
        buffer_append(&m->stacks.readings, &(reading){schema_link(m->at.set, variants, i)}, sizeof(reading));
}

static int by_variant(const void *a, const void *b)
{
    return ((const reading *)a)->variant - ((const reading *)b)->variant;
}

/* Sorts the top level's readings by variant, and removes repeats. */
static void sort_readings(matcher *m)
{
    int first = top_level(m)->first_reading, kept = first;
    qsort(reading_at(m, first), (size_t)(reading_count(m) - first), sizeof(reading), by_variant);
    for (int i = first; i < reading_count(m); i++)
        if (kept == first || reading_at(m, i)->variant != reading_at(m, kept - 1)->variant)
            *reading_at(m, kept++) = *reading_at(m, i);
    buffer_truncate(&m->stacks.readings, (size_t)kept * sizeof(reading));
}

/* Opens a level for the next item or member of the container on top. Its readings have their `child` set. */
static bool push_value(matcher *m)
{
    int first = top_level(m)->first_reading, end = reading_count(m), unique = 0, nodes = 0;
    for (int i = first; i < end; i++)
        if (variant_of(m, reading_at(m, i))->unique)
            unique++;
    if (!push_level(m, top_level(m)->is_tracked || unique > 0, unique == end - first))
        return false;
    for (int i = first; i < end; i++)
        if (i == first || reading_at(m, i)->child != reading_at(m, i - 1)->child) {
            add_variants(m, reading_at(m, i)->child);
            nodes++;
        }
    if (nodes > 1) /* one node's variants are sorted already */
        sort_readings(m);
    enter(m, BEFORE_VALUE);
    return keep_readings(m, has_value_left, NULL);
}

/* Sets `child` to the node of the array's next item. */
static bool takes_item(const matcher *m, reading *r, const void *unused)
{
    (void)unused;
    const schema_variant *v = variant_of(m, r);
    r->child = schema_item_node(m->at.set, v, top_level(m)->count);
    return top_level(m)->count < v->most && node_is_possible(m, r->child);
}

static bool push_item(matcher *m)
{
    return keep_readings(m, takes_item, NULL) && push_value(m);
}

static bool push_key(matcher *m)
{
    enter(m, BEFORE_KEY);
    return push_level(m, false, true) && list_keys(m);
}

/* Ending one. */

static bool has_child(const matcher *m, reading *r, const void *unused)
{
    (void)m, (void)unused;
    return r->child != NO_NODE;
}

/* Whether a reading of the top level is one of the node's variants. */
static bool fits_node(const matcher *m, int node)
{
    schema_range variants = schema_variants_of(m->at.set, node);
    int first = top_level(m)->first_reading;
    for (int i = 0; i < variants.count; i++)
        if (bsearch(&(reading){schema_link(m->at.set, variants, i)}, reading_at(m, first),
                    (size_t)(reading_count(m) - first), sizeof(reading), by_variant))
            return true;
    return false;
}

/* Ends the top level, and keeps the parent's readings that it satisfies. The top level's readings must all
 * fit, and it must have its digest if that is needed. */
static bool pop_value(matcher *m)
{
    if (depth_of(m) == 1) {
        enter(m, FINISHED);
        return pop_level(m, false);
    }
    level *own = top_level(m), *container = parent_level(m);
    bool remembers = container->kind == KIND_ARRAY && own->is_tracked;
    bool repeats = remembers && was_seen(m, own->value);
    for (int i = container->first_reading; i < own->first_reading; i++) {
        reading *r = reading_at(m, i);
        if (!fits_node(m, r->child) || (repeats && variant_of(m, r)->unique))
            r->child = NO_NODE;
    }
    if (container->is_tracked)
        container->value = container->kind == KIND_ARRAY
                               ? digest_with_item(container->value, own->value)
                               : digest_with_member(container->value, container->key, own->value);
    container->count++;
    enter(m, AFTER_VALUE);
    return pop_level(m, remembers) && keep_readings(m, has_child, NULL);
}

static bool end_number(matcher *m)
{
    number_prefix prefix;
    read_number(m, &prefix, current_text(m), m->at.number);
    top_level(m)->value = decimal_digest(&prefix.value);
    return keep_readings(m, is_number, &prefix) && pop_value(m);
}

static bool end_string(matcher *m)
{
    top_level(m)->value = string_digest(current_text(m));
    return string_end(m, false) && pop_value(m);
}

/* Ends a key. Each reading of the object that offered it learns its value's node; the rest are dropped. */
static bool end_key(matcher *m)
{
    if (!string_end(m, true))
        return false;
    level *own = top_level(m), *object = parent_level(m);
    own->kind = KIND_STRING;
    own->value = object->key = string_digest(current_text(m));
    for (int i = object->first_reading; i < own->first_reading; i++)
        reading_at(m, i)->child = NO_NODE;
    for (int i = own->first_reading; i < reading_count(m); i++) {
        const reading *key = reading_at(m, i);
        reading *owner = reading_at(m, key->owner);
        owner->child = key->child;
        if (key->choice >= 0 && schema_property_at(m->at.set, variant_of(m, key), key->choice)->required)
            owner->state++;
    }
    enter(m, BEFORE_COLON);
    return pop_level(m, true) && keep_readings(m, has_child, NULL);
}

/* Whether a container may close: it has enough items or members, and all the required ones. */
static bool is_complete(const matcher *m, reading *r, const void *unused)
{
    (void)unused;
    return top_level(m)->count >= variant_of(m, r)->least && r->state == variant_of(m, r)->required;
}

static bool end_container(matcher *m)
{
    return keep_readings(m, is_complete, NULL) && pop_value(m);
}

/* Bytes. */

/* Tests the kind, and sets the reading's `state` to where a value of that kind starts. */
static bool is_of_kind(const matcher *m, reading *r, const void *kind)
{
    const schema_variant *v = variant_of(m, r);
    r->state = v->kind == KIND_STRING ? v->string.automaton : 0;
    return v->kind == *(const value_kind *)kind;
}

static bool is_meant(const matcher *m, reading *r, const void *unused)
{
    (void)unused;
    return !variant_of(m, r)->is_unmeant;
}

/* Keeps the readings of this kind. A steered matcher that could have had an object here drops the unmeant
 * ones too. */
static bool begin_kind(matcher *m, value_kind kind, phase next)
{
    level *own = top_level(m);
    bool has_object = false;
    for (int i = own->first_reading; m->at.steered && i < reading_count(m); i++)
        has_object |= variant_of(m, reading_at(m, i))->kind == KIND_OBJECT;
    own->kind = kind;
    own->value = kind_digest(kind);
    enter(m, next);
    return keep_readings(m, is_of_kind, &kind) && (!has_object || keep_readings(m, is_meant, NULL));
}

static bool is_quote(const matcher *m, int byte)
{
    return byte == '"' || (byte == '\'' && m->at.python);
}

static bool feed_number(matcher *m, int byte)
{
    number_part next = number_next_part(m->at.number, byte);
    if (next == NUMBER_BROKEN) /* a number ends at a byte that belongs to what follows it */
        return number_can_end(m->at.number) && end_number(m) && matcher_feed(m, byte);
    /* 2.0 and 2e0 are integers to the schema, but not to every client. */
    bool leaves_digits = (next == NUMBER_POINT || next == NUMBER_E) && m->at.number <= NUMBER_WHOLE;
    if (leaves_digits && m->at.steered && !keep_readings(m, allows_fractions, NULL))
        return false;
    number_prefix prefix;
    m->at.number = next;
    buffer_append(&m->stacks.text, &(char){(char)byte}, 1);
    read_number(m, &prefix, current_text(m), next);
    return has_memory(m) && keep_readings(m, can_become_number, &prefix);
}

static bool begin_value(matcher *m, int byte)
{
    /* JSON's spellings and then Python's, each in the order of value_kind. */
    static const char *const WORDS[] = {"null", "true", "false", "None", "True", "False"};
    _Static_assert(KIND_NULL == 0 && KIND_TRUE == 1 && KIND_FALSE == 2, "WORDS is in this order");
    if (byte == '[' || byte == '{')
        return begin_kind(m, byte == '[' ? KIND_ARRAY : KIND_OBJECT, OPENED);
    if (is_quote(m, byte)) {
        m->at.characters = (character_reader){(unsigned char)byte};
        return begin_kind(m, KIND_STRING, IN_STRING);
    }
    for (int i = 0; i < (m->at.python ? 6 : 3); i++)
        if (byte == WORDS[i][0]) {
            m->at.word = WORDS[i] + 1;
            return begin_kind(m, (value_kind)(i % 3), IN_WORD);
        }
    m->at.number = NUMBER_START;
    return number_next_part(NUMBER_START, byte) != NUMBER_BROKEN && begin_kind(m, KIND_NUMBER, IN_NUMBER) &&
           feed_number(m, byte);
}

static bool feed_string(matcher *m, int byte)
{
    bool is_key = m->at.phase == IN_KEY;
    character_step step = string_feed(m, byte, is_key);
    if (step != CHARACTER_END)
        return step != CHARACTER_REFUSED;
    return is_key ? end_key(m) : end_string(m);
}

/* After a container's opening bracket, or after one of its values. */
static bool feed_container(matcher *m, int byte)
{
    bool is_array = top_level(m)->kind == KIND_ARRAY, is_first = m->at.phase == OPENED;
    if (m->at.in_call && depth_of(m) == 1) /* an argument's value must not go on as if it were the next */
        return false;
    if (byte == (is_array ? ']' : '}'))
        return end_container(m);
    if (!is_first && byte != ',')
        return false;
    if (!is_array && is_first && !is_quote(m, byte))
        return false;
    bool has_next = is_array ? push_item(m) : push_key(m);
    /* A comma is used up. With no comma, the byte is the first of the item or the key. */
    return has_next && (!is_first || matcher_feed(m, byte));
}

static bool feed_word(matcher *m, int byte)
{
    if (byte != *m->at.word)
        return false;
    m->at.word++;
    return *m->at.word || pop_value(m);
}

static int most_spaces(const matcher *m)
{
    if (m->at.phase == FINISHED)
        return MOST_TRAILING_SPACES;
    bool is_around_argument = m->at.in_call && depth_of(m) == (m->at.phase == BEFORE_VALUE ? 2 : 1);
    return is_around_argument ? MOST_SPACES_AROUND_ARGUMENT : MOST_SPACES(depth_of(m));
}

bool matcher_feed(matcher *m, int byte)
{
    if (!has_memory(m))
        return false;
    if (m->at.phase >= BEFORE_VALUE && (byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r'))
        return m->at.spaces++ < most_spaces(m);
    switch ((phase)m->at.phase) {
    case IN_WORD: return feed_word(m, byte);
    case IN_NUMBER: return feed_number(m, byte);
    case IN_STRING:
    case IN_KEY: return feed_string(m, byte);
    case BEFORE_VALUE: return begin_value(m, byte);
    case BEFORE_KEY:
        m->at.characters = (character_reader){(unsigned char)byte};
        enter(m, IN_KEY);
        return is_quote(m, byte);
    case BEFORE_COLON: return byte == ':' && push_value(m);
    case OPENED:
    case AFTER_VALUE: return feed_container(m, byte);
    default: return false;
    }
}

bool matcher_end(matcher *m)
{
    return has_memory(m) && (m->at.phase != IN_NUMBER || end_number(m)) && m->at.phase == FINISHED;
}

void matcher_begin(matcher *m, const schema_set *set, int node)
{
    bool steered = m->at.steered;
    matcher_copy(m, &(matcher){.at = {set, BEFORE_VALUE, steered}});
    if (push_level(m, false, false))
        add_variants(m, node);
}

static void copy_stack(buffer *to, const buffer *from)
{
    buffer_truncate(to, 0);
    buffer_append(to, from->data, from->size);
    to->failed |= from->failed;
}

void matcher_copy(matcher *to, const matcher *from)
{
    copy_stack(&to->stacks.levels, &from->stacks.levels);
    copy_stack(&to->stacks.readings, &from->stacks.readings);
    copy_stack(&to->stacks.seen, &from->stacks.seen);
    copy_stack(&to->stacks.text, &from->stacks.text);
    to->at = from->at;
}

void matcher_free(matcher *m)
{
    buffer_free(&m->stacks.levels);
    buffer_free(&m->stacks.readings);
    buffer_free(&m->stacks.seen);
    buffer_free(&m->stacks.text);
}

/* Calls. */

bool matcher_begin_call(matcher *m, const schema_set *set, int node)
{
    matcher_begin(m, set, node);
    m->at.in_call = true;
    return matcher_feed(m, '{');
}

bool matcher_open_key(matcher *m)
{
    assert(m->at.phase == OPENED || m->at.phase == AFTER_VALUE);
    if (!has_memory(m) || !push_key(m))
        return false;
    m->at.characters = (character_reader){NO_QUOTE};
    enter(m, IN_KEY);
    return true;
}

bool matcher_close_key(matcher *m)
{
    assert(m->at.phase == IN_KEY);
    return has_memory(m) && end_key(m) && push_value(m);
}

bool matcher_open_text(matcher *m)
{
    m->at.characters = (character_reader){NO_QUOTE};
    return has_memory(m) && begin_kind(m, KIND_STRING, IN_STRING);
}

static bool is_no_string(const matcher *m, reading *r, const void *unused)
{
    (void)unused;
    return variant_of(m, r)->kind != KIND_STRING;
}

bool matcher_open_json(matcher *m)
{
    int before = reading_count(m);
    bool fits = has_memory(m) && keep_readings(m, is_no_string, NULL);
    /* Python's spellings are taken only where no string is allowed. Elsewhere True is the string "True". */
    m->at.python = reading_count(m) == before;
    return fits;
}

/* The arguments are level 1, and their value level 2. Text and numbers have no closing byte, so they are
 * ended here. Any other value must have ended itself. */
bool matcher_close_value(matcher *m)
{
    if (!has_memory(m))
        return false;
    if (depth_of(m) == 2 && m->at.phase == IN_STRING)
        return end_string(m);
    if (depth_of(m) == 2 && m->at.phase == IN_NUMBER)
        return end_number(m);
    return depth_of(m) == 1;
}

bool matcher_end_call(matcher *m)
{
    assert(m->at.phase == OPENED || m->at.phase == AFTER_VALUE);
    return has_memory(m) && end_container(m);
}
