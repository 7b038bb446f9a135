#include "fuzz.h"

#include "base/numbers.h"
#include "base/utf8.h"

#include <sys/mman.h>
#include <unistd.h>

#define REPLY_TOKENS 40

void fuzz_fail(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: %s\n", file, line, condition);
    abort();
}

int fuzz_take_mode(span *input, int modes)
{
    if (input->size == 0)
        return 0;
    int mode = (unsigned char)(input->data[0] - '0') % modes;
    *input = span_from(*input, 1);
    return mode;
}

chat *fuzz_chat(void)
{
    static chat demo;
    if (demo.engine)
        return &demo;
    chat_options options = CHAT_DEFAULTS;
    options.cache = (cache_options){0};
    options.engine.path = DEMO_MODEL;
    options.engine.gpus.names = "none";
    options.engine.plan.context = 4096;
    options.engine.plan.threads = 1;
    REQUIRE(chat_open(&demo, &options, &(error){0}) && engine_load(demo.engine, &(error){0}));
    return &demo;
}

const char *fuzz_file(span contents, size_t size)
{
    static int descriptor;
    static char path[32];
    if (!path[0]) {
        descriptor = memfd_create("input", 0);
        snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    }
    REQUIRE(ftruncate(descriptor, 0) == 0 &&
            pwrite(descriptor, contents.data, contents.size, 0) == (ssize_t)contents.size);
    REQUIRE(ftruncate(descriptor, (off_t)size) == 0);
    return path;
}

void fuzz_record(void *said, reply_part part, span text)
{
    REQUIRE(utf8_is_valid(text) && transcript_add(said, part, text));
}

/* Short tokens and the tags are favoured, or few replies would get anywhere. */
static void random_logits(float *logits, const vocabulary *v, uint64_t *seed)
{
    memset(logits, 0, (size_t)v->size * sizeof *logits);
    for (int rank = 0; rank < 48; rank++) {
        *seed = mix_bits(*seed + 1);
        logits[*seed % (uint64_t)(rank % 4 ? min_int(v->size, 340) : v->size)] = (float)rank;
    }
}

bool fuzz_reply(const request *asked, uint64_t seed, transcript *said, finish_reason *finish)
{
    const chat *c = fuzz_chat();
    const vocabulary *v = tokenizer_vocabulary(c->tokenizer);
    float *logits = calloc((size_t)v->size, sizeof *logits);
    reply r;
    error err;
    REQUIRE(logits);
    bool ok = reply_open(&r, asked, 0, chat_reply_setting(c),
                         (reply_listener){.part = fuzz_record, .context = said}, &err);
    generation *g = &r.generation;
    token_outcome outcome = TOKEN_GOES_ON;
    while (ok && outcome == TOKEN_GOES_ON && g->result.generated++ < min_int(g->max_tokens, REPLY_TOKENS)) {
        int token;
        random_logits(logits, v, &seed);
        outcome = g->pick(g, logits, token_ids(&asked->tokens), token_count(&asked->tokens), &token, &err);
        REQUIRE(outcome == TOKEN_FAILED || (token >= 0 && token < v->size));
    }
    g->result.end = outcome == TOKEN_IS_LAST ? END_STOPPED : END_LIMIT;
    if (ok)
        g->ended(g, outcome == TOKEN_FAILED ? &err : NULL);
    ok = ok && !r.failed;
    *finish = r.finish;
    if (ok)
        fuzz_check_transcript(said, *finish);
    reply_close(&r);
    free(logits);
    return ok;
}

void fuzz_check_transcript(const transcript *said, finish_reason finish)
{
    for (int i = 0; i < transcript_length(said); i++) {
        const block *b = transcript_at(said, i);
        json_object *arguments;
        if (b->kind != REPLY_CALL)
            continue;
        REQUIRE(b->name.size && span_starts_with(buffer_span(&b->text), span_of("{")));
        if (finish == FINISH_LENGTH && b->call == said->calls - 1)
            continue;
        REQUIRE(json_parse(buffer_span(&b->text), &arguments, &(error){0}));
        REQUIRE(json_object_is_type(arguments, json_type_object));
        json_object_put(arguments);
    }
}
