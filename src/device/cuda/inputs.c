/* inputs.c - what the card is told about a step.
 *
 * Launches depend only on the step's shape, so that a graph of them can be used again. Everything else, such
 * as positions and pages, is data that the kernels read. It is written to PINNED_INPUTS here, and the step's
 * first order copies that to the card. */
#include "base/numbers.h"
#include "device/cuda/state.h"

#include <assert.h>

static void *input(const cuda_stage *g, size_t offset)
{
    return (uint8_t *)g->pinned[PINNED_INPUTS] + offset;
}

/* Brings the card's table of a sequence's global pages up to date, from the first entry that differs from its
 * pinned mirror. This copy has no fixed size, so it is ordered here, outside any graph. */
static void send_pages(cuda_stage *g, int sequence, int length)
{
    const sequences *table = g->setting.sequences;
    const int *pages = table->all[sequence].pages;
    size_t row = (size_t)sequence * (size_t)table->counts.global;
    int *mirror = (int *)g->pinned[PINNED_TABLE] + row, first = 0, end = divide_up(length, KV_PAGE);
    while (first < end && mirror[first] == pages[first])
        first++;
    if (first == end)
        return;
    size_t bytes = (size_t)(end - first) * sizeof *pages;
    memcpy(mirror + first, pages + first, bytes);
    link_upload(&g->link, (int *)g->buffers[CARD_TABLE] + row + first, mirror + first, bytes);
}

/* Writes a run's row_places and its sequence's length. Whatever it spills goes to the spare pages from
 * `spill_page` on. Returns the first spare page that is still free. */
static int place_run(cuda_stage *g, row_run run, int spill_page)
{
    const step_row *first = &g->step->rows[run.first];
    const sequences *table = g->setting.sequences;
    int length = first->position + run.count;
    int first_spilled = sequences_window_start(table, first->position) + table->counts.ring;
    row_place *places = input(g, g->at.places);
    for (int i = 0; i < run.count; i++)
        places[run.first + i] = (row_place){first->sequence, first->position + i, first_spilled, spill_page};
    ((int *)input(g, g->at.lengths))[first->sequence] = length;
    send_pages(g, first->sequence, length);
    return spill_page + max_int(divide_up(length, KV_PAGE) - first_spilled, 0);
}

/* Cuts the step into runs, one for each sequence. */
static void list_runs(cuda_stage *g)
{
    const step *s = g->step;
    row_run *runs = input(g, g->at.runs);
    int spilled = 0;
    for (row_run run = {0}; run.first < s->count; run.first += run.count) {
        for (run.count = 1; run.first + run.count < s->count; run.count++)
            if (s->rows[run.first + run.count].sequence != s->rows[run.first].sequence)
                break;
        runs[g->form.runs++] = run;
        g->form.longest_run = max_int(g->form.longest_run, run.count);
        spilled = place_run(g, run, spilled);
    }
    assert(g->form.runs <= g->setting.plan->capacity.sequences);
    assert(spilled <= s->count / KV_PAGE); /* as CARD_SPILL is sized */
    g->form.spills = spilled > 0;
}

/* A task for the pool. The host computes RoPE's angles, so that they are the same as on the CPU. */
static void find_row_angles(void *context, int row, int thread)
{
    (void)thread;
    const cuda_stage *g = context;
    const rope *ropes[LAYER_KINDS] = {&g->setting.model->global_rope, &g->setting.model->sliding_rope};
    for (layer_kind kind = GLOBAL_LAYERS; kind < LAYER_KINDS; kind++)
        rope_angles_at((rope_angles *)input(g, g->at.angles[kind]) + row, ropes[kind],
                       g->step->rows[row].position);
}

/* Lists the rows that want logits, and decides from which layer on only keys and values are needed. That is
 * the last layer if nothing reads its output, and every layer if a draft model is only storing taps. */
static void list_outputs(cuda_stage *g)
{
    const step *s = g->step;
    step_shape *form = &g->form;
    int *picked = input(g, g->at.picked), last = g->shape->layer_count - 1;
    bool wants_last = step_taps_layer(s, last);
    for (int row = 0; row < s->count; row++) {
        wants_last |= s->rows[row].wants_logits;
        if (s->rows[row].wants_logits && g->share->head)
            picked[form->outputs++] = row;
    }
    bool last_is_divided = g->setting.plan->experts[last].home == EXPERTS_DIVIDED;
    if (s->from_taps)
        form->first_storing_layer = 0;
    else /* the stage that borrows a divided layer's experts always expects its rows */
        form->first_storing_layer = wants_last || last_is_divided ? last + 1 : last;
    form->tap_count = s->tap_count;
    for (int i = 0; i < s->tap_count; i++)
        form->tapped_layers[i] = s->tapped_layers[i];
}

void inputs_prepare(cuda_stage *g)
{
    const step *s = g->step;
    assert(s->count > 0 && s->count <= g->setting.plan->capacity.step_rows && s->tap_count <= MAX_TAPS);
    stage_buffers shared = host_buffers(g->host);
    g->form = (step_shape){.rows = s->count, .has_lent_frames = g->lending.now > 0};
    g->at = cuda_inputs_at(g->shape, g->setting.plan->capacity.sequences, s->count);
    list_runs(g);
    list_outputs(g);
    for (int layer = g->share->first_layer; layer < min_int(g->share->end_layer, g->form.first_storing_layer);
         layer++)
        if (keeps_experts_in_ram(g, layer) && !expert_cache_holds_all(&g->experts, layer))
            g->form.handoffs[layer / 32] |= 1u << layer % 32;
    if (s->count == 1) /* not worth waking the threads */
        find_row_angles(g, 0, 0);
    else
        pool_run(g->setting.pool, find_row_angles, g, s->count);
    memcpy(input(g, g->at.residual), shared.residual, residual_bytes(g));
    if (g->share->continues_divided) {
        memcpy(g->pinned[PINNED_NORMED], shared.normed, residual_bytes(g));
        memcpy(g->pinned[PINNED_CHOICES], shared.choices,
               (size_t)(s->count * g->shape->experts_used) * sizeof *shared.choices);
    }
}
