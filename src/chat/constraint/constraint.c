/* constraint.c - a state machine over the reply, and the search for allowed tokens.
 *
 * In free text the scanner reads, and reports calls. In a masked phase each byte goes to that phase's feed_
 * function. A token is tested by copying the state and running its bytes, so the same code tests and takes.
 *
 * To draw under the mask, the vocabulary is first walked as a trie (token_order.h). Where the mask is tight,
 * that soon lists every allowed token. Where it is loose, as inside a string, the walk gives up, and the
 * sampler asks about tokens as it needs them. */
#include "chat/constraint/constraint.h"

#include "base/numbers.h"
#include "base/shortage.h"

#include <assert.h>
#include <stdlib.h>

#define MOST_SPACES 4 /* before a call or the document */
#define PREFIX_COUNT (256 + 256 * 256)
/* Up to this many allowed tokens are listed outright. With more, the sampler asks about the likely ones
 * instead. */
#define FEW_TOKENS 192

typedef enum {
    UNCHECKED, /* there are no rules, or they have been broken */
    SCANNING,  /* reasoning, free text, or a call that is not masked */
    /* The rest are masked. */
    OPENING,   /* where only a call or the document can come */
    CALL_TAG,  /* inside <tool_call> */
    TOOL_NAME, /* of a forced call */
    ARGUMENTS,
    DOCUMENT, /* the JSON that is the whole answer */
} phase;

/* A state and the text that it reads. */
typedef struct {
    const reply_rules *rules;
    constraint_state *state;
    span text;
} cursor;

/* The phase reads on from `offset`, which can be before `fed`, so that it reads those bytes again. */
static void enter(cursor c, phase next, size_t offset)
{
    c.state->at.phase = (unsigned char)next;
    c.state->at.spaces = 0;
    c.state->at.fed = c.state->at.start = offset;
    c.state->at.checked = max_size(c.state->at.checked, offset);
}

static bool begin_arguments(cursor c, const declared_tool *tool, size_t offset)
{
    enter(c, ARGUMENTS, offset);
    return call_mask_begin(&c.state->call, &c.rules->schemas, tool->arguments, c.state->at.steered);
}

/* Scanning. */

/* Acts on what the scanner has found, which may begin a masked phase. False if it breaks the rules. */
static bool heed(cursor c, finding f, text_end end)
{
    bool fixed = rules_fix_form(c.rules);
    if (f.kind == FOUND_CONTENT)
        return !fixed || c.state->at.has_called || span_trim(finding_text(f, c.text)).size == 0;
    if (f.kind == FOUND_CALL_END && f.start >= c.state->at.checked) {
        c.state->at.has_called = true;
        if (fixed && end == TEXT_GOES_ON)
            enter(c, OPENING, f.end);
    }
    if (f.start < c.state->at.checked)
        return true;
    if (f.kind == FOUND_ANSWER && fixed)
        enter(c, OPENING, f.end);
    if (f.kind != FOUND_CALL)
        return true;
    if (f.tool && f.tool->arguments != NO_SCHEMA)
        return begin_arguments(c, f.tool, f.end);
    return !c.rules->must_call;
}

/* Begins masking at a call that the scanner is still waiting on. It names a call only once it has seen the
 * first key, which must be masked too. False if the call breaks the rules. */
static bool anticipate(cursor c)
{
    const scanner *s = &c.state->scanner;
    if (!scanner_expects_call(s, c.text))
        return true;
    if (rules_fix_form(c.rules) && s->thinking && s->at >= c.state->at.checked) {
        enter(c, OPENING, s->at);
        return true;
    }
    span rest = span_from(c.text, s->at);
    while (span_starts_with(rest, span_of(TAG_CALL)))
        rest = span_trim_left(span_from(rest, strlen(TAG_CALL)));
    size_t start = c.text.size - rest.size, size = span_find(rest, span_of("<"));
    const declared_tool *tool =
        size == SPAN_NOT_FOUND ? NULL : markup_tool_named(s->options, span_trim_right(span_head(rest, size)));
    return !tool || tool->arguments == NO_SCHEMA || start < c.state->at.checked ||
           begin_arguments(c, tool, start + size);
}

static bool scan(cursor c, text_end end)
{
    finding f;
    while (c.state->at.phase == SCANNING && scanner_next(&c.state->scanner, (reply_text){c.text, end}, &f))
        if (!heed(c, f, end))
            return false;
    return c.state->at.phase != SCANNING || end != TEXT_GOES_ON || anticipate(c);
}

/* The masked phases. Each takes the byte before `fed`, and is false if it refuses it. */

