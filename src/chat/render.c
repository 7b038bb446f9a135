/* render.c - poolside's templates, written out in C.
 *
 * A prompt is the beginning token, a header with the system text and the tools, the messages, and the opening
 * of the reply's turn. Our own markup is written with `put`. Whatever came from a client is written with
 * `quote`, which records its range, so that the tokenizer finds no control token in it. */
#include "chat/render.h"

static const char DEFAULT_SYSTEM[] =
    "You are a helpful, conversationally-fluent assistant made by Poolside. You are "
    "here to be helpful to users through natural language conversations.";

typedef struct {
    prompt *out;
    const conversation *conversation;
    const chat_format *format;
    bool in_reply; /* the model's own text keeps its markup tokens, and so matches what it generated */
} renderer;

static void put(renderer *r, const char *markup)
{
    buffer_puts(&r->out->text, markup);
}

/* A line break that only the loose formats have. */
static void gap(renderer *r)
{
    put(r, r->format->loose ? "\n" : "");
}

/* Records the text from `start` to the end as quoted. */
static void mark_quoted(renderer *r, size_t start)
{
    buffer_append(&r->out->quoted, &(quoted_range){start, r->out->text.size, r->in_reply},
                  sizeof(quoted_range));
}

static void quote(renderer *r, span text)
{
    size_t start = r->out->text.size;
    buffer_add(&r->out->text, text);
    mark_quoted(r, start);
}

static void quote_json(renderer *r, json_object *value)
{
    size_t start = r->out->text.size;
    json_write(&r->out->text, value);
    mark_quoted(r, start);
}

static void render_tools(renderer *r)
{
    const conversation *c = r->conversation;
    put(r, "### Tools\n\nYou may call functions to assist with the user query.\n"
           "All available function signatures are listed below:\n<available_tools>\n");
    for (size_t i = 0; i < json_length(c->tools.listed); i++) {
        quote_json(r, json_object_array_get_idx(c->tools.listed, i));
        put(r, "\n");
    }
    put(r, "</available_tools>");
    if (!r->format->loose)
        return;
    put(r, "\n\n");
    put(r,
        c->thinking ? "Wrap your thinking in '<think>', '</think>' tags, followed by a function call. " : "");
    put(r,
        "For each function call, return an unescaped XML-like object with function name and arguments within "
        "'<tool_call>' and '</tool_call>' tags, like here:\n");
    put(r, c->thinking ? "<think> your thoughts here </think>\n" : "");
    put(r, "<tool_call>function-name\n<arg_key>argument-key</arg_key>\n"
           "<arg_value>value-of-argument-key</arg_value>\n</tool_call>");
}

static void render_header(renderer *r, span system)
{
    const conversation *c = r->conversation;
    system = span_trim_right(system);
    if (!system.size && !c->tools.listed && (r->format->loose || !c->thinking))
        return;
    put(r, "<system>");
    gap(r);
    if (system.size) {
        gap(r);
        quote(r, system);
    }
    if (c->tools.listed) {
        put(r, system.size || r->format->loose ? "\n\n" : "");
        r->out->tools_start = r->out->text.size;
        render_tools(r);
    }
    gap(r);
    put(r, "</system>\n");
}

static void render_call(renderer *r, const tool_call *call)
{
    struct json_object_iter argument;
    put(r, "<tool_call>");
    quote(r, buffer_span(&call->name));
    gap(r);
    json_object_object_foreachC(call->arguments, argument)
    {
        put(r, "<arg_key>");
        quote(r, span_of(argument.key));
        put(r, "</arg_key>");
        gap(r);
        put(r, "<arg_value>");
        if (json_object_is_type(argument.val, json_type_string))
            quote(r, json_text(argument.val));
        else
            quote_json(r, argument.val);
        put(r, "</arg_value>");
        gap(r);
    }
    put(r, "</tool_call>");
    gap(r);
}

static span after_last(span text, const char *tag)
{
    size_t at = span_find_last(text, span_of(tag));
    return at == SPAN_NOT_FOUND ? text : span_from(text, at + strlen(tag));
}

static void render_loose_reply(renderer *r, span reasoning, span content)
{
    size_t close = span_find(content, span_of("</think>")); /* some clients leave reasoning in the content */
    if (close != SPAN_NOT_FOUND && reasoning.size == 0) {
        reasoning = after_last(span_head(content, close), "<think>");
        while (span_starts_with(reasoning, span_of("\n")))
            reasoning = span_from(reasoning, 1);
    }
    if (reasoning.size) {
        put(r, "<think>\n");
        quote(r, span_trim(reasoning));
        put(r, "\n");
    }
    put(r, "</think>\n");
    content = span_trim(after_last(content, "</think>"));
    quote(r, content);
    put(r, content.size ? "\n" : "");
}

bool prompt_keeps_reasoning(const conversation *c, const chat_format *format)
{
    return format->loose || c->thinking || (format->can_preserve && c->preserve_thinking);
}

