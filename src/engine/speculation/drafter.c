/* drafter.c - three things follow a slot's positions, each a little behind the one before.
 *
 * The target's sequence has them all. A ring has the taps of the last window or so, which the target writes
 * as it steps. The draft model's sequence has keys and values for some of those, and catches up on demand.
 * Its positions are the target's less an `origin`, so it can begin anywhere in a conversation. */
#include "engine/speculation/drafter.h"

#include "base/numbers.h"

#include <assert.h>
#include <math.h>

/* A logit this far below the peak has a quarter of a percent of its probability, and is left out of a
 * confidence. */
#define NEGLIGIBLE_LOGITS 6

typedef struct {
    float *ring;    /* [draft_ring_rows][taps][hidden], by position modulo the rows */
    int first, end; /* the positions that it holds */
    int origin;     /* the position that the draft model's sequence starts at; RoPE sees only distances */
} slot_taps;

struct drafter {
    const model *model;
    device *device;
    int step_rows, slot_count;
    digest salt;       /* names its pages in the prompt cache; taps depend only on the tapped layers */
    step_row *rows;    /* [step_rows] */
    float *logits;     /* [MAX_DRAFT][vocabulary] */
    slot_taps slots[]; /* [slot_count] */
};

drafter *drafter_open(draft_model *m, int slots)
{
    drafter *d = calloc(1, sizeof *d + (size_t)slots * sizeof(slot_taps));
    if (!d)
        return NULL;
    const draft_encoder *e = &m->model.encoder;
    *d = (drafter){&m->model, m->device, m->plan.capacity.step_rows, slots,
                   digest_after((digest){0}, e->tapped_layers, sizeof e->tapped_layers)};
    d->rows = calloc((size_t)d->step_rows, sizeof *d->rows);
    d->logits = calloc((size_t)m->model.shape.vocabulary, MAX_DRAFT * sizeof *d->logits);
    bool ok = d->rows && d->logits;
    for (int i = 0; ok && i < slots; i++) {
        d->slots[i].ring =
            calloc((size_t)draft_ring_rows(d->model), draft_tap_values(d->model) * sizeof(float));
        ok = d->slots[i].ring != NULL;
    }
    if (ok)
        return d;
    drafter_close(d);
    return NULL;
}

void drafter_close(drafter *d)
{
    if (!d)
        return;
    for (int i = 0; i < d->slot_count; i++)
        free(d->slots[i].ring);
    free(d->rows);
    free(d->logits);
    free(d);
}

static float *taps_at(const drafter *d, int slot, int position)
{
    assert(slot < d->slot_count && position >= 0);
    return d->slots[slot].ring + (size_t)(position % draft_ring_rows(d->model)) * draft_tap_values(d->model);
}

/* The length of the draft model's sequence. */
static int stored(const drafter *d, int slot)
{
    return d->device->sequences->all[slot].length;
}

/* The first position that a token at `length` attends to. */
static int window_start(const drafter *d, int length)
{
    return max_int(length - d->model->shape.window + 1, 0);
}

void drafter_truncate(drafter *d, int slot, int length)
{
    slot_taps *t = &d->slots[slot];
    t->end = min_int(t->end, length);
    t->first = min_int(t->first, t->end);
    d->device->rewind(d->device, slot, max_int(t->end - t->origin, 0));
}

/* Forgets all of a slot, so that its next taps are those of `position`. */
static void start_at(drafter *d, int slot, int position)
{
    drafter_truncate(d, slot, 0);
    d->slots[slot].first = d->slots[slot].end = position;
}

float *drafter_taps_for(drafter *d, int slot, int position, int total)
{
    slot_taps *t = &d->slots[slot];
    /* The window is rounded down to a page, since the prompt cache takes only whole ones. */
    if (position < window_start(d, total - 1) / KV_PAGE * KV_PAGE)
        return NULL;
    if (position != t->end)
        start_at(d, slot, position);
    t->end++;
    t->first = max_int(t->first, t->end - draft_ring_rows(d->model));
    return taps_at(d, slot, position);
}