static bool feed_opening(cursor c, int byte)
{
    constraint_state *s = c.state;
    if (is_blank(byte))
        return s->at.spaces++ < MOST_SPACES;
    if (byte == '<') {
        enter(c, CALL_TAG, s->at.fed - 1);
        return c.rules->tools.size && !(c.rules->one_call && s->at.has_called);
    }
    if (s->at.has_called) { /* unless that was not the call's end, but a quotation of it */
        bool may_be_quoted = (is_quote_mark(byte) || byte == '\\') && s->at.spaces == 0 && !s->at.steered;
        enter(c, SCANNING, s->at.fed);
        return may_be_quoted;
    }
    if (c.rules->must_call)
        return false;
    enter(c, DOCUMENT, s->at.fed - 1);
    s->document.at.steered = s->at.steered;
    matcher_begin(&s->document, &c.rules->schemas, c.rules->document);
    return true;
}

static bool feed_call_tag(cursor c, int byte)
{
    assert(c.state->at.fed > c.state->at.start && c.state->at.fed - c.state->at.start <= strlen(TAG_CALL));
    size_t spelled = c.state->at.fed - c.state->at.start;
    if (spelled == strlen(TAG_CALL))
        enter(c, c.rules->must_call ? TOOL_NAME : SCANNING, c.state->at.fed);
    return byte == TAG_CALL[spelled - 1];
}

/* The byte must go on with an allowed tool's name, or be the first after a whole one. */
static bool feed_name(cursor c, int byte)
{
    const declared_tool *tools = BUFFER_ITEMS(&c.rules->tools, declared_tool), *whole = NULL;
    span so_far = span_from(span_head(c.text, c.state->at.fed - 1), c.state->at.start);
    bool can_end = byte == '<' || byte == ' ' || byte == '\n';
    for (int i = 0, count = BUFFER_COUNT(&c.rules->tools, declared_tool); i < count; i++) {
        span name = tools[i].name;
        bool goes_on = name.size > so_far.size && (unsigned char)name.data[so_far.size] == byte;
        if (!(goes_on || (can_end && name.size == so_far.size)) || !tools[i].is_allowed ||
            !span_starts_with(name, so_far))
            continue;
        if (goes_on)
            return true;
        whole = whole ? whole : &tools[i];
    }
    return whole && begin_arguments(c, whole, c.state->at.fed - 1);
}

static bool feed_arguments(cursor c)
{
    call_step step = call_mask_feed(&c.state->call, span_head(c.text, c.state->at.fed));
    if (step == CALL_ENDS || step == CALL_LETS_GO) {
        c.state->at.has_called = true;
        enter(c, step == CALL_ENDS && rules_fix_form(c.rules) ? OPENING : SCANNING, c.state->at.fed);
    }
    return step != CALL_REFUSES;
}

static bool feed(cursor c)
{
    int byte = (unsigned char)c.text.data[c.state->at.fed];
    c.state->at.fed++;
    switch (c.state->at.phase) {
    case OPENING: return feed_opening(c, byte);
    case CALL_TAG: return feed_call_tag(c, byte);
    case TOOL_NAME: return feed_name(c, byte);
    case ARGUMENTS: return feed_arguments(c);
    default: return matcher_feed(&c.state->document, byte);
    }
}

static bool may_end(cursor c)
{
    constraint_state *s = c.state;
    switch (s->at.phase) {
    case SCANNING: return !rules_fix_form(c.rules) || s->at.has_called || scanner_is_in_call(&s->scanner);
    case OPENING: return s->at.has_called;
    case ARGUMENTS: return call_mask_end(&s->call);
    case DOCUMENT: return matcher_end(&s->document);
    default: return false;
    }
}

/* Reads to the end of the text. False if that breaks the rules. */
static bool advance(cursor c, text_end end)
{
    for (;;) {
        if (c.state->at.phase == SCANNING && !scan(c, end))
            return false;
        if (c.state->at.phase == SCANNING || c.state->at.fed == c.text.size)
            return end == TEXT_GOES_ON || may_end(c);
        if (!feed(c))
            return false;
    }
}

/* Runs the bytes on c->trial, into which it copies only what the phase can reach. */
static bool would_take(constraint *c, span bytes, text_end end)
{
    size_t size = c->text.size;
    c->trial.at = c->state.at;
    if (c->state.at.phase == DOCUMENT)
        matcher_copy(&c->trial.document, &c->state.document);
    else
        c->trial.scanner = c->state.scanner;
    if (c->state.at.phase == ARGUMENTS)
        call_mask_copy(&c->trial.call, &c->state.call);
    buffer_add(&c->text, bytes);
    bool takes = advance((cursor){c->rules, &c->trial, buffer_span(&c->text)}, end);
    buffer_truncate(&c->text, size);
    return takes;
}

static void begin(constraint *c, bool thinking, span before)
{
    bool has_rules = rules_fix_form(c->rules);
    for (int i = 0; i < c->markup.tool_count; i++)
        has_rules |= c->markup.tools[i].arguments != NO_SCHEMA;
    phase first = has_rules ? SCANNING : UNCHECKED;
    if (rules_fix_form(c->rules) && !thinking)
        first = OPENING;
    buffer_truncate(&c->text, 0);
    c->state.at = (constraint_state){.at.phase = (unsigned char)first}.at;
    c->state.scanner = scanner_begin(&c->markup, thinking, before);
}

