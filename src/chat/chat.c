#include "chat/chat.h"

#include "base/log.h"

bool chat_open(chat *c, const chat_options *options, error *err)
{
    *c = (chat){.defaults = options->defaults};
    if (options->format && !chat_format_named(&c->format, options->format, err))
        return false;
    c->engine = engine_open(&options->engine, err);
    if (!c->engine)
        return false;
    const gguf *file = c->engine->file;
    const shape *s = &c->engine->model.shape;
    c->tokenizer = tokenizer_open(file, s->vocabulary, err);
    if (!c->tokenizer)
        return false;

    const char *source = options->format ? "as asked" : "from the file";
    if (!options->format &&
        !chat_format_of_template(&c->format, gguf_string(file, "tokenizer.chat_template"))) {
        c->format = chat_format_of_family(shape_family(s, file));
        source = "a guess: the file has no known template; see --chat-template";
    }
    engine_describe(c->engine);
    log_info("chat: thinking %s, format %s (%s)", c->defaults.thinking ? "on" : "off", c->format.name,
             source);
    return true;
}

void chat_close(chat *c)
{
    tokenizer_close(c->tokenizer);
    engine_close(c->engine);
}

bool chat_prepare(const chat *c, request *r, json_object *body, error *err)
{
    prompt p = {0};
    bool ok = request_read(r, body, &c->defaults, err) &&
              prompt_render(&p, &r->conversation, &c->format, err) &&
              prompt_tokenize(&p, c->tokenizer, &r->tokens, err);
    prompt_free(&p);
    return ok;
}

bool chat_fits(const chat *c, const request *r, error *err)
{
    int context = c->engine->plan.capacity.context, length = token_count(&r->tokens);
    /* Each agent looks for a different one of these phrases. An exact fit is over by the reply's first token.
     */
    return length < context || fail(err,
                                    "prompt is too long: %d tokens > %d maximum. This model's maximum "
                                    "context length is %d tokens; "
                                    "the request exceeds the available context size.",
                                    length + (length == context), context, context);
}

typedef struct {
    const vocabulary *vocabulary;
    bool ignore_end;
    parser parser;
} replying;

static bool accept_token(void *context, int token)
{
    replying *r = context;
    if (vocabulary_ends_turn(r->vocabulary, token))
        return r->ignore_end;
    return parser_feed(&r->parser, vocabulary_bytes(r->vocabulary, token));
}

static void add_stop(parser_options *options, json_object *stop)
{
    if (json_text(stop).size)
        options->stops[options->stop_count++] = json_text(stop);
}

bool chat_reply(chat *c, const request *r, reply_sink sink, const atomic_bool *cancel, reply_result *result,
                error *err)
{
    const conversation *history = &r->conversation;
    parser_options options = {.thinking = history->thinking && history->generation_prompt,
                              .loose = c->format.loose,
                              .tools = history->tools};
    add_stop(&options, r->stop);
    for (size_t i = 0; i < json_length(r->stop); i++)
        add_stop(&options, json_object_array_get_idx(r->stop, i));

    replying state = {.vocabulary = tokenizer_vocabulary(c->tokenizer), .ignore_end = r->ignore_end};
    generation g = {.prompt = token_ids(&r->tokens),
                    .prompt_length = token_count(&r->tokens),
                    .max_tokens = r->max_tokens,
                    .reuse = r->reuse_prompt,
                    .sampling = r->sampling,
                    .accept = accept_token,
                    .cancel = cancel,
                    .context = &state};
    parser_init(&state.parser, &options, sink);
    bool ok = chat_fits(c, r, err) && generate(c->engine, &g, &result->generation, err) &&
              parser_finish(&state.parser, result->generation.end == END_STOPPED, &result->finish, err);
    parser_free(&state.parser);
    return ok;
}

const char *finish_reason_name(finish_reason reason)
{
    return reason == FINISH_STOP ? "stop" : reason == FINISH_TOOL_CALLS ? "tool_calls" : "length";
}
