/* logits.c - `lagoon logits`: every position's logits as raw floats, [tokens][vocabulary], to compare with
 * another program.
 *
 * With a draft model it writes that model's logits instead, for the one draft that follows the last token. */
#include "base/files.h"
#include "base/numbers.h"
#include "base/shortage.h"
#include "cli/commands.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_TOKEN_FILE (32 * MIB)

static bool parse_tokens(span text, const char *path, buffer *ids, error *err)
{
    for (text = span_trim_left(span_skip_bom(text)); text.size; text = span_trim_left(text)) {
        char *end;
        long id = strtol(text.data, &end, 10);
        span rest = span_from(text, (size_t)(end - text.data));
        if (end == text.data || id < 0 || id > INT_MAX ||
            (rest.size && span_trim_left(rest).size == rest.size))
            return fail(
                err, "%s: item %d is not a token id; the file must be UTF-8 numbers separated by white space",
                path, token_count(ids) + 1);
        buffer_append(ids, &(int){(int)id}, sizeof(int));
        text = rest;
    }
    if (ids->failed)
        return fail(err, "%s: not enough memory", path);
    return ids->size || fail(err, "%s: it has no token ids", path);
}

static bool read_tokens(const char *path, buffer *ids, error *err)
{
    buffer text = {0};
    bool ok = buffer_read_file(&text, path, MAX_TOKEN_FILE, err) &&
              parse_tokens(buffer_span(&text), path, ids, err);
    buffer_free(&text);
    return ok;
}

static bool check(const engine *e, const logits_options *o, const buffer *ids, error *err)
{
    if (token_count(ids) > engine_plan(e)->capacity.context)
        return fail(err, "%s: %d tokens are more than the context of %d", o->tokens, token_count(ids),
                    engine_plan(e)->capacity.context);
    for (int i = 0; i < token_count(ids); i++)
        if (token_ids(ids)[i] >= engine_model(e)->shape.vocabulary)
            return fail(err, "%s: token %d is outside the vocabulary of %d", o->tokens, token_ids(ids)[i],
                        engine_model(e)->shape.vocabulary);
    return true;
}

/* All tokens but the last go through the target, for their taps. The draft model then drafts from the last.
 * `rows` has room for a step. */
static bool run_draft(engine *e, drafter *d, step_row *rows, const buffer *ids, error *err)
{
    const draft_encoder *encoder = &engine_draft(e)->model.encoder;
    int seen = token_count(ids) - 1;
    for (int first = 0, count; first < seen; first += count) {
        count = min_int(seen - first, engine_plan(e)->capacity.step_rows);
        for (int i = 0; i < count; i++)
            rows[i] = (step_row){0, first + i, token_ids(ids)[first + i], false,
                                 drafter_taps_for(d, 0, first + i, seen + 1)};
        if (!engine_device(e)->run(
                engine_device(e),
                &(step){rows, count, .tapped_layers = encoder->tapped_layers, .tap_count = encoder->taps},
                err))
            return false;
    }
    return drafter_catch_up(d, 0, seen, err) &&
           drafter_propose(d, 0, token_ids(ids)[seen], encoder->longest, &(proposal){0}, err);
}

static bool write_draft_logits(engine *e, const buffer *ids, new_file *out, error *err)
{
    drafter *d = drafter_open(engine_draft(e), 1);
    size_t bytes = (size_t)engine_draft(e)->model.encoder.longest *
                   (size_t)engine_model(e)->shape.vocabulary * sizeof(float);
    step_row *rows = calloc((size_t)engine_plan(e)->capacity.step_rows, sizeof *rows);
    bool ok = ((d && rows) || out_of_memory(err)) && run_draft(e, d, rows, ids, err) &&
              gguf_check_unchanged(engine_draft(e)->file, err) &&
              new_file_write(out, drafter_logits(d), bytes, err);
    free(rows);
    drafter_close(d);
    return ok;
}

static bool write_logits(engine *e, const buffer *ids, new_file *out, error *err)
{
    int step_rows = min_int(engine_plan(e)->capacity.step_rows, token_count(ids));
    size_t row_bytes = (size_t)engine_model(e)->shape.vocabulary * sizeof(float);
    float *logits = calloc((size_t)max_int(step_rows, 1), row_bytes);
    bool ok = logits || out_of_memory(err);
    while (ok && engine_length(e) < token_count(ids)) {
        int count = min_int(step_rows, token_count(ids) - engine_length(e));
        ok = engine_step(e, token_ids(ids) + engine_length(e), count, count, logits, err) &&
             gguf_check_unchanged(engine_file(e), err) &&
             new_file_write(out, logits, row_bytes * (size_t)count, err);
    }
    free(logits);
    return ok;
}

bool logits_main(const logits_options *o, error *err)
{
    if (!o->tokens || !o->out)
        return fail(err, "logits needs both --tokens FILE and --out FILE");
    buffer ids = {0};
    engine *e = NULL;
    if (read_tokens(o->tokens, &ids, err)) {
        engine_options chosen = o->engine;
        if (chosen.plan.context == 0)
            chosen.plan.context = token_count(&ids);
        e = engine_open(&chosen, err);
    }
    new_file out;
    new_file_remove_abandoned(o->out);
    bool ok = e && check(e, o, &ids, err) && new_file_or_stream_open(&out, o->out, 0666, err);
    if (ok) {
        ok = engine_load(e, err) &&
             (engine_draft(e) ? write_draft_logits(e, &ids, &out, err) : write_logits(e, &ids, &out, err));
        ok = new_file_finish(&out, gguf_check_unchanged(engine_file(e), err) && ok, err);
    }
    engine_close(e);
    buffer_free(&ids);
    return ok;
}
