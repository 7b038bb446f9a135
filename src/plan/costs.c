/* costs.c - times from bytes and rates: decoding is taken to be limited by memory alone. */
#include "plan/costs.h"

#include <math.h>

/* For speeds that were not measured. Rates are in bytes or multiply-adds a second. The host is a desktop with
 * two channels of DDR5, and PCIe 4.0 x16. */
#define TYPICAL_READ_RATE 60e9
#define TYPICAL_CARD_READ_RATE 500e9
#define TYPICAL_UNIFIED_READ_RATE 230e9
#define TYPICAL_CORE_MULTIPLY_RATE 80e9
#define TYPICAL_UPLOAD_RATE 20e9
#define TYPICAL_HANDOFF_SECONDS 60e-6

/* Below this a step is decoding, and must not wait for uploads. */
#define LEAST_STREAM_ROWS 32

static double or_typical(double measured, double typical)
{
    return measured > 0 ? measured : typical;
}

/* The middle layer's experts stand for all: the first layer is dense, and types can differ between layers. */
static const feed_forward *typical_experts(const model *m)
{
    return &m->layers[m->shape.layer_count / 2].experts;
}

/* On XS.2, the hottest 60% of the experts were reported to serve 84% to 93% of choices. This gives 87%. */
double costs_hit_rate(double cached_share)
{
    return 1 - pow(1 - fmin(cached_share, 1), 2.2);
}

bool costs_favour_cache(const model *m, const plan_machine *machine, const plan_gpu *gpu, double held_share)
{
    double handoff = or_typical(gpu->handoff_seconds, TYPICAL_HANDOFF_SECONDS);
    double on_cpu = m->shape.experts_used * (double)feed_forward_bytes(typical_experts(m)) /
                    or_typical(machine->read_rate, TYPICAL_READ_RATE);
    /* Seconds for an average layer. With a cache every layer is handed off, but the CPU has less to read. */
    double with_cache = handoff + (1 - costs_hit_rate(held_share)) * on_cpu;
    double with_whole_layers = (1 - held_share) * (handoff + on_cpu);
    return with_cache < with_whole_layers;
}

/* The processors run one after another, so their times add up. A cache's hits do run beside its misses, but
 * they are a small part of a card's bytes. */
speed_estimate costs_of_token(const plan *p, const model *m, const plan_machine *machine)
{
    double seconds = (double)p->host.token_bytes / or_typical(machine->read_rate, TYPICAL_READ_RATE);
    bool assumes = p->host.token_bytes && machine->read_rate <= 0;
    for (int g = 0; g < p->gpu_count; g++) {
        const plan_gpu *gpu = &machine->gpus[g];
        const share *s = &p->gpus[g];
        double typical = gpu->shared ? TYPICAL_UNIFIED_READ_RATE : TYPICAL_CARD_READ_RATE;
        seconds += (double)s->token_bytes / or_typical(gpu->read_rate, typical);
        assumes |= s->token_bytes && gpu->read_rate <= 0;
        for (const expert_place *e = p->experts + s->first_layer; e < p->experts + s->end_layer; e++)
            if (e->home == EXPERTS_ON_HOST && e->frames + e->lent < m->shape.experts)
                seconds += or_typical(gpu->handoff_seconds, TYPICAL_HANDOFF_SECONDS);
    }
    return (speed_estimate){1 / seconds, assumes};
}

expert_costs costs_of_expert(const model *m, const plan_machine *machine, const plan_gpu *gpu)
{
    double bytes = (double)feed_forward_bytes(typical_experts(m));
    return (expert_costs){
        .upload = bytes / or_typical(gpu->upload_rate, TYPICAL_UPLOAD_RATE),
        .read = bytes / or_typical(machine->read_rate, TYPICAL_READ_RATE),
        .multiply = 3.0 * m->shape.hidden * m->shape.expert_width /
                    or_typical(machine->multiply_rate, TYPICAL_CORE_MULTIPLY_RATE * machine->cores)};
}

int costs_stream_rows(const model *m, const plan_machine *machine, const plan_gpu *gpu, int step_rows)
{
    const shape *s = &m->shape;
    expert_costs each = costs_of_expert(m, machine, gpu);
    if (gpu->sizing->shares_steps) /* then whatever the GPU takes is a gain */
        return step_rows < LEAST_STREAM_ROWS ? NEVER_STREAM : LEAST_STREAM_ROWS;
    for (int rows = LEAST_STREAM_ROWS; rows <= step_rows && !gpu->remote; rows += LEAST_STREAM_ROWS) {
        /* The expected number of experts that some row chooses, if all are equally likely. */
        double distinct = s->experts * (1 - pow(1 - (double)s->experts_used / s->experts, rows));
        double on_cpu = fmax(distinct * each.read, (double)rows * s->experts_used * each.multiply);
        if (on_cpu > distinct * each.upload)
            return rows;
    }
    return NEVER_STREAM;
}
