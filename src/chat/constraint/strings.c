/* strings.c - the matcher's strings and keys, character by character.
 *
 * A character is refused unless some allowed string that has not been used yet goes on with it, so that a
 * model is never led into a key or an item that it cannot finish. That is decided by counting: the automaton
 * knows how many strings go on from a state, and the used ones among them are subtracted. A declared key
 * needs no automaton, and is compared with its name. */
#include "base/numbers.h"
#include "chat/constraint/levels.h"

#include <assert.h>

static const code_range ANY_CHARACTER = {0, LAST_CODE_POINT};

static bool is_declared(const reading *key)
{
    return key->choice >= 0;
}

static span declared_name(const matcher *m, const reading *key)
{
    return schema_property_name(m->at.set, schema_property_at(m->at.set, variant_of(m, key), key->choice));
}

static string_rule rule_of(const matcher *m, const reading *r, bool is_key)
{
    assert(!is_key || !is_declared(r));
    return is_key ? schema_class_at(m->at.set, variant_of(m, r), -1 - r->choice)->keys
                  : variant_of(m, r)->string;
}

/* Whether `text` is the current text, then one of these characters, then anything. */
static bool goes_on_with(const matcher *m, span text, code_range next)
{
    span so_far = current_text(m);
    if (text.size <= so_far.size || !span_starts_with(text, so_far))
        return false;
    text = span_from(text, so_far.size);
    uint32_t character = take_code_point(&text);
    return character >= next.low && character <= next.high;
}

/* Whether the rule has a string left that goes on from `state` with one of these characters. Those that the
 * parent level has seen are used up. For a key class, so are the declared names of `object`, which have
 * readings of their own; otherwise `object` is NULL. */
static bool has_ending(const matcher *m, string_rule rule, int state, code_range next,
                       const schema_variant *object)
{
    const level *own = top_level(m);
    int first_seen = own->is_novel ? parent_level(m)->first_seen : own->first_seen;
    int declared = object ? object->properties.count : 0, most_used = own->first_seen - first_seen + declared;
    int64_t left =
        automaton_count_endings(&m->at.set->automata, state, next, rule.longest - m->at.length, most_used);
    if (left == 0 || left > most_used)
        return left > 0;
    for (int i = first_seen; i < own->first_seen; i++) {
        span used = seen_text(m, seen_at(m, i));
        if (seen_at(m, i)->is_string && goes_on_with(m, used, next) &&
            string_rule_allows(m->at.set, rule, used) &&
            !(object && schema_find_property(m->at.set, object, used) >= 0)) /* those are counted below */
            left--;
    }
    for (int i = 0; i < declared; i++) {
        span name = schema_property_name(m->at.set, schema_property_at(m->at.set, object, i));
        if (goes_on_with(m, name, next) && string_rule_allows(m->at.set, rule, name))
            left--;
    }
    return left > 0;
}

/* Whether the text so far is itself one of the rule's strings, and not used up in the sense of has_ending. */
static bool ends_here(const matcher *m, string_rule rule, int state, const schema_variant *object)
{
    return m->at.length >= rule.shortest && automaton_at(&m->at.set->automata, state)->label != NO_LABEL &&
           !(top_level(m)->is_novel && was_seen(m, string_digest(current_text(m)))) &&
           !(object && schema_find_property(m->at.set, object, current_text(m)) >= 0);
}

static bool can_begin(const matcher *m, string_rule rule, const schema_variant *object)
{
    return has_ending(m, rule, rule.automaton, ANY_CHARACTER, object) ||
           ends_here(m, rule, rule.automaton, object);
}

bool string_can_begin(const matcher *m, const schema_variant *v)
{
    return can_begin(m, v->string, NULL);
}

