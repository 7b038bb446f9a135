/* parser.c - acts on the scanner's findings, and holds back whatever later bytes could change.
 *
 * Reasoning and content pass through three buffers on their way to the sink: `undecoded` waits for a whole
 * character, `pending` until no stop string can start there, and `held` until it is clear that the text
 * goes on.
 *
 * A value that can only be a string is streamed. Any other is collected, since its type is known only at
 * its end. */
#include "chat/parser.h"

#include "base/numbers.h"
#include "base/utf8.h"
#include "chat/markup/literal.h"

#include <assert.h>

static void begin(parser *p, bool thinking, span before)
{
    p->scanner = scanner_begin(&p->markup, thinking, before);
    p->prose_part = thinking ? REPLY_REASONING : REPLY_CONTENT;
    p->has_text = before.size > 0;
}

void parser_init(parser *p, const parser_options *options, reply_sink sink)
{
    *p = (parser){.options = options, .sink = sink, .markup = rules_markup(options->rules, options->loose)};
    begin(p, options->thinking, options->before);
}

void parser_free(parser *p)
{
    buffer *all[] = {&p->text, &p->undecoded, &p->pending, &p->held, &p->value, &p->json};
    for (int i = 0; i < COUNT_OF(all); i++)
        buffer_free(all[i]);
    arguments_free(&p->checker);
}

static void emit(const parser *p, reply_part part, span text)
{
    if (text.size)
        p->sink.emit(p->sink.context, part, text);
}

/* Appends the whole characters to `out`, and keeps an unfinished one for the next call. */
static void decode(parser *p, buffer *out, span bytes, bool more_follows)
{
    buffer_add(&p->undecoded, bytes);
    buffer_drop_front(&p->undecoded, utf8_repair(out, buffer_span(&p->undecoded), more_follows));
}

/* Reasoning and content. */

/* Reports text that no stop string can claim. It holds back white space at the end in a loose format, and
 * everything after a call, so that no text comes between calls. parser_finish reports the latter. */
static void release_prose(parser *p, span text)
{
    size_t solid = span_trim_right(text).size;
    p->has_text |= solid > 0;
    /* The tight formats keep every byte, so that the reply renders back to the tokens that were generated. */
    size_t ready = p->options->loose ? solid : text.size;
    if (p->calls)
        ready = 0;
    if (ready) {
        emit(p, p->prose_part, buffer_span(&p->held));
        buffer_truncate(&p->held, 0);
        emit(p, p->prose_part, span_head(text, ready));
    }
    buffer_add(&p->held, span_from(text, ready));
}

/* The offset where the first stop string is, or may yet turn out to be; otherwise the text's size. *found
 * gets the stop string in the first case. Reasoning has no stops. */
static size_t find_stop(const parser *p, span text, bool more_follows, span *found)
{
    size_t first = text.size;
    for (int i = 0; p->prose_part == REPLY_CONTENT && i < p->options->stop_count; i++) {
        span stop = p->options->stops[i];
        size_t at = span_find(text, stop);
        bool is_whole = at != SPAN_NOT_FOUND;
        if (!is_whole)
            at = more_follows ? text.size - span_partial_match(text, stop) : text.size;
        if (at < first) {
            first = at;
            *found = is_whole ? stop : span_of("");
        }
    }
    return first;
}

static void take_prose(parser *p, span bytes, bool more_follows)
{
    decode(p, &p->pending, bytes, more_follows);
    if (p->options->loose && !p->has_text && p->held.size == 0)
        buffer_drop_front(&p->pending, strspn(buffer_span(&p->pending).data, "\n"));
    size_t ready = find_stop(p, buffer_span(&p->pending), more_follows, &p->stopped_by);
    release_prose(p, span_head(buffer_span(&p->pending), ready));
    buffer_drop_front(&p->pending, ready);
    if (p->stopped_by.size)
        p->end = ENDED_BY_STOP;
}

/* Calls. */

static void emit_json(parser *p, const char *more)
{
    buffer_puts(&p->json, more);
    emit(p, REPLY_ARGUMENTS, buffer_span(&p->json));
    buffer_truncate(&p->json, 0);
}

