#include "chat/parser.h"

#include "base/numbers.h"
#include "base/utf8.h"
#include "chat/conversation.h"

typedef enum {
    THINK,
    END_THINK,
    CALL,
    END_CALL,
    KEY,
    END_KEY,
    VALUE,
    END_VALUE,
    END_TURN,
    TAG_COUNT,
    STOP
} tag;

static const char *const TAG_TEXTS[TAG_COUNT] = {"<think>",      "</think>",     "<tool_call>",
                                                 "</tool_call>", "<arg_key>",    "</arg_key>",
                                                 "<arg_value>",  "</arg_value>", "</assistant>"};

void parser_init(parser *p, const parser_options *options, reply_sink sink)
{
    *p = (parser){.options = options,
                  .sink = sink,
                  .state = options->thinking ? IN_REASONING : IN_CONTENT,
                  .has_text = options->continues};
}

void parser_free(parser *p)
{
    buffer *all[] = {&p->undecoded, &p->pending, &p->held, &p->doubtful, &p->name, &p->field, &p->json};
    for (int i = 0; i < COUNT_OF(all); i++)
        buffer_free(all[i]);
}

static void emit(const parser *p, reply_part part, span text)
{
    if (text.size)
        p->sink.emit(p->sink.context, part, text);
}

static void emit_json(parser *p)
{
    emit(p, REPLY_ARGUMENTS, buffer_span(&p->json));
    buffer_truncate(&p->json, 0);
}

/* Whether a tag means anything here. `opening` says that only white space has come before it in this part. */
static bool is_recognised(const parser *p, tag t, bool opening)
{
    if (p->options->raw || (p->options->verbatim && p->state == IN_CONTENT && !opening))
        return false;
    switch (p->state) {
    case IN_REASONING: return t == END_THINK || (opening && t == THINK) || (t == CALL && p->options->tools);
    case IN_DOUBT: return t == END_THINK || t == END_TURN;
    case IN_CONTENT: return t == END_TURN || t == END_THINK || t == THINK || (t == CALL && p->options->tools);
    case IN_NAME:
    case IN_CALL: return t == KEY || t == END_CALL || t == END_TURN || t == CALL;
    case IN_KEY: return t == END_KEY;
    case AFTER_KEY: return t == VALUE;
    default: return t == END_VALUE;
    }
}

typedef struct {
    size_t at, size; /* a size of 0 marks what may yet become a tag, or the end of the text */
    tag tag;
    span text;
} marker;

static void consider(marker *first, span text, span needle, tag t, bool more_follows)
{
    size_t at = span_find(text, needle);
    size_t partial = at == SPAN_NOT_FOUND && more_follows ? span_partial_match(text, needle) : 0;
    if (at < first->at)
        *first = (marker){at, needle.size, t, needle};
    else if (partial && text.size - partial < first->at)
        *first = (marker){text.size - partial, 0, t};
}

static marker first_marker(const parser *p, span text, bool more_follows)
{
    marker first = {text.size, 0, STOP};
    size_t blank = text.size - span_trim_left(text).size;
    for (tag t = THINK; t < TAG_COUNT; t++) {
        span needle = span_of(TAG_TEXTS[t]);
        marker found = first;
        consider(&found, text, needle, t, more_follows);
        if (found.at < first.at && is_recognised(p, t, !p->has_text && found.at == blank))
            first = found;
    }
    for (int i = 0; p->state == IN_CONTENT && i < p->options->stop_count; i++)
        consider(&first, text, p->options->stops[i], STOP, more_follows);
    return first;
}

static void take_text(parser *p, reply_part part, span text)
{
    size_t solid = span_trim_right(text).size;
    p->has_text |= solid > 0;
    if (text.size)
        p->after_quote = is_quote_mark(text.data[text.size - 1]);
    /* The tight formats keep every byte, so that the reply renders back to the tokens that were generated. */
    size_t ready = p->calls ? 0 : p->options->loose ? solid : text.size;
    if (ready) {
        emit(p, part, buffer_span(&p->held));
        buffer_truncate(&p->held, 0);
        emit(p, part, span_head(text, ready));
    }
    buffer_add(&p->held, span_from(text, ready));
}

