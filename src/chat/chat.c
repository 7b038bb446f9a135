/* chat.c - opens the parts of a chat, and takes a request from its body to its prompt's tokens.
 *
 * To prepare a request is to read it (request.c), put back what the client dropped (memory.c), mark tool
 * loops (tool_loop.c), and render and tokenize it (render.c). If what was put back leaves the reply too
 * little room, all of that is done again without it. */
#include "chat/chat.h"

#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cache/folder.h"
#include "chat/prompt_files.h"
#include "chat/tool_loop.h"

#include <assert.h>

/* At four bytes a token, this holds some eight million tokens of replies. */
#define REPLY_MEMORY_BYTES (32 * MIB)

static bool check_biases(const sampling *s, int vocabulary_size, error *err)
{
    for (int i = 0; i < s->bias_count; i++)
        if (s->biases[i].token >= vocabulary_size)
            return fail(err, "--logit-bias: the model's tokens are numbered from 0 to %d, so there is no %d",
                        vocabulary_size - 1, s->biases[i].token);
    return true;
}

bool chat_open(chat *c, const chat_options *options, error *err)
{
    *c = (chat){
        .format = options->format, .defaults = options->defaults, .prompt_folder = options->prompt_folder};
    if (c->prompt_folder && !prompt_files_prepare(c->prompt_folder, err))
        return false;
    engine_options chosen = options->engine;
    file_path cache_root = folder_root(options->cache.folder);
    chosen.usage_folder = options->cache.disk_mib && cache_root.text[0] ? cache_root.text : NULL;
    c->engine = engine_open(&chosen, err);
    if (!c->engine || !check_biases(&c->defaults.sampling, engine_model(c->engine)->shape.vocabulary, err))
        return false;
    const gguf *file = engine_file(c->engine);
    const shape *s = &engine_model(c->engine)->shape;
    c->tokenizer = tokenizer_open(file, s->vocabulary, err);
    if (!c->tokenizer || !token_order_make(&c->token_order, tokenizer_vocabulary(c->tokenizer), err))
        return false;
    if (options->explains_misses) {
        c->recent = recent_prompts_open(tokenizer_vocabulary(c->tokenizer));
        if (!c->recent)
            return out_of_memory(err);
    }

    const char *source = c->format.name ? "as asked" : "from the file";
    if (!c->format.name &&
        !chat_format_of_template(&c->format, gguf_string(file, "tokenizer.chat_template"))) {
        c->format = chat_format_of_family(shape_family(s, file));
        source = "a guess: the file has no known template; see --chat-template";
    }
    engine_describe(c->engine);
    log_info("chat: thinking %s, format %s (%s)", c->defaults.thinking ? "on" : "off", c->format.name,
             source);
    if (!cache_open(&c->cache, &options->cache, engine_model(c->engine), engine_plan(c->engine),
                    engine_device(c->engine), err))
        return false;
    c->speculates =
        options->speculation.most > 0 && (options->speculation.by_lookup || engine_draft(c->engine));
    c->memory =
        (reply_memory){blob_store_open(REPLY_MEMORY_BYTES, c->defaults.reuse_prompt ? c->cache.disk : NULL),
                       tokenizer_vocabulary(c->tokenizer), &c->format};
    c->scheduler = c->memory.store ? scheduler_open(c->engine, &c->cache, &options->speculation, err) : NULL;
    return c->scheduler || fail(err, "%s: not enough memory to open it", file->path);
}

void chat_close(chat *c)
{
    scheduler_close(c->scheduler);
    blob_store_close(c->memory.store);
    cache_close(&c->cache);
    recent_prompts_close(c->recent);
    token_order_free(&c->token_order);
    tokenizer_close(c->tokenizer);
    engine_close(c->engine);
}

static bool read_request(const chat *c, tenant asker, request *r, json_object *body, request_reader *reader,
                         error *err)
{
    int slots = engine_plan(c->engine)->capacity.sequences;
    if (!request_read(r, body, reader, &c->defaults, c->tokenizer, err))
        return false;
    r->tenant = asker;
    return r->slot < slots || fail(err, "'id_slot' must be below %d, or -1 for any", slots);
}

/* Puts back what the client has dropped of our own earlier replies, and of their prompts. */
static void recall(const chat *c, request *r)
{
    conversation *history = &r->conversation;
    if (!history->tools.listed && (r->guards & GUARD_RESTORE_TOOLS) &&
        memory_restore_tools(&c->memory, history, r->tenant)) {
        r->guards_used |= GUARD_RESTORE_TOOLS;
        /* The prompt shows these tools, but the client has not offered them. */
        r->rules.calls_others = false;
        r->rules.bars_calls = r->rules.tools.size == 0;
    }
    if (memory_recall(&c->memory, history, r->tenant, r->guards & GUARD_RESTORE_REASONING, &r->names))
        r->guards_used |= GUARD_RESTORE_REASONING;
}

/* Fills in the request's prompt and tokens. The guards in `withheld` are turned off. */
static bool write_prompt(const chat *c, request *r, guard_set withheld, error *err)
{
    r->guards &= ~withheld;
    if (r->reuse_prompt)
        recall(c, r);
    if ((r->guards & GUARD_TOOL_LOOP) && tool_loop_break(&r->conversation, &r->rules))
        r->guards_used |= GUARD_TOOL_LOOP;
    return prompt_render(&r->prompt, &r->conversation, &c->format, err) &&
           prompt_tokenize(&r->prompt, c->tokenizer, &r->tokens, &r->marks, err) && no_shortage(err);
}