static void render_tight_reply(renderer *r, span reasoning, span content)
{
    if (prompt_keeps_reasoning(r->conversation, r->format)) {
        put(r, "<think>");
        quote(r, reasoning);
    }
    put(r, "</think>");
    quote(r, content);
}

static void open_turn(renderer *r, bool thinking)
{
    put(r, "<assistant>");
    gap(r);
    put(r, thinking ? "<think>" : "</think>");
}

/* Writes a turn with the very tokens that the model generated, so that the prompt cache matches them. */
static void render_exact_turn(renderer *r, const exact_turn *turn)
{
    open_turn(r, turn->opens_thinking);
    quoted_range range = {r->out->text.size, r->out->text.size + turn->text.size, true,
                          token_ids(&turn->tokens), token_count(&turn->tokens)};
    buffer_append(&r->out->quoted, &range, sizeof range);
    buffer_add(&r->out->text, buffer_span(&turn->text));
    put(r, turn->leaves_thinking_open ? "</think>" : "");
    put(r, turn->spells_its_end ? "\n" : "</assistant>\n");
}

/* Writes a last message that the reply is to continue. Nothing is trimmed from its end. */
static void render_open_turn(renderer *r, const message *m)
{
    r->in_reply = true;
    open_turn(r, m->reasoning.size > 0);
    gap(r);
    quote(r, buffer_span(&m->reasoning));
    if (m->reasoning.size && !r->conversation->ends_thinking) {
        gap(r);
        put(r, "</think>");
        gap(r);
    }
    quote(r, buffer_span(&m->content));
}

static void mark_boundary(renderer *r)
{
    buffer_append(&r->out->marks, &r->out->text.size, sizeof(size_t));
}

static void render_message(renderer *r, const message *m)
{
    static const char *const TAGS[] = {[ROLE_SYSTEM] = "system",
                                       [ROLE_USER] = "user",
                                       [ROLE_ASSISTANT] = "assistant",
                                       [ROLE_TOOL] = "tool_response"};
    put(r, "<");
    put(r, TAGS[m->role]);
    put(r, ">");
    gap(r);
    r->in_reply = m->role == ROLE_ASSISTANT;
    if (r->in_reply) {
        if (r->format->loose)
            render_loose_reply(r, buffer_span(&m->reasoning), buffer_span(&m->content));
        else
            render_tight_reply(r, buffer_span(&m->reasoning), buffer_span(&m->content));
        for (int i = 0; i < call_count(m); i++)
            render_call(r, call_at(m, i));
    } else {
        quote(r, buffer_span(&m->content));
        gap(r);
    }
    put(r, "</");
    put(r, TAGS[m->role]);
    put(r, ">\n");
}

bool prompt_render(prompt *out, const conversation *c, const chat_format *format, error *err)
{
    renderer r = {out, c, format};
    bool own_system = c->count > 0 && c->messages[0].role == ROLE_SYSTEM;
    put(&r, "〈|EOS|〉");
    span default_system = span_of(format->default_system ? DEFAULT_SYSTEM : "");
    render_header(&r, own_system ? buffer_span(&c->messages[0].content) : default_system);
    mark_boundary(&r);
    for (size_t i = own_system ? 1 : 0; i < conversation_finished_count(c); i++) {
        if (c->messages[i].exact.tokens.size)
            render_exact_turn(&r, &c->messages[i].exact);
        else
            render_message(&r, &c->messages[i]);
        mark_boundary(&r);
    }
    if (c->ending == ENDING_NEW_TURN)
        open_turn(&r, c->ends_thinking);
    else if (c->ending == ENDING_CONTINUED)
        render_open_turn(&r, &c->messages[c->count - 1]);
    return !(out->text.failed || out->quoted.failed || out->marks.failed) ||
           fail(err, "not enough memory for the prompt");
}

void prompt_free(prompt *p)
{
    buffer_free(&p->text);
    buffer_free(&p->quoted);
    buffer_free(&p->marks);
}

bool prompt_tokenize(const prompt *p, const tokenizer *t, buffer *ids, buffer *marks, error *err)
{
    tokenizer_input input = {.text = buffer_span(&p->text),
                             .quoted = BUFFER_ITEMS(&p->quoted, quoted_range),
                             .quoted_count = p->quoted.size / sizeof(quoted_range)};
    if (!tokenizer_encode(t, &input, ids, err))
        return false;
    size_t bytes = 0;
    for (int token = 0, mark = 0; mark < BUFFER_COUNT(&p->marks, size_t); mark++) {
        for (; token < token_count(ids) && bytes < BUFFER_ITEMS(&p->marks, size_t)[mark]; token++)
            bytes += vocabulary_bytes(tokenizer_vocabulary(t), token_ids(ids)[token]).size;
        buffer_append(marks, &token, sizeof token);
    }
    return !marks->failed || fail(err, "not enough memory for the prompt");
}