void constraint_init(constraint *c, const reply_rules *rules, const token_order *order, bool loose,
                     bool thinking, span before)
{
    *c = (constraint){rules, order, rules_markup(rules, loose)};
    begin(c, thinking, before);
}

void constraint_restart(constraint *c)
{
    begin(c, false, span_of(""));
}

void constraint_free(constraint *c)
{
    buffer_free(&c->text);
    call_mask_free(&c->state.call);
    call_mask_free(&c->trial.call);
    matcher_free(&c->state.document);
    matcher_free(&c->trial.document);
    free(c->prefixes);
}

bool constraint_allows(constraint *c, int token)
{
    span bytes = vocabulary_bytes(c->order->vocabulary, token);
    if (c->state.at.phase == UNCHECKED)
        return true;
    if (vocabulary_ends_turn(c->order->vocabulary, token))
        return would_take(c, span_of(""), TEXT_ENDED);
    return bytes.size && would_take(c, bytes, TEXT_GOES_ON);
}

bool constraint_take(constraint *c, span bytes)
{
    if (c->state.at.phase == UNCHECKED)
        return true;
    buffer_add(&c->text, bytes);
    span text = buffer_span(&c->text);
    if (!advance((cursor){c->rules, &c->state, text}, TEXT_GOES_ON)) {
        c->state.at.phase = UNCHECKED;
        return false;
    }
    /* The scanner keeps up, so that no trial has far to go. */
    while (c->state.at.phase != SCANNING &&
           scanner_next(&c->state.scanner, (reply_text){text, TEXT_GOES_ON}, &(finding){0}))
        continue;
    return true;
}

/* Drawing. */

/* A prefix_test. It remembers its answers for one and two bytes, which many tokens share. */
static bool takes_prefix(void *context, span bytes)
{
    constraint *c = context;
    const unsigned char *first = (const unsigned char *)bytes.data;
    if (bytes.size > 2)
        return would_take(c, bytes, TEXT_GOES_ON);
    signed char *known = &c->prefixes[bytes.size == 1 ? first[0] : 256 + 256 * first[0] + first[1]];
    if (*known == 0)
        *known = would_take(c, bytes, TEXT_GOES_ON) ? 1 : -1;
    return *known > 0;
}

typedef struct {
    constraint *constraint;
    const token_filter *also;
} both_filters;

static bool also_allows(const token_filter *also, int token)
{
    return !also || also->allows(also->context, token);
}

/* A token_filter. Most tokens that are refused are so by their first bytes, whose answers are remembered. */
static bool both_allow(void *context, int token)
{
    const both_filters *both = context;
    constraint *c = both->constraint;
    span bytes = vocabulary_bytes(c->order->vocabulary, token);
    for (size_t size = 1; size <= 2 && size <= bytes.size; size++)
        if (!takes_prefix(c, span_head(bytes, size)) && !vocabulary_ends_turn(c->order->vocabulary, token))
            return false;
    return constraint_allows(c, token) && also_allows(both->also, token);
}

static void steer(constraint_state *s)
{
    s->at.steered = s->document.at.steered = true;
    if (s->at.phase == ARGUMENTS)
        call_mask_steer(&s->call);
}

int constraint_draw(constraint *c, sampler *s, const float *logits, const token_filter *also)
{
    const vocabulary *v = c->order->vocabulary;
    if (c->state.at.phase == UNCHECKED)
        return sampler_draw(s, logits, also);
    if (!c->prefixes)
        c->prefixes = malloc(PREFIX_COUNT);
    if (!c->prefixes) {
        shortage_note();
        return NO_TOKEN;
    }
    memset(c->prefixes, 0, PREFIX_COUNT);
    steer(&c->state);
    int tokens[FEW_TOKENS + COUNT_OF(v->ends)], kept = 0;
    int count = token_order_list(c->order, takes_prefix, c, tokens, FEW_TOKENS);
    if (count < 0) /* too many to list */
        return sampler_draw(s, logits, &(token_filter){both_allow, &(both_filters){c, also}});
    /* The order has no tokens that end the turn. Add each of those once, if the reply may end. */
    for (int i = 0; i < COUNT_OF(v->ends); i++) {
        bool is_new = v->ends[i] != NO_TOKEN;
        for (int earlier = 0; earlier < i; earlier++)
            is_new &= v->ends[earlier] != v->ends[i];
        if (is_new && constraint_allows(c, v->ends[i]))
            tokens[count++] = v->ends[i];
    }
    for (int i = 0; i < count; i++)
        if (also_allows(also, tokens[i]))
            tokens[kept++] = tokens[i];
    return sampler_draw_among(s, logits, tokens, kept);
}
