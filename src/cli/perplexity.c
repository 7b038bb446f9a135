/* perplexity.c - `lagoon perplexity`: how well a model predicts a text, and how far it is from another file
 * or KV type.
 *
 * The method is llama.cpp's: the text is cut into chunks, each starts afresh, and only its second half is
 * scored. A base model runs in step with the judged one, so that no logits need be saved. */
#include "base/log.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/commands.h"

#include <math.h>

#define USUAL_CHUNK 512
#define SCORED_ROWS 128 /* in one step */

typedef struct {
    double sum, squares;
} moments;

typedef struct {
    engine *engines[2];  /* the second, the base, may be NULL */
    float *logits[2];    /* [SCORED_ROWS][vocabulary] */
    int count, agreed;   /* positions scored, and those where both have the same likeliest token */
    moments surprise[2]; /* minus the log-probability of the text's next token */
    moments divergence;  /* KL(base || judged) */
} scoring;

static void add(moments *m, double value)
{
    m->sum += value;
    m->squares += value * value;
}

static double standard_error(moments m, int count)
{
    return count > 1 ? sqrt(fmax(m.squares / count - pow(m.sum / count, 2), 0) / (count - 1)) : 0;
}

/* Turns logits into log-probabilities, and returns the likeliest token. */
static int normalise(float *logits, int width)
{
    token_logprobs logprobs;
    logprobs_of_logits(&logprobs, logits, width, 0, 1);
    /* All of them differ from their logits by as much as token 0 does. */
    float shift = logits[0] - logprobs.chosen.logit;
    for (int i = 0; i < width; i++)
        logits[i] -= shift;
    return logprobs.likeliest[0].token;
}

static bool score_row(scoring *s, int row, int next, error *err)
{
    int width = engine_model(s->engines[0])->shape.vocabulary, best[2] = {0};
    float *logprobs[2] = {NULL};
    for (int i = 0; i < 2 && s->engines[i]; i++) {
        logprobs[i] = s->logits[i] + (size_t)row * (size_t)width;
        if (!logits_are_finite(logprobs[i], width, err))
            return false;
        best[i] = normalise(logprobs[i], width);
        add(&s->surprise[i], -logprobs[i][next]);
    }
    double divergence = 0;
    for (int i = 0; logprobs[0] && logprobs[1] && i < width; i++)
        divergence += expf(logprobs[1][i]) * (logprobs[1][i] - logprobs[0][i]);
    add(&s->divergence, divergence);
    if (best[0] == best[1])
        s->agreed++;
    s->count++;
    return true;
}

/* The first half is only context. The last token is predicted, but never evaluated. */
static bool score_chunk(scoring *s, const int *tokens, int length, error *err)
{
    int step_rows = engine_plan(s->engines[0])->capacity.step_rows, half = length / 2;
    for (int i = 0; i < 2 && s->engines[i]; i++) {
        engine_rewind(s->engines[i], 0);
        step_rows = min_int(step_rows, engine_plan(s->engines[i])->capacity.step_rows);
    }
    for (int at = 0, count; at < length - 1; at += count) {
        count = at < half ? min_int(half - at, step_rows)
                          : min_int(min_int(length - 1 - at, SCORED_ROWS), step_rows);
        for (int i = 0; i < 2 && s->engines[i]; i++)
            if (!engine_step(s->engines[i], tokens + at, count, at < half ? 0 : count, s->logits[i], err))
                return false;
        for (int row = 0; at >= half && row < count; row++)
            if (!score_row(s, row, tokens[at + row + 1], err))
                return false;
    }
    return true;
}

static void report(const scoring *s, bool as_json)
{
    double ours = exp(s->surprise[0].sum / s->count), base = exp(s->surprise[1].sum / s->count);
    double spread = ours * standard_error(s->surprise[0], s->count),
           divergence = s->divergence.sum / s->count;
    if (!as_json) {
        printf("perplexity %.4f ± %.4f over %d tokens\n", ours, spread, s->count);
        if (s->engines[1])
            printf("base       %.4f\nKL         %.6f ± %.6f\nsame top   %.2f%%\n", base, divergence,
                   standard_error(s->divergence, s->count), 100.0 * s->agreed / s->count);
        return;
    }
    json_object *all = json_new_object();
    json_put_integer(all, "tokens", s->count);
    json_put_real(all, "perplexity", ours);
    json_put_real(all, "perplexity_error", spread);
    if (s->engines[1]) {
        json_put_real(all, "base_perplexity", base);
        json_put_real(all, "kl_divergence", divergence);
        json_put_real(all, "kl_divergence_error", standard_error(s->divergence, s->count));
        json_put_real(all, "top_token_agreement", (double)s->agreed / s->count);
    }
    print_json_and_free(all);
}

