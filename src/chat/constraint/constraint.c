#include "chat/constraint/constraint.h"

#include "base/numbers.h"
#include "chat/parser.h"

#include <stddef.h>

#define MOST_SPACES 4

typedef enum {
    UNCHECKED,
    FREE_TEXT, /* reasoning or content */
    OPENING,   /* where only a call or the document can come */
    DOCUMENT,
    TOOL_NAME,
    CALL_TAG,  /* <arg_key> or </tool_call> */
    FREE_CALL, /* its arguments have no schema to keep to */
    FREE_VALUE,
    KEY,
    VALUE_TAG, /* </arg_key>, and then <arg_value> */
    TEXT_VALUE,
    JSON_VALUE,
    END_VALUE_TAG,
    OPEN_VALUE_TAG,
} phase;

typedef struct {
    constraint *constraint;
    constraint_state *state;
} cursor;

static bool feed(cursor c, int byte);

static const reply_rules *rules_of(cursor c)
{
    return c.constraint->rules;
}

static void enter(cursor c, phase next)
{
    c.state->phase = (unsigned char)next;
    c.state->spaces = 0;
    c.state->word = (spelling){0};
}

static bool enter_and_feed(cursor c, phase next, int byte)
{
    enter(c, next);
    return feed(c, byte);
}

static span recent(cursor c)
{
    return (span){c.state->recent, sizeof c.state->recent};
}

static bool just_read(cursor c, int byte, const char *tag)
{
    return byte == '>' && span_ends_with(recent(c), span_of(tag));
}

static bool can_call(cursor c)
{
    return rules_of(c)->tools.size && !(rules_of(c)->one_call && c.state->has_called);
}

static bool has_fixed_form(const reply_rules *r)
{
    return r->must_call || r->document != NO_SCHEMA;
}

/* Where a reply is after its reasoning, and after each call. */
static void enter_body(cursor c)
{
    bool fixed = has_fixed_form(rules_of(c)) || (rules_of(c)->one_call && c.state->has_called);
    enter(c, fixed && !c.state->thinking ? OPENING : FREE_TEXT);
}

static void end_call(cursor c)
{
    c.state->has_called |= !c.state->thinking;
    enter_body(c);
}

static bool feed_free_text(cursor c, int byte)
{
    constraint_state *s = c.state;
    if (s->thinking && just_read(c, byte, "</think>")) {
        s->thinking = false;
        enter_body(c);
    } else if (rules_of(c)->has_tools && just_read(c, byte, "<tool_call>")) {
        if (is_quote_mark(s->recent[sizeof s->recent - sizeof "<tool_call>"]))
            return true;
        enter(c, TOOL_NAME);
        return can_call(c) && !has_fixed_form(rules_of(c));
    }
    return byte != END_OF_TEXT || !has_fixed_form(rules_of(c));
}

/* Takes a little white space before a tag. */
static bool skips_space(cursor c, int byte)
{
    return c.state->word.length == 0 && (byte == '\n' || byte == ' ') && c.state->spaces++ < MOST_SPACES;
}

/* Spells one tag, and then enters `next`. */
static bool feed_tag(cursor c, int byte, const char *tag, phase next)
{
    if (byte != tag[c.state->word.length++])
        return false;
    if (!tag[c.state->word.length])
        enter(c, next);
    return true;
}

static bool feed_opening(cursor c, int byte)
{
    const reply_rules *r = rules_of(c);
    if (skips_space(c, byte))
        return true;
    if (c.state->word.length || byte == '<')
        return can_call(c) && feed_tag(c, byte, "<tool_call>", TOOL_NAME);
    if (c.state->has_called || r->must_call)
        return c.state->has_called && byte == END_OF_TEXT;
    matcher_begin(&c.state->json, &r->schemas, &c.constraint->enclosing, r->document, false);
    return byte > ' ' && enter_and_feed(c, DOCUMENT, byte);
}

static const callable *tool_at(cursor c, int index)
{
    return &BUFFER_ITEMS(&rules_of(c)->tools, callable)[index];
}

static bool name_at(const void *context, int index, span *word)
{
    *word = tool_at(*(const cursor *)context, index)->name;
    return true;
}

