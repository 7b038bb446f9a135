/* bench_text.c - what a benchmark's prompts say.
 *
 * It matters, since a router favours some experts for text and others for noise, and how unevenly they are
 * used decides both a step's speed and what a GPU's cache of them saves.
 *
 * The text is what the program carries anyway: the suites' requests and tool schemas, and the web page's
 * code. That is much what an agent sends. */
#include "base/embedded.h"
#include "base/shortage.h"
#include "cli/bench.h"

/* A real vocabulary takes three or four bytes of it for a token. One that takes fewer than this is a toy's or
 * is made up, as with random weights. Spelt nearly byte by byte, text would crowd onto too few experts, so
 * such a model gets random tokens, and its routers' biases give the skew. */
#define LEAST_BYTES_PER_TOKEN 2.2

static bool is_sample(const embedded_file *f)
{
    return span_starts_with(span_of(f->name), span_of("suites/")) ||
           span_ends_with(span_of(f->name), span_of(".js"));
}

bool bench_text_open(bench_text *t, const tokenizer *words, error *err)
{
    size_t bytes = 0;
    *t = (bench_text){.vocabulary = tokenizer_vocabulary(words)->size};
    for (const embedded_file *f = EMBEDDED_FILES; f->name; f++) {
        if (!is_sample(f))
            continue;
        bytes += f->contents.size;
        if (!tokenizer_encode(words, &(tokenizer_input){.text = f->contents, .control_as_text = true},
                              &t->text, err))
            return false;
    }
    if ((double)bytes < LEAST_BYTES_PER_TOKEN * token_count(&t->text))
        buffer_free(&t->text);
    return no_shortage(err);
}

int bench_text_token(const bench_text *t, size_t position)
{
    size_t length = (size_t)token_count(&t->text);
    return length ? token_ids(&t->text)[position % length]
                  : (int)(mix_bits(position + 1) % (uint64_t)t->vocabulary);
}
