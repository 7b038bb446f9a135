#include "plan/plan.h"

#include "base/numbers.h"

#define DEFAULT_STEP_ROWS 512
/* The program, the tokenizer, requests in flight and page tables. */
#define OVERHEAD (128 * MIB)
/* Left to the rest of the machine when the context is ours to choose. */
#define COURTESY (512 * MIB)
/* An agent's first prompt alone can be 25,000 tokens. With less than this it is better to page weights. */
#define USEFUL_CONTEXT 32768
#define SMALLEST_CONTEXT 256

static void size_for(plan *p, const model *m, const kernels *k, int context, int step_rows)
{
    scratch unused;
    p->capacity.context = context;
    p->capacity.step_rows = min_int(step_rows, context);
    kv_footprint kv = footprint_kv(&m->shape, &p->capacity);
    p->kv_bytes = kv.pool_bytes + kv.ring_bytes;
    p->scratch_bytes = footprint_scratch(&unused, NULL, m, k, &p->capacity);
}

static size_t working_bytes(const plan *p)
{
    return p->kv_bytes + p->scratch_bytes + OVERHEAD;
}

/* The largest context up to `wanted` that fits beside `beside` other bytes; 0 if none does. */
static int largest_context(plan p, const model *m, const kernels *k, int wanted, size_t beside, size_t memory)
{
    int step_rows = p.capacity.step_rows;
    for (int context = wanted; context > 0; context = (context - 1) / SMALLEST_CONTEXT * SMALLEST_CONTEXT) {
        size_for(&p, m, k, context, step_rows);
        if (working_bytes(&p) + beside <= memory)
            return context;
    }
    return 0;
}

static int choose_context(const plan *p, const model *m, const kernels *k, size_t pinned, size_t memory)
{
    int trained = m->shape.context, useful = min_int(USEFUL_CONTEXT, trained);
    int comfortable = largest_context(*p, m, k, trained, p->weight_bytes + COURTESY, memory);
    if (comfortable >= useful)
        return comfortable;
    /* Weights that must be paged need the page cache more than we need the context. */
    int tight = largest_context(*p, m, k, useful, pinned, pinned ? memory : memory / 2);
    return tight ? tight : min_int(SMALLEST_CONTEXT, trained);
}

static bool refuse(const plan *p, const model *m, const kernels *k, size_t pinned, size_t memory, error *err)
{
    int fitting = largest_context(*p, m, k, p->capacity.context, pinned, memory);
    error_set(err, "%s: not enough memory: a context of %d tokens needs %.1f GiB%s, and %.1f GiB is free",
              m->file->path, p->capacity.context, in_gib(working_bytes(p) + pinned),
              pinned ? " with the weights" : "", in_gib(memory));
    if (fitting)
        return fail(err, "%s; -c %d fits", err->message, fitting);
    return fail(err, "%s; %s", err->message,
                pinned ? "--load-mode mmap leaves the weights on disk" : "a smaller -ub needs less");
}

bool plan_make(plan *p, const model *m, const kernels *k, const plan_request *request, plan_machine machine,
               error *err)
{
    int step_rows = request->step_rows ? request->step_rows : DEFAULT_STEP_ROWS;
    *p = (plan){.weight_bytes = m->file->tensor_bytes,
                .capacity = {.sequences = max_int(request->sequences, 1),
                             .step_rows = step_rows,
                             .threads = request->threads ? request->threads
                                                         : min_int(machine.cores, POOL_MAX_THREADS),
                             .kv_types = {request->kv_types[KV_KEYS], request->kv_types[KV_VALUES]}}};
    size_t memory = machine.free_memory;
    size_t pinned = request->load == LOAD_READ || request->lock ? p->weight_bytes : 0; /* cannot be paged */
    size_for(p, m, k, request->context ? request->context : choose_context(p, m, k, pinned, memory),
             step_rows);
    if (working_bytes(p) + pinned > memory)
        return refuse(p, m, k, pinned, memory, err);
    p->residence = request->load == LOAD_READ                                ? RESIDENCE_COPIED
                   : p->weight_bytes + p->scratch_bytes + OVERHEAD <= memory ? RESIDENCE_MAPPED
                                                                             : RESIDENCE_ON_DEMAND;
    return true;
}