/* Adds a reading for each key that one reading of the object can take. */
static void list_keys_of(matcher *m, int owner)
{
    const schema_set *set = m->at.set;
    const level *object = parent_level(m);
    reading own = *reading_at(m, owner);
    const schema_variant *v = variant_of(m, &own);
    bool has_room = object->count + v->required - own.state < v->most; /* for a key that is not required */
    int first = reading_count(m), kept = first;
    /* List every declared property, and mark those that the object has already. */
    for (int i = 0; i < v->properties.count; i++)
        buffer_append(&m->stacks.readings,
                      &(reading){own.variant, 0, schema_property_at(set, v, i)->node, owner, i},
                      sizeof(reading));
    if (m->stacks.readings.failed)
        return;
    for (int i = object->first_seen; i < top_level(m)->first_seen; i++) {
        int given = schema_find_property(set, v, seen_text(m, seen_at(m, i)));
        if (given >= 0)
            reading_at(m, first + given)->child = NO_NODE;
    }
    /* Keep those that can come next. A steered matcher offers none beyond the first that is required. */
    for (int i = 0; i < v->properties.count; i++) {
        reading key = *reading_at(m, first + i);
        bool required = schema_property_at(set, v, i)->required;
        if (key.child == NO_NODE || !node_is_possible(m, key.child) || !(required || has_room))
            continue;
        *reading_at(m, kept++) = key;
        if (required && m->at.steered)
            break;
    }
    buffer_truncate(&m->stacks.readings, (size_t)kept * sizeof(reading));
    /* Add the classes of undeclared keys. A steered matcher holds them back while a required key is missing,
     * or if they are unmeant, unless nothing else can satisfy minProperties. */
    bool needs_more = kept == first && object->count < v->least;
    if (!has_room || (m->at.steered && (own.state < v->required || v->has_unmeant_keys) && !needs_more))
        return;
    for (int i = 0; i < v->classes.count; i++) {
        const key_class *class = schema_class_at(set, v, i);
        if (node_is_possible(m, class->node) && can_begin(m, class->keys, v))
            buffer_append(&m->stacks.readings,
                          &(reading){own.variant, class->keys.automaton, class->node, owner, -1 - i},
                          sizeof(reading));
    }
}

bool list_keys(matcher *m)
{
    int end = top_level(m)->first_reading;
    for (int owner = parent_level(m)->first_reading; owner < end; owner++)
        list_keys_of(m, owner);
    return reading_count(m) > end && !m->stacks.readings.failed;
}

/* The character that is being read: what it can still be, as character_feed says. */
typedef struct {
    code_range possible[2];
    bool is_whole, is_key;
} next_character;

static bool takes_character(const matcher *m, reading *r, const void *context)
{
    const next_character *next = context;
    if (next->is_key && is_declared(r))
        return goes_on_with(m, declared_name(m, r), next->possible[0]) ||
               goes_on_with(m, declared_name(m, r), next->possible[1]);
    string_rule rule = rule_of(m, r, next->is_key);
    const schema_variant *object = next->is_key ? variant_of(m, r) : NULL;
    if (!has_ending(m, rule, r->state, next->possible[0], object) &&
        !has_ending(m, rule, r->state, next->possible[1], object))
        return false;
    if (next->is_whole)
        r->state = automaton_next(&m->at.set->automata, r->state, next->possible[0].low);
    return true;
}

character_step string_feed(matcher *m, int byte, bool is_key)
{
    next_character next = {.is_key = is_key};
    character_step step = character_feed(&m->at.characters, byte, next.possible);
    if (step == CHARACTER_REFUSED || step == CHARACTER_END)
        return step;
    next.is_whole = step == CHARACTER_WHOLE;
    if (is_key && next.possible[0].low == 0) /* json-c cannot hold such a key */
        next.possible[0].low = 1;
    if (!keep_readings(m, takes_character, &next))
        return CHARACTER_REFUSED;
    if (next.is_whole)
        m->at.length++;
    if (next.is_whole && (is_key || top_level(m)->is_tracked))
        append_code_point(&m->stacks.text, next.possible[0].low);
    return step;
}

static bool takes_end(const matcher *m, reading *r, const void *context)
{
    bool is_key = *(const bool *)context;
    if (is_key && is_declared(r))
        return declared_name(m, r).size == current_text(m).size;
    return ends_here(m, rule_of(m, r, is_key), r->state, is_key ? variant_of(m, r) : NULL);
}

bool string_end(matcher *m, bool is_key)
{
    return !character_is_pending(&m->at.characters) && keep_readings(m, takes_end, &is_key);
}