static void take_value(parser *p, span text)
{
    buffer_add(&p->field, text);
    if (!argument_is_text(p->value_types, p->field.size) && !p->streaming_value)
        return;
    buffer_puts(&p->json, p->streaming_value ? "" : "\"");
    p->streaming_value = true;
    json_write_escaped(&p->json, buffer_span(&p->field));
    buffer_truncate(&p->field, 0);
    emit_json(p);
}

static void take(parser *p, span text)
{
    switch (p->state) {
    case IN_REASONING: take_text(p, REPLY_REASONING, text); break;
    case IN_CONTENT: take_text(p, REPLY_CONTENT, text); break;
    case IN_DOUBT: buffer_add(&p->doubtful, text); break;
    case IN_NAME: buffer_add(&p->name, text); break;
    case IN_KEY: buffer_add(&p->field, text); break;
    case IN_VALUE: take_value(p, text); break;
    default: break; /* between a call's tags there is only white space */
    }
}

static void begin_content(parser *p)
{
    buffer_truncate(&p->held, 0);
    p->state = IN_CONTENT;
    p->has_text = p->after_quote = false;
}

static void take_doubtful_as_reasoning(parser *p)
{
    p->state = IN_REASONING;
    take(p, buffer_span(&p->doubtful));
    buffer_truncate(&p->doubtful, 0);
}

/* The turn ended without closing its reasoning, so what looked like calls was calls: read it again. */
static void take_doubtful_as_calls(parser *p)
{
    buffer_truncate(&p->pending, 0);
    buffer_add(&p->pending, buffer_span(&p->doubtful));
    p->turn_ended = true;
    begin_content(p);
}

/* The model can echo the prompt's <think>, or close its reasoning twice. But an answer can also speak of
 * these tags, and then it quotes them or has both. */
static void take_think_tag(parser *p, tag t)
{
    if (p->state == IN_DOUBT)
        take_doubtful_as_reasoning(p);
    if (p->state == IN_REASONING) {
        if (t == END_THINK)
            begin_content(p);
        return;
    }
    p->speaks_of_thinking |= t == THINK ? p->has_text : p->after_quote;
    if (p->speaks_of_thinking)
        take(p, span_of(TAG_TEXTS[t]));
}

/* What began like a call but names no tool is given back as text. */
static void abandon_call(parser *p, const char *closer)
{
    p->state = IN_CONTENT;
    take(p, span_of(TAG_TEXTS[CALL]));
    take(p, buffer_span(&p->name));
    take(p, span_of(closer));
}

static bool begin_call(parser *p)
{
    span name = span_trim(buffer_span(&p->name));
    if (name.size == 0 || (p->quoted_call && !tool_named(p->options->tools, name)))
        return false;
    if (p->calls++ == 0)
        buffer_truncate(&p->held, 0);
    p->arguments = 0;
    emit(p, REPLY_CALL, name);
    return true;
}

static void end_call(parser *p)
{
    emit(p, REPLY_ARGUMENTS, span_of(p->arguments ? "}" : "{}"));
    p->state = IN_CONTENT;
}

static void begin_value(parser *p)
{
    span key = span_trim(buffer_span(&p->field));
    size_t lead = (size_t)(key.data - buffer_span(&p->field).data);
    buffer_truncate(&p->field, lead + key.size); /* so that the key ends with a NUL */
    p->value_types = argument_types(p->options->tools, span_trim(buffer_span(&p->name)), key.data);
    buffer_puts(&p->json, p->arguments++ ? ", \"" : "{\"");
    json_write_escaped(&p->json, key);
    buffer_puts(&p->json, "\": ");
    emit_json(p);
    buffer_truncate(&p->field, 0);
    p->streaming_value = false;
    p->state = IN_VALUE;
}

