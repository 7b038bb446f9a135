/* cpu.c - the CPU as a stage, and as the host of a GPU's experts. forward.c has the model itself.
 *
 * Both are the same object. The host's calls work on a copy of the pass, in which some scratch pointers are
 * replaced by the caller's buffers. So the routing and the experts are the code that the CPU's own layers
 * run, and no row is copied. */
#include "device/cpu/cpu.h"

#include "base/numbers.h"
#include "base/virtual_memory.h"
#include "device/cpu/routing.h"

#include <stdlib.h>

typedef struct {
    stage interface; /* first, so that the two pointers convert */
    pass pass;
    const share *share;      /* the layers that the plan gave the CPU */
    uint8_t *scratch_memory; /* what `pass.scratch` points into */
    size_t scratch_bytes;
} cpu_stage;

static stage_result cpu_run(stage *self, const step *s, error *err)
{
    (void)err;
    cpu_stage *cpu = (cpu_stage *)self;
    cpu->pass.step = s;
    return pass_forward(&cpu->pass, cpu->share);
}

host_experts *cpu_as_host(stage *cpu)
{
    return (host_experts *)cpu;
}

stage_buffers host_buffers(host_experts *h)
{
    const scratch *s = &((cpu_stage *)h)->pass.scratch;
    return (stage_buffers){s->residual, s->normed, s->choices};
}

void host_route(host_experts *h, int layer, float *scores, int rows)
{
    pass p = ((cpu_stage *)h)->pass;
    p.scratch.router_scores = scores;
    pass_choose_live_rows(&p, rows, EVERY_ROW);
    route_rows(&p, &p.model->layers[layer]);
}

void host_run_experts(host_experts *h, int layer, float *normed, int rows, float *sum)
{
    pass p = ((cpu_stage *)h)->pass;
    p.scratch.normed = normed;
    p.scratch.residual = sum;
    pass_choose_live_rows(&p, rows, EVERY_ROW);
    pass_chosen_experts(&p, layer);
}

static bool cpu_copy(stage *self, const page_transfer *t, size_t offset, error *err)
{
    (void)err;
    const pass *p = &((cpu_stage *)self)->pass;
    kv_copy(&p->kv, t, offset, p->pool);
    return true;
}

static void cpu_close(stage *self)
{
    cpu_stage *cpu = (cpu_stage *)self;
    kv_close(&cpu->pass.kv);
    virtual_free(cpu->scratch_memory, cpu->scratch_bytes);
    free(cpu);
}

static bool allocate(cpu_stage *cpu, const sequences *table, error *err)
{
    pass *p = &cpu->pass;
    const capacity *c = &table->capacity;
    if (!kv_open(&p->kv, table, cpu->share->end_layer, err))
        return false;
    /* The first call only counts, and the second lays the buffers out. */
    cpu->scratch_bytes = footprint_scratch(&p->scratch, NULL, p->model, p->kernels, c);
    cpu->scratch_memory = virtual_allocate(cpu->scratch_bytes, true);
    if (!cpu->scratch_memory)
        return fail(err, "not enough memory for %.1f GiB of scratch; lower -ub", in_gib(cpu->scratch_bytes));
    footprint_scratch(&p->scratch, cpu->scratch_memory, p->model, p->kernels, c);
    return true;
}

stage *cpu_open(const stage_setting *setting, error *err)
{
    cpu_stage *cpu = malloc(sizeof *cpu);
    if (!cpu) {
        error_set(err, "not enough memory for a device");
        return NULL;
    }
    *cpu = (cpu_stage){.interface = {.run = cpu_run, .copy = cpu_copy, .close = cpu_close},
                       .share = &setting->plan->host,
                       .pass = {.model = setting->model,
                                .kernels = setting->kernels,
                                .pool = setting->pool,
                                .threads = setting->plan->capacity.threads,
                                .reads_ahead = setting->plan->residence == RESIDENCE_ON_DEMAND}};
    if (allocate(cpu, setting->sequences, err))
        return &cpu->interface;
    cpu_close(&cpu->interface);
    return NULL;
}