/* What we put back must not be what leaves the reply no room. Returns the guard that has to give way, if any.
 * Restored tools give way last: clients drop the tools when they ask for a summary, and agents ask for one
 * with a tenth of the context left. */
static guard_set crowding_guard(const chat *c, const request *r)
{
    int context = engine_plan(c->engine)->capacity.context, left = context - token_count(&r->tokens);
    int wanted = guard_answer_room(context) / 2;
    if ((r->guards_used & GUARD_RESTORE_REASONING) && left <= wanted)
        return GUARD_RESTORE_REASONING;
    return left <= min_int(wanted, context / 20) ? r->guards_used & GUARD_RESTORE_TOOLS : 0;
}

bool chat_prepare_for(const chat *c, tenant asker, request *r, json_object *body, request_reader *reader,
                      error *err)
{
    guard_set withheld = 0;
    for (;;) {
        if (!read_request(c, asker, r, body, reader, err) || !write_prompt(c, r, withheld, err))
            return false;
        guard_set crowding = crowding_guard(c, r);
        if (!crowding)
            return true;
        assert(!(withheld & crowding)); /* a guard that is off is not used, so this ends */
        withheld |= crowding;
        request_free(r);
    }
}

/* Text that comes first gets the beginning token, unless it spells that itself. */
static bool add_raw_part(const chat *c, buffer *tokens, json_object *part, error *err)
{
    const vocabulary *v = tokenizer_vocabulary(c->tokenizer);
    if (json_object_is_type(part, json_type_string)) {
        if (tokens->size == 0 && v->begin != NO_TOKEN &&
            !span_starts_with(json_text(part), vocabulary_bytes(v, v->begin)))
            buffer_append(tokens, &v->begin, sizeof v->begin);
        return tokenizer_encode(c->tokenizer, &(tokenizer_input){.text = json_text(part)}, tokens, err);
    }
    int id = json_object_is_type(part, json_type_int) ? json_object_get_int(part) : NO_TOKEN;
    buffer_append(tokens, &id, sizeof id);
    return (id >= 0 && id < v->size) ||
           fail(err, "'prompt' must be text, or an array of texts and token ids from 0 to %d", v->size - 1);
}

bool chat_prepare_raw(const chat *c, tenant asker, request *r, json_object *body, json_object *given,
                      error *err)
{
    bool ok = read_request(c, asker, r, body, read_completion_request, err) &&
              (json_length(given) || add_raw_part(c, &r->tokens, given, err));
    for (size_t i = 0; ok && i < json_length(given); i++)
        ok = add_raw_part(c, &r->tokens, json_at(given, i), err);
    return ok && no_shortage(err) && (r->tokens.size || fail(err, "'prompt' has no tokens"));
}

bool chat_fits(const chat *c, const request *r, error *err)
{
    int context = engine_plan(c->engine)->capacity.context, length = token_count(&r->tokens);
    if (length < context)
        return true;
    /* A prompt that fills the context exactly is too long by the reply's first token. */
    int needed = max_int(length, context + 1);
    /* Each agent looks for a different one of these phrases. */
    return fail(err,
                "prompt is too long: %d tokens > %d maximum. This model's maximum context length is %d "
                "tokens; the request exceeds the available context size.",
                needed, context, context);
}

reply_setting chat_reply_setting(const chat *c)
{
    return (reply_setting){c->tokenizer, &c->token_order, &c->memory, c->defaults.budget_message,
                           engine_plan(c->engine)->capacity.context};
}

file_path chat_show_prompt(const chat *c, const char *name, const request *r, int cached)
{
    if (c->recent) {
        recent_prompts_explain(c->recent, name, r, cached);
        recent_prompts_keep(c->recent, name, r, token_count(&r->tokens), &(buffer){0});
    }
    if (!c->prompt_folder)
        return (file_path){""};
    file_path stem = prompt_files_stem(c->prompt_folder, name);
    prompt_files_write(&stem, "prompt", tokenizer_vocabulary(c->tokenizer), &r->tokens);
    return stem;
}

void chat_show_reply(const chat *c, const char *name, const reply *ended, const file_path *stem)
{
    const generation_result *g = &ended->generation.result;
    if (c->recent)
        recent_prompts_keep(c->recent, name, ended->request, g->cached + g->computed, &ended->picked);
    if (c->prompt_folder)
        prompt_files_write(stem, "reply", tokenizer_vocabulary(c->tokenizer), &ended->picked);
}

bool chat_reply(chat *c, const request *r, reply_sink sink, const atomic_bool *cancel, reply_result *result,
                error *err)
{
    reply answer;
    if (!chat_fits(c, r, err))
        return false;
    bool ok = reply_open(&answer, r, 0, chat_reply_setting(c),
                         (reply_listener){.part = sink.emit, .context = sink.context}, err);
    if (ok) {
        answer.generation.cancel = cancel;
        scheduler_add(c->scheduler, &answer.generation);
        while (scheduler_step(c->scheduler))
            continue;
        if (c->recent || c->prompt_folder) {
            file_path stem = chat_show_prompt(c, "turn", r, answer.generation.result.cached);
            chat_show_reply(c, "turn", &answer, &stem);
        }
        *result = (reply_result){answer.generation.result, answer.finish, answer.guards_used};
        ok = !answer.failed || fail(err, "%s", answer.failure.message);
    }
    reply_close(&answer);
    return ok;
}