static void end_value(parser *p)
{
    if (p->streaming_value)
        buffer_puts(&p->json, "\"");
    else
        argument_write(&p->json, p->value_types, buffer_span(&p->field));
    emit_json(p);
    p->state = IN_CALL;
}

/* A call whose arguments are all closed lacks only its last tag, so the end of the turn completes it. */
static void end_turn(parser *p)
{
    if (p->state == IN_DOUBT) {
        take_doubtful_as_calls(p);
        return;
    }
    if (p->state == IN_NAME)
        abandon_call(p, "");
    else if (p->state == IN_CALL)
        end_call(p);
    if (p->state == IN_REASONING || p->state == IN_CONTENT)
        p->state = PARSER_DONE;
}

static void take_call_tag(parser *p)
{
    if (p->state == IN_REASONING && p->has_text) {
        buffer_puts(&p->doubtful, TAG_TEXTS[CALL]);
        p->state = IN_DOUBT;
        return;
    }
    if (p->state == IN_NAME)
        abandon_call(p, "");
    else if (p->state == IN_CALL) /* it forgot the closing tag */
        end_call(p);
    buffer_truncate(&p->name, 0);
    p->quoted_call = p->after_quote;
    p->state = IN_NAME;
}

static void act_on(parser *p, tag t)
{
    if (p->state == IN_NAME && (t == KEY || t == END_CALL) && !begin_call(p)) {
        abandon_call(p, TAG_TEXTS[t]);
        return;
    }
    switch (t) {
    case THINK:
    case END_THINK: take_think_tag(p, t); break;
    case CALL: take_call_tag(p); break;
    case END_CALL: end_call(p); break;
    case KEY:
        buffer_truncate(&p->field, 0);
        p->state = IN_KEY;
        break;
    case END_KEY: p->state = AFTER_KEY; break;
    case VALUE: begin_value(p); break;
    case END_VALUE: end_value(p); break;
    default: end_turn(p);
    }
}

static void advance(parser *p, span bytes, bool more_follows)
{
    buffer_add(&p->undecoded, bytes);
    buffer_drop_front(&p->undecoded, utf8_repair(&p->pending, buffer_span(&p->undecoded), more_follows));
    while (p->state != PARSER_DONE) {
        if (p->options->loose && p->state <= IN_CONTENT && !p->has_text && p->held.size == 0)
            buffer_drop_front(&p->pending, strspn(buffer_span(&p->pending).data, "\n"));
        span text = buffer_span(&p->pending);
        marker next = first_marker(p, text, more_follows && !p->turn_ended);
        take(p, span_head(text, next.at));
        buffer_drop_front(&p->pending, next.at + next.size);
        if (next.size == 0)
            return;
        if (next.tag == STOP)
            p->stopped_by = next.text;
        act_on(p, next.tag);
    }
}

bool parser_feed(parser *p, span bytes)
{
    advance(p, bytes, true);
    return p->state != PARSER_DONE && !p->turn_ended;
}

bool parser_finish(parser *p, bool ended, finish_reason *reason, error *err)
{
    if (!p->turn_ended)
        advance(p, span_of(""), false);
    if (ended && p->state == IN_DOUBT) {
        take_doubtful_as_calls(p);
        advance(p, span_of(""), false);
    }
    if (ended || p->turn_ended)
        end_turn(p);
    else if (p->state == IN_DOUBT)
        take_doubtful_as_reasoning(p);
    else if (p->state == IN_NAME &&
             span_contains(span_trim(buffer_span(&p->name)), " ")) /* prose, not a name */
        abandon_call(p, "");
    if (p->calls)
        emit(p, REPLY_CONTENT, span_trim_right(buffer_span(&p->held)));
    *reason = p->state != PARSER_DONE ? FINISH_LENGTH : p->calls ? FINISH_TOOL_CALLS : FINISH_STOP;
    bool failed = p->undecoded.failed || p->pending.failed || p->held.failed || p->doubtful.failed ||
                  p->name.failed || p->field.failed || p->json.failed;
    return !failed || fail(err, "not enough memory for the reply");
}
