/* routing.c - chooses each row's experts, and groups the rows by expert. */
#include "device/cpu/routing.h"

#include "device/cpu/phase.h"

#include <math.h>

typedef struct {
    pass *pass;
    const float *bias;
} choosing;

/* A task is one live row. */
static void choose_experts(void *context, int index, int thread)
{
    (void)thread;
    const choosing *job = context;
    const pass *p = job->pass;
    const shape *s = &p->model->shape;
    const float *logits = float_row(p->scratch.router_scores, row_at(p->live, index), s->experts);
    expert_choice *best = p->scratch.choices + (size_t)index * (size_t)s->experts_used;

    /* An insertion sort that keeps only the best `experts_used`, by score plus bias. Of equals, the lower
     * expert wins. The bias only selects, so it is left out of the weights. */
    int count = 0;
    for (int e = 0; e < s->experts; e++) {
        float score = 1 / (1 + expf(-logits[e])), biased = score + job->bias[e];
        int at = count;
        for (; at > 0 && biased > best[at - 1].weight + job->bias[best[at - 1].expert]; at--)
            if (at < s->experts_used)
                best[at] = best[at - 1];
        if (at < s->experts_used)
            best[at] = (expert_choice){e, score};
        if (count < s->experts_used)
            count++;
    }

    float sum = 0;
    for (int i = 0; i < count; i++)
        sum += best[i].weight;
    for (int i = 0; i < count; i++)
        best[i].weight *= s->routed_scale / (s->normalize_routing ? fmaxf(sum, SMALLEST_SCORE_SUM) : 1);
}

void route_rows(pass *p, const layer_weights *w)
{
    choosing job = {p, w->router_bias};
    run_phase(p, "choose experts", choose_experts, &job, p->live.count);
}

void route_by_expert(pass *p, int *starts)
{
    const shape *s = &p->model->shape;
    const expert_choice *choices = p->scratch.choices;
    int total = p->live.count * s->experts_used;

    /* A counting sort. Filling backwards turns each expert's end into its start. */
    memset(starts, 0, (size_t)(s->experts + 1) * sizeof *starts);
    for (int i = 0; i < total; i++)
        if (choices[i].expert != NO_EXPERT)
            starts[choices[i].expert]++;
    for (int e = 1; e <= s->experts; e++)
        starts[e] += starts[e - 1];
    for (int i = total - 1; i >= 0; i--) {
        if (choices[i].expert == NO_EXPERT)
            continue;
        starts[choices[i].expert]--;
        int at = starts[choices[i].expert];
        p->scratch.routed_rows[at] = row_at(p->live, i / s->experts_used);
        p->scratch.routed_weights[at] = choices[i].weight;
    }
}