static bool feed_name(cursor c, int byte)
{
    word_step step = spelling_feed(
        &c.state->word, (word_list){name_at, &c, BUFFER_COUNT(&rules_of(c)->tools, callable)}, byte);
    if (step != WORD_WAS_WHOLE)
        return step == WORD_GOES_ON;
    c.state->tool = c.state->word.index;
    c.state->keys_given = 0;
    return enter_and_feed(c, CALL_TAG, byte);
}

static bool is_checked(cursor c)
{
    return tool_at(c, c.state->tool)->arguments != NO_SCHEMA && !c.state->thinking;
}

static schema_range keys_of(cursor c)
{
    return schema_node_at(&rules_of(c)->schemas, tool_at(c, c.state->tool)->arguments)->properties;
}

static const schema_word *key_word(cursor c, int index)
{
    return schema_word_at(&rules_of(c)->schemas, keys_of(c), index);
}

static bool key_at(const void *context, int index, span *word)
{
    cursor c = *(const cursor *)context;
    const schema_set *schemas = &rules_of(c)->schemas;
    *word = schema_text(schemas, key_word(c, index)->bare);
    return !(c.state->keys_given >> index & 1) && schema_node_at(schemas, key_word(c, index)->node)->types;
}

static bool has_key_left(cursor c, bool required)
{
    span unused;
    for (int i = 0; i < keys_of(c).count; i++)
        if (key_at(&c, i, &unused) && (!required || key_word(c, i)->required))
            return true;
    return false;
}

static bool call_tag_at(const void *context, int index, span *word)
{
    cursor c = *(const cursor *)context;
    *word = span_of(index ? "</tool_call>" : "<arg_key>");
    return !is_checked(c) || (index ? !has_key_left(c, true) : has_key_left(c, false));
}

static bool feed_call_tag(cursor c, int byte)
{
    if (skips_space(c, byte))
        return true;
    if (spelling_feed(&c.state->word, (word_list){call_tag_at, &c, 2}, byte) != WORD_GOES_ON)
        return false;
    if (byte == '>' && c.state->word.index)
        end_call(c);
    else if (byte == '>')
        enter(c, is_checked(c) ? KEY : FREE_CALL);
    return true;
}

/* The parser copes with a call that lacks its last tag, so that is allowed where nothing else is demanded. */
static bool feed_free_call(cursor c, int byte)
{
    if (just_read(c, byte, "<arg_value>")) {
        enter(c, FREE_VALUE);
    } else if (just_read(c, byte, "</tool_call>")) {
        end_call(c);
    } else if (just_read(c, byte, "<tool_call>")) {
        end_call(c);
        enter(c, TOOL_NAME);
        return can_call(c);
    }
    return byte != END_OF_TEXT || !rules_of(c)->must_call;
}

static bool feed_key(cursor c, int byte)
{
    word_step step = spelling_feed(&c.state->word, (word_list){key_at, &c, keys_of(c).count}, byte);
    if (step != WORD_WAS_WHOLE)
        return step == WORD_GOES_ON;
    c.state->key = c.state->word.index;
    c.state->keys_given |= (uint64_t)1 << c.state->key;
    return enter_and_feed(c, VALUE_TAG, byte);
}

/* A value has no quotes, so where any string fits, any text does. */
static bool admits_any_text(const schema_set *schemas, int node, int *visits)
{
    const schema_node *n = schema_node_at(schemas, node);
    for (int i = 0; i < n->choices.count && (*visits)++ < 256; i++)
        if (admits_any_text(schemas, schema_link_at(schemas, n->choices, i), visits))
            return true;
    return !n->choices.count && !n->values.count && (n->types & ALLOWS_STRING);
}

static bool feed_open_value_tag(cursor c, int byte)
{
    const schema_set *schemas = &rules_of(c)->schemas;
    int node = key_word(c, c.state->key)->node;
    if (skips_space(c, byte))
        return true;
    matcher_begin(&c.state->json, schemas, &c.constraint->enclosing, node, true);
    return feed_tag(c, byte, "<arg_value>",
                    admits_any_text(schemas, node, &(int){0}) ? TEXT_VALUE : JSON_VALUE);
}