/* Returns `fits`, and ends the parsing if it is false. */
static bool check(parser *p, bool fits)
{
    if (!fits)
        p->end = ENDED_BY_SCHEMA;
    return fits;
}

static void begin_call(parser *p, const declared_tool *tool, span name)
{
    const reply_rules *rules = p->options->rules;
    if (p->calls && rules->one_call) {
        p->end = ENDED_BY_SECOND_CALL;
        return;
    }
    p->call.tool = tool;
    p->call.is_open = true;
    p->call.arguments = 0;
    p->call.is_dropped = !rules_allow_call(rules, tool);
    p->call.is_checked = tool && tool->is_strict;
    if (p->call.is_dropped) {
        p->dropped_calls++;
        return;
    }
    if (p->calls == 0)
        buffer_truncate(&p->held, 0);
    p->calls++;
    utf8_repair(&p->json, name, false);
    emit(p, REPLY_CALL, buffer_span(&p->json));
    buffer_truncate(&p->json, 0);
    emit_json(p, "{"); /* at once, since clients read no text at all as a call without arguments */
    if (p->call.is_checked)
        check(p, arguments_begin(&p->checker, &rules->schemas, tool->arguments));
}

static void begin_value(parser *p, span key)
{
    json_object *schema = p->call.tool ? p->call.tool->schema : NULL;
    argument_matcher *checker = &p->checker;
    if (!p->call.is_checked && !argument_is_declared(schema, key))
        key = span_trim(key);
    if (p->call.is_checked && !check(p, arguments_open_key(checker) && arguments_feed(checker, key) &&
                                            arguments_open_value(checker)))
        return;
    p->call.types = argument_types(schema, key);
    p->call.is_streamed = false;
    buffer_truncate(&p->value, 0);
    if (p->call.arguments > 0)
        buffer_puts(&p->json, ", ");
    p->call.arguments++;
    json_write_text(&p->json, key);
    emit_json(p, ": ");
}

/* Moves what has come of a string from `value` to `json`, escaped. `pending` is empty during a call, and
 * serves as scratch. */
static void stream_value(parser *p, bool more_follows)
{
    buffer_puts(&p->json, p->call.is_streamed ? "" : "\"");
    p->call.is_streamed = true;
    decode(p, &p->pending, buffer_span(&p->value), more_follows);
    json_write_escaped(&p->json, buffer_span(&p->pending));
    buffer_truncate(&p->pending, 0);
    buffer_truncate(&p->value, 0);
}

static void take_value(parser *p, span bytes)
{
    bool is_text = p->call.is_streamed;
    size_t taken = bytes.size;
    if (p->call.is_checked) {
        /* Byte by byte, so that a value which stops fitting is cut at the same place however it arrived. */
        for (taken = 0; taken < bytes.size; taken++) {
            if (!check(p, arguments_feed(&p->checker, (span){bytes.data + taken, 1})))
                break;
            is_text = !p->checker.as_json;
        }
    }
    buffer_add(&p->value, span_head(bytes, taken));
    if (is_text || (!p->call.is_checked && argument_is_text(p->call.types, p->value.size))) {
        stream_value(p, true);
        emit_json(p, "");
    }
}

static void end_value(parser *p)
{
    span value = buffer_span(&p->value);
    bool is_text = p->call.is_streamed;
    if (p->call.is_checked && !check(p, arguments_close_value(&p->checker, value, &is_text)))
        return;
    if (is_text)
        stream_value(p, false);
    else if (!p->call.is_checked)
        argument_write(&p->json, p->call.types, value);
    else if (!check(p, literal_write(&p->json, value, true, &(json_type){0})))
        return;
    emit_json(p, is_text ? "\"" : "");
}

static void end_call(parser *p)
{
    if (!p->call.is_dropped && (!p->call.is_checked || check(p, arguments_end(&p->checker))))
        emit_json(p, "}");
    p->call.is_open = false;
}