/* Sets *begin to the token that starts each chunk, or NO_TOKEN if the model has none. */
static bool read_tokens(const perplexity_options *o, const engine *e, buffer *ids, int *begin, error *err)
{
    buffer text = {0};
    tokenizer *t = tokenizer_open(engine_file(e), engine_model(e)->shape.vocabulary, err);
    bool ok = t && read_text_file(o->text, TOKENIZER_MAX_BYTES, &text, err);
    *begin = ok ? tokenizer_vocabulary(t)->begin : NO_TOKEN;
    if (*begin != NO_TOKEN)
        buffer_append(ids, begin, sizeof *begin);
    ok = ok && tokenizer_encode(t, &(tokenizer_input){.text = buffer_span(&text), .control_as_text = true},
                                ids, err);
    tokenizer_close(t);
    buffer_free(&text);
    return ok;
}

static bool open_engine(scoring *s, int index, const engine_options *chosen, error *err)
{
    engine *e = s->engines[index] = engine_open(chosen, err);
    if (!e)
        return false;
    int width = engine_model(e)->shape.vocabulary;
    if (width != engine_model(s->engines[0])->shape.vocabulary)
        return fail(err, "%s has another vocabulary", chosen->path);
    s->logits[index] = calloc((size_t)width, SCORED_ROWS * sizeof(float));
    return s->logits[index] || out_of_memory(err);
}

static bool open_engines(scoring *s, const perplexity_options *o, int length, error *err)
{
    engine_options judged = o->engine;
    judged.plan.context = length;
    engine_options base = judged;
    base.path = o->base ? o->base : judged.path;
    base.quantizes_attention = false;
    memcpy(base.plan.kv_types, o->base_kv, sizeof base.plan.kv_types);
    bool has_base = o->base || o->has_base_kv;
    return open_engine(s, 0, &judged, err) && (!has_base || open_engine(s, 1, &base, err));
}

static bool score_all(scoring *s, const perplexity_options *o, buffer *ids, int begin, error *err)
{
    int length = engine_plan(s->engines[0])->capacity.context, chunks = token_count(ids) / length;
    chunks = o->chunks ? min_int(chunks, o->chunks) : chunks;
    if (chunks == 0)
        return fail(err, "%s has %d tokens, and a chunk of %d needs more; -c sets that", o->text,
                    token_count(ids), length);
    bool ok = engine_load(s->engines[0], err) && (!s->engines[1] || engine_load(s->engines[1], err));
    progress shown = progress_start("scoring");
    for (int i = 0; ok && i < chunks; i++) {
        int *tokens = BUFFER_ITEMS(ids, int) + (size_t)i * (size_t)length;
        tokens[0] = begin == NO_TOKEN ? tokens[0] : begin;
        ok = score_chunk(s, tokens, length, err);
        ok = gguf_check_unchanged(engine_file(s->engines[0]), err) &&
             (!s->engines[1] || gguf_check_unchanged(engine_file(s->engines[1]), err)) && ok;
        progress_update(&shown, (i + 1.0) / chunks);
    }
    progress_end(&shown);
    return ok;
}

bool perplexity_main(const perplexity_options *o, error *err)
{
    if (!o->text)
        return fail(err, "name the text with -f FILE");
    scoring s = {0};
    buffer ids = {0};
    int begin, length = o->engine.plan.context;
    if (length > 0 && length < 4)
        return fail(err, "-c must be at least 4");
    bool ok = open_engines(&s, o, length ? length : USUAL_CHUNK, err) &&
              read_tokens(o, s.engines[0], &ids, &begin, err) && score_all(&s, o, &ids, begin, err);
    if (ok)
        report(&s, o->json);
    for (int i = 0; i < 2; i++) {
        engine_close(s.engines[i]);
        free(s.logits[i]);
    }
    buffer_free(&ids);
    return ok;
}