static bool feed_json_value(cursor c, int byte)
{
    if (byte == END_OF_TEXT || just_read(c, byte, "</arg_value>"))
        return false;
    return matcher_feed(&c.state->json, byte) ||
           (matcher_feed(&c.state->json, END_OF_TEXT) && enter_and_feed(c, END_VALUE_TAG, byte));
}

static bool feed(cursor c, int byte)
{
    switch ((phase)c.state->phase) {
    case FREE_TEXT: return feed_free_text(c, byte);
    case OPENING: return feed_opening(c, byte);
    case DOCUMENT: return matcher_feed(&c.state->json, byte);
    case TOOL_NAME: return feed_name(c, byte);
    case CALL_TAG: return feed_call_tag(c, byte);
    case FREE_CALL: return feed_free_call(c, byte);
    case KEY: return feed_key(c, byte);
    case VALUE_TAG: return feed_tag(c, byte, "</arg_key>", OPEN_VALUE_TAG);
    case OPEN_VALUE_TAG: return feed_open_value_tag(c, byte);
    case JSON_VALUE: return feed_json_value(c, byte);
    case END_VALUE_TAG: return feed_tag(c, byte, "</arg_value>", CALL_TAG);
    case FREE_VALUE:
    case TEXT_VALUE:
        if (just_read(c, byte, "</arg_value>"))
            enter(c, c.state->phase == TEXT_VALUE ? CALL_TAG : FREE_CALL);
        return byte != END_OF_TEXT || (c.state->phase == FREE_VALUE && !rules_of(c)->must_call);
    default: return true;
    }
}

static bool feed_all(cursor c, span bytes)
{
    char *last = c.state->recent;
    for (size_t i = 0; i < bytes.size; i++) {
        memmove(last, last + 1, sizeof c.state->recent - 1);
        last[sizeof c.state->recent - 1] = bytes.data[i];
        if (c.state->thinking && c.state->phase >= FREE_CALL && just_read(c, bytes.data[i], "</think>"))
            enter(c, FREE_TEXT); /* a call that was only a draft can be left unfinished */
        if (!feed(c, (unsigned char)bytes.data[i]))
            return false;
    }
    return true;
}

/* Empty bytes stand for the end of the turn. */
static bool would_take(constraint *c, span bytes)
{
    constraint_state copy;
    size_t listed = c->enclosing.size;
    memcpy(&copy, &c->state,
           offsetof(constraint_state, json.readings) + (size_t)c->state.json.count * sizeof(reading));
    bool takes = bytes.size ? feed_all((cursor){c, &copy}, bytes) : feed((cursor){c, &copy}, END_OF_TEXT);
    buffer_truncate(&c->enclosing, listed);
    return takes;
}

void constraint_init(constraint *c, const reply_rules *rules, const vocabulary *v, bool thinking)
{
    *c = (constraint){.rules = rules, .vocabulary = v, .state.thinking = thinking};
    if (rules->has_tools || has_fixed_form(rules))
        enter_body((cursor){c, &c->state});
}

void constraint_free(constraint *c)
{
    buffer_free(&c->enclosing);
}

bool constraint_allows(constraint *c, int token)
{
    span bytes = vocabulary_bytes(c->vocabulary, token);
    if (c->state.phase == UNCHECKED)
        return true;
    if (vocabulary_ends_turn(c->vocabulary, token))
        return would_take(c, span_of(""));
    if (bytes.size == 0)
        return false;
    signed char *first = &c->first_bytes[(unsigned char)bytes.data[0]];
    if (*first == 0)
        *first = would_take(c, span_head(bytes, 1)) ? 1 : -1;
    return *first > 0 && (bytes.size == 1 || would_take(c, bytes));
}

bool constraint_take(constraint *c, span bytes)
{
    memset(c->first_bytes, 0, sizeof c->first_bytes);
    if (feed_all((cursor){c, &c->state}, bytes))
        return true;
    constraint_give_up(c);
    return false;
}

void constraint_give_up(constraint *c)
{
    c->state.phase = UNCHECKED;
}