static void act_on(parser *p, finding f)
{
    span text = finding_text(f, buffer_span(&p->text));
    if (f.kind == FOUND_ANSWER || f.kind == FOUND_CALL || f.kind == FOUND_TURN_END)
        take_prose(p, span_of(""), false); /* flushes the text so far, which a stop string can still end */
    if (p->end != STILL_PARSING || (p->call.is_open && p->call.is_dropped && f.kind != FOUND_CALL_END))
        return;
    switch (f.kind) {
    case FOUND_REASONING:
    case FOUND_CONTENT: take_prose(p, text, true); break;
    case FOUND_ANSWER:
        buffer_truncate(&p->held, 0);
        p->prose_part = REPLY_CONTENT;
        p->has_text = false;
        break;
    case FOUND_CALL: begin_call(p, f.tool, text); break;
    case FOUND_KEY: begin_value(p, text); break;
    case FOUND_VALUE: take_value(p, text); break;
    case FOUND_VALUE_END: end_value(p); break;
    case FOUND_CALL_END:
        p->call_end = f.end;
        end_call(p);
        break;
    case FOUND_TURN_END: p->end = ENDED_BY_TAG;
    }
}

static void advance(parser *p, text_end end)
{
    finding f;
    while (p->end == STILL_PARSING && scanner_next(&p->scanner, (reply_text){buffer_span(&p->text), end}, &f))
        act_on(p, f);
}

bool parser_feed(parser *p, span bytes)
{
    assert(p->end == STILL_PARSING);
    if (p->options->raw) {
        take_prose(p, bytes, true);
    } else {
        buffer_add(&p->text, bytes);
        advance(p, TEXT_GOES_ON);
    }
    return p->end == STILL_PARSING;
}

bool parser_is_undecided(const parser *p)
{
    span unread = span_from(buffer_span(&p->text), p->scanner.at);
    /* The limit on the length keeps a tag from holding a guard off for long. */
    return p->undecoded.size || (!p->scanner.in_call && unread.size <= (size_t)2 * LONGEST_NAME &&
                                 (span_starts_with(unread, span_of(TAG_END_THINK)) ||
                                  span_starts_with(unread, span_of(TAG_CALL))));
}

bool parser_would_open_call(const parser *p, span bytes)
{
    return span_starts_with(bytes, span_of(TAG_CALL)) &&
           scanner_is_in_the_open(&p->scanner, buffer_span(&p->text));
}

bool parser_has_no_answer(const parser *p)
{
    return !parser_is_thinking(p) && !p->has_text && !p->calls && !p->pending.size && !p->undecoded.size &&
           p->scanner.reported == p->text.size;
}

finish_reason parser_finish(parser *p, bool ended)
{
    bool was_parsing = p->end == STILL_PARSING;
    advance(p, ended ? TEXT_ENDED : TEXT_CUT);
    /* If the cut fell inside a tag, that half has just been taken for the value. The limit is to blame, and
     * not the schema. */
    if (was_parsing && !ended && p->end == ENDED_BY_SCHEMA)
        p->end = ENDED_BY_LIMIT;
    if (p->end == STILL_PARSING && !p->call.is_open)
        take_prose(p, span_of(""), false);
    if (p->end == STILL_PARSING)
        p->end = ended ? ENDED_BY_MODEL : ENDED_BY_LIMIT;
    if (p->calls) {
        emit(p, REPLY_CONTENT, span_trim_right(buffer_span(&p->held)));
        buffer_truncate(&p->held, 0);
    }
    bool is_cut = p->call.is_open && !p->call.is_dropped;
    if (is_cut || p->end == ENDED_BY_LIMIT || p->end == ENDED_BY_SCHEMA)
        return FINISH_LENGTH;
    return p->calls ? FINISH_TOOL_CALLS : FINISH_STOP;
}

void parser_resume(parser *p)
{
    assert(p->end != STILL_PARSING && !(p->call.is_open && !p->call.is_dropped));
    buffer_truncate(&p->text, 0);
    buffer_truncate(&p->held, 0);
    p->end = STILL_PARSING;
    p->calls = 0;
    p->call.is_open = false;
    begin(p, false, span_of(""));
}
