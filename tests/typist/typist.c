/* Answers requests with made-up logits, so that a test can have "the model" write any text, in any tokens.
 *
 *     typist MODEL < cases > results
 *
 * Both are JSON, one a line. Only the model's vocabulary and chat format are used. A case has
 *
 *     request   a Chat Completions body
 *     text      what the model wants to write before it ends its turn; without it, it writes at random
 *     seed      chooses the split into tokens; without it, the split is the tokenizer's
 *     stubborn  once a token has been refused, it writes at random; otherwise it stops there
 *
 * A result has the "error" of a request that was refused. Or it has what was "written", the reply's parts,
 * whether a token was "refused", and the processor's "seconds" for preparing the request and for each pick.
 */
#include "base/numbers.h"
#include "chat/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define WANTED 1000.0f /* a logit that nothing else comes near */
#define LONGEST_PIECE 8

typedef struct {
    chat chat;
    const vocabulary *vocabulary;
    float *noise; /* [2 * vocabulary]: any window of it is a row of logits */
    float *logits;
    rng random;
} typist;

static double thread_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

/* Text in pieces that end anywhere, also inside tags and characters. */
static bool split(typist *t, span text, bool at_random, buffer *tokens, error *err)
{
    tokenizer_input input = {.control_as_text = true};
    while (text.size) {
        size_t size =
            at_random ? min_size(text.size, 1 + (size_t)rng_below(&t->random, LONGEST_PIECE * 4)) : text.size;
        while (size < text.size && (text.data[size] & 0xc0) == 0x80)
            size++;
        input.text = span_head(text, size);
        bool as_bytes = at_random && size <= LONGEST_PIECE;
        for (size_t i = 0; as_bytes && i < size; i++)
            buffer_append(tokens, &t->vocabulary->byte_tokens[(unsigned char)text.data[i]], sizeof(int));
        if (!as_bytes && !tokenizer_encode(t->chat.tokenizer, &input, tokens, err))
            return false;
        text = span_from(text, size);
    }
    buffer_append(tokens, &t->vocabulary->ends[0], sizeof(int));
    return true;
}

/* Left to chance, a string or a call would hardly ever end. */
static void fill_logits(typist *t, int wanted)
{
    static const char CLOSERS[] = "\"\"\"]},</";
    const vocabulary *v = t->vocabulary;
    memcpy(t->logits, t->noise + rng_below(&t->random, v->size), (size_t)v->size * sizeof *t->logits);
    for (int i = 0; i < 4; i++)
        t->logits[v->byte_tokens[(int)CLOSERS[rng_below(&t->random, COUNT_OF(CLOSERS) - 1)]]] += 0.6f;
    t->logits[v->ends[0]] += 0.3f;
    if (wanted != NO_TOKEN)
        t->logits[wanted] = WANTED;
}

/* A model that writes at random closes a text value as soon as it has happened on a '<'. */
static int next_of_closer(const typist *t, const reply *r)
{
    static const char CLOSER[] = TAG_END_VALUE TAG_END_CALL;
    const parser *p = &r->parser;
    size_t begun = p->call.is_open && (p->call.is_streamed || p->checker.as_text)
                       ? span_partial_match(buffer_span(&p->text), span_of(CLOSER))
                       : 0;
    return begun ? t->vocabulary->byte_tokens[(int)CLOSER[begun]] : NO_TOKEN;
}

static void ignore_part(void *context, reply_part part, span text)
{
    (void)context, (void)part, (void)text;
}

static void describe(json_object *result, const reply *r)
{
    buffer reasoning = {0}, content = {0};
    transcript_join(&r->said, REPLY_REASONING, &reasoning);
    transcript_join(&r->said, REPLY_CONTENT, &content);
    json_put_text(result, "reasoning", buffer_span(&reasoning));
    json_put_text(result, "content", buffer_span(&content));
    json_object *calls = json_put_array(result, "calls");
    for (int i = 0; i < transcript_length(&r->said); i++) {
        const block *b = transcript_at(&r->said, i);
        if (b->kind != REPLY_CALL)
            continue;
        json_object *call = json_push(calls, json_new_array());
        json_push(call, json_new_text(buffer_span(&b->name)));
        json_push(call, json_new_text(buffer_span(&b->text)));
    }
    json_put_text(result, "written", buffer_span(&r->parser.text));
    json_put_string(result, "finish", finish_reason_name(r->finish));
    json_put(result, "guards", guards_to_json(r->guards_used));
    json_put_integer(result, "tokens", r->generation.result.generated);
    buffer_free(&reasoning);
    buffer_free(&content);
}

