#include "plan/costs.h"

#include <math.h>

/* A desktop: two channels of DDR5, and PCIe 4.0 x16. */
#define TYPICAL_READ_RATE 60e9
#define TYPICAL_CORE_MULTIPLY_RATE 80e9
#define TYPICAL_UPLOAD_RATE 20e9
#define TYPICAL_HANDOFF_SECONDS 60e-6

/* Below this a step is decoding, and must not wait for uploads. */
#define LEAST_STREAM_ROWS 32

static double or_typical(double measured, double typical)
{
    return measured > 0 ? measured : typical;
}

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
    return handoff + (1 - costs_hit_rate(held_share)) * on_cpu < (1 - held_share) * (handoff + on_cpu);
}

int costs_stream_rows(const model *m, const plan_machine *machine, const plan_gpu *gpu, int step_rows)
{
    const shape *s = &m->shape;
    double bytes = (double)feed_forward_bytes(typical_experts(m));
    double upload = bytes / or_typical(gpu->upload_rate, TYPICAL_UPLOAD_RATE);
    double read = bytes / or_typical(machine->read_rate, TYPICAL_READ_RATE);
    double multiply = 3.0 * s->hidden * s->expert_width /
                      or_typical(machine->multiply_rate, TYPICAL_CORE_MULTIPLY_RATE * machine->cores);
    for (int rows = LEAST_STREAM_ROWS; rows <= step_rows && !gpu->remote; rows += LEAST_STREAM_ROWS) {
        double distinct = s->experts * (1 - pow(1 - (double)s->experts_used / s->experts, rows));
        if (fmax(distinct * read, (double)rows * s->experts_used * multiply) > distinct * upload)
            return rows;
    }
    return NEVER_STREAM;
}