/* The ring is a whole number of pages, so a page never wraps. */
static span page_of_taps(const drafter *d, int slot, int page)
{
    return (span){(const char *)taps_at(d, slot, page * KV_PAGE),
                  KV_PAGE * draft_tap_values(d->model) * sizeof(float)};
}

void drafter_save(drafter *d, int slot, prefix_cache *c, const int *tokens)
{
    const slot_taps *t = &d->slots[slot];
    for (int page = divide_up(t->first, KV_PAGE); page < t->end / KV_PAGE; page++)
        prefix_keep_extra(c, (extra_page){slot, page, d->salt}, tokens, page_of_taps(d, slot, page));
}

void drafter_load(drafter *d, int slot, prefix_cache *c, int length)
{
    slot_taps *t = &d->slots[slot];
    if (t->end != length)
        start_at(d, slot, length);
    while (t->first % KV_PAGE == 0 && t->first > window_start(d, length) &&
           prefix_read_extra(c, (extra_page){slot, t->first / KV_PAGE - 1, d->salt},
                             taps_at(d, slot, t->first - KV_PAGE), page_of_taps(d, slot, 0).size)) {
        t->first -= KV_PAGE;
        /* A sequence cannot grow at its front, so it is made again from the ring. */
        d->device->rewind(d->device, slot, 0);
    }
}

bool drafter_catch_up(drafter *d, int slot, int length, error *err)
{
    slot_taps *t = &d->slots[slot];
    if (t->end != length)
        start_at(d, slot, length);
    int first = max_int(t->first, window_start(d, length));
    /* Start the sequence again if it is empty, if it ends before the taps that are wanted, or if a draft
     * would take it past its context. */
    if (stored(d, slot) == 0 || t->origin + stored(d, slot) < first ||
        length - t->origin + MAX_DRAFT >= DRAFT_SPAN) {
        d->device->rewind(d->device, slot, 0);
        t->origin = first;
    }
    while (t->origin + stored(d, slot) < length) {
        int next = stored(d, slot);
        int count = min_int(length - t->origin - next, d->step_rows);
        for (int i = 0; i < count; i++)
            d->rows[i] = (step_row){slot, next + i, .taps = taps_at(d, slot, t->origin + next + i)};
        if (!d->device->run(d->device, &(step){d->rows, count, .from_taps = true}, err))
            return false;
    }
    return true;
}

/* Sets *token to the likeliest, and returns its probability among the tokens that come near it. That is from
 * 0 to 1 even if the logits are not finite. */
static float likeliest(const float *logits, int vocabulary, int *token)
{
    float peak = logits[0], total = 0;
    *token = 0;
    for (int i = 1; i < vocabulary; i++)
        if (logits[i] > peak) {
            peak = logits[i];
            *token = i;
        }
    for (int i = 0; i < vocabulary; i++)
        total += logits[i] > peak - NEGLIGIBLE_LOGITS ? expf(logits[i] - peak) : 0;
    return total >= 1 ? 1 / total : 0;
}

bool drafter_propose(drafter *d, int slot, int anchor, int count, proposal *out, error *err)
{
    int context = stored(d, slot), vocabulary = d->model->shape.vocabulary;
    assert(count > 0 && count <= MAX_DRAFT && count < d->step_rows);
    /* Each mask's row predicts the token at its own position, so the anchor's row wants no logits. */
    d->rows[0] = (step_row){slot, context, anchor};
    for (int i = 1; i <= count; i++)
        d->rows[i] = (step_row){slot, context + i, d->model->encoder.mask_token, .wants_logits = true};
    if (!d->device->run(d->device, &(step){d->rows, count + 1, d->logits}, err))
        return false;
    d->device->rewind(d->device, slot, context); /* only keys and values that come from taps may stay */
    out->count = count;
    for (int i = 0; i < count; i++)
        out->confidences[i] =
            likeliest(d->logits + (size_t)i * (size_t)vocabulary, vocabulary, &out->tokens[i]);
    return true;
}

const float *drafter_logits(const drafter *d)
{
    return d->logits;
}
