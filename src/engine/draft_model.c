/* draft_model.c - the draft model is planned as any model is, for a machine that has only the GPU chosen for
 * it.
 *
 * It has a sequence for each of the target's slots, and keeps the default KV types whatever the target's
 * are. */
#include "engine/draft_model.h"

#include "base/numbers.h"
#include "engine/pipeline.h"

#include <stdlib.h>

/* Catching up with a whole window takes a few steps of this length. A draft needs only MAX_DRAFT + 1 rows. */
#define DRAFT_STEP_ROWS 128

draft_model *draft_model_open(const char *path, const model *target, error *err)
{
    draft_model *d = calloc(1, sizeof *d);
    if (!d) {
        error_set(err, "%s: not enough memory to open it", path);
        return NULL;
    }
    d->file = gguf_open(path, err);
    if (d->file && model_bind_draft(&d->model, d->file, target, err))
        return d;
    draft_model_close(d);
    return NULL;
}

void draft_model_close(draft_model *d)
{
    if (!d)
        return;
    if (d->device)
        d->device->close(d->device);
    pool_close(d->own_pool);
    gguf_close(d->file);
    free(d);
}

/* Of equals, the last. -1 if there is none. */
static int roomiest_local_gpu(const plan_machine *machine)
{
    int best = -1;
    for (int g = 0; g < machine->gpu_count; g++)
        if (!machine->gpus[g].remote &&
            (best < 0 || machine->gpus[g].free_memory >= machine->gpus[best].free_memory))
            best = g;
    return best;
}

bool draft_model_choose_gpu(draft_model *d, const draft_options *options, const plan_machine *machine,
                            const gpu *gpus, error *err)
{
    plan_machine offered = options->assumed ? *options->assumed : *machine;
    gpu found[MAX_GPUS];
    if (options->devices && options->gpu_layers && !options->assumed) {
        gpu_workload work = {{&d->model}, 1, (tensor_type[KV_SIDES]){TYPE_F16, TYPE_F16}};
        if (!gpus_find(&(gpu_choice){options->devices}, &work, &offered, found, &(error){0}, err))
            return fail(err, "--device-draft: %s", err->message);
        gpus = found;
    }
    int chosen = options->gpu_layers ? roomiest_local_gpu(&offered) : -1;
    d->machine = *machine;
    d->machine.gpu_count = chosen >= 0 ? 1 : 0;
    d->gpu = -1;
    if (chosen < 0)
        return true;
    d->machine.gpus[0] = offered.gpus[chosen];
    d->card = gpus[chosen];
    /* If the target uses the same GPU, the two must be planned from one figure for its free memory. */
    for (int g = 0; g < machine->gpu_count; g++)
        if (strcmp(machine->gpus[g].name, offered.gpus[chosen].name) == 0) {
            d->gpu = g;
            d->machine.gpus[0] = machine->gpus[g];
        }
    return true;
}

bool draft_model_plan(draft_model *d, const draft_options *options, const kernels *k,
                      const plan_request *target, plan_machine *machine, error *err)
{
    plan_request request = PLAN_DEFAULTS;
    request.sequences = target->sequences == AUTOMATIC ? DEFAULT_SEQUENCES : max_int(target->sequences, 1);
    request.context = request.sequences * DRAFT_SPAN;
    request.step_rows = DRAFT_STEP_ROWS;
    request.threads = options->threads ? options->threads : target->threads;
    request.gpu_layers = options->gpu_layers;
    request.load = target->load;
    const plan_machine *own = &d->machine;
    if (!plan_make(&d->plan, &d->model, k, &request, own, err))
        return false;
    /* On the host it also needs the drafter's rings of taps. The head is the target's, so it costs nothing
     * more where both run it on the CPU. */
    size_t rings = (size_t)(request.sequences * draft_ring_rows(&d->model)) * draft_tap_values(&d->model) *
                   sizeof(float);
    bool shares_head = d->plan.host.head && (machine->gpu_count == 0 || target->gpu_layers == 0);
    d->host_bytes = share_bytes(&d->plan.host) + rings - (shares_head ? matrix_bytes(&d->model.head) : 0);
    d->gpu_bytes = own->gpu_count ? share_bytes(&d->plan.gpus[0]) : 0;
    machine->free_memory -=
        min_size(d->host_bytes + (own->gpus[0].shared ? d->gpu_bytes : 0), machine->free_memory);
    if (d->gpu >= 0)
        machine->gpus[d->gpu].free_memory -= min_size(d->gpu_bytes, machine->gpus[d->gpu].free_memory);
    return true;
}

bool draft_model_allocate(draft_model *d, const kernels *k, pool *threads, int thread_count, error *err)
{
    d->pool = threads;
    if (d->plan.capacity.threads != thread_count) {
        d->pool = d->own_pool = pool_open(d->plan.capacity.threads, err);
        if (!d->pool)
            return false;
    }
    d->device = pipeline_open(&d->model, k, &d->plan, d->pool, &d->card, NULL, err);
    return d->device != NULL;
}