static bool write_reply(typist *t, reply *r, const buffer *script, bool is_stubborn, json_object *result,
                        error *err)
{
    generation *g = &r->generation;
    json_object *seconds = json_put_array(result, "seconds");
    token_outcome outcome = TOKEN_GOES_ON;
    int written = 0, token;
    bool refused = false;
    while (outcome == TOKEN_GOES_ON && g->result.generated < g->max_tokens && (is_stubborn || !refused)) {
        bool follows = written < token_count(script) && !refused;
        int wanted = follows ? token_ids(script)[written++] : next_of_closer(t, r);
        fill_logits(t, wanted);
        g->result.generated++;
        double start = thread_seconds();
        outcome = g->pick(g, t->logits, g->prompt.tokens, g->prompt.length, &token, err);
        json_push(seconds, json_new_real(thread_seconds() - start));
        refused |= follows && token != wanted;
    }
    g->result.end = outcome == TOKEN_IS_LAST ? END_STOPPED : END_LIMIT;
    g->ended(g, outcome == TOKEN_FAILED ? err : NULL);
    json_put_bool(result, "refused", refused);
    describe(result, r);
    return !r->failed || fail(err, "%s", r->failure.message);
}

static bool answer(typist *t, json_object *given, json_object *result, error *err)
{
    json_object *text = json_get(given, "text"), *seed = json_get(given, "seed");
    request asked;
    reply r = {0};
    buffer script = {0};
    t->random = (rng){(uint64_t)json_object_get_int64(seed)};
    double start = thread_seconds();
    bool ok = chat_prepare(&t->chat, &asked, json_get(given, "request"), err);
    json_put_real(result, "preparing", thread_seconds() - start);
    ok = ok && chat_fits(&t->chat, &asked, err) &&
         (!text || split(t, json_text(text), seed != NULL, &script, err)) &&
         reply_open(&r, &asked, 0, chat_reply_setting(&t->chat), (reply_listener){ignore_part}, err) &&
         write_reply(t, &r, &script, json_object_get_boolean(json_get(given, "stubborn")), result, err);
    reply_close(&r);
    request_free(&asked);
    buffer_free(&script);
    return ok;
}

static bool answer_all(typist *t, error *err)
{
    char *line = NULL;
    size_t room = 0;
    json_object *given;
    ssize_t size;
    while ((size = getline(&line, &room, stdin)) > 0 && json_parse((span){line, (size_t)size}, &given, err)) {
        json_object *result = json_new_object();
        buffer written = {0};
        if (!answer(t, given, result, err))
            json_put_string(result, "error", err->message);
        json_write(&written, result);
        puts(buffer_span(&written).data);
        buffer_free(&written);
        json_object_put(result);
        json_object_put(given);
    }
    free(line);
    return size <= 0;
}

static bool make_noise(typist *t, error *err)
{
    t->vocabulary = tokenizer_vocabulary(t->chat.tokenizer);
    size_t size = (size_t)t->vocabulary->size;
    t->noise = calloc(2 * size, sizeof *t->noise);
    t->logits = calloc(size, sizeof *t->logits);
    for (size_t i = 0; t->noise && i < 2 * size; i++)
        t->noise[i] = (float)rng_uniform(&t->random);
    return (t->noise && t->logits) || fail(err, "not enough memory");
}

int main(int count, char **arguments)
{
    static typist t;
    error err = {"usage: typist MODEL < cases > results"};
    chat_options options = CHAT_DEFAULTS;
    options.cache = (cache_options){0};
    options.engine.path = count == 2 ? arguments[1] : NULL;
    options.engine.gpus.names = "none";
    options.engine.plan.threads = 1;
    options.defaults.reuse_prompt = false;
    bool ok =
        count == 2 && chat_open(&t.chat, &options, &err) && make_noise(&t, &err) && answer_all(&t, &err);
    if (!ok)
        fprintf(stderr, "%s\n", err.message);
    if (count == 2)
        chat_close(&t.chat);
    free(t.noise);
    free(t.logits);
    return !ok;
}
