/* The planner's preferences: which context, step size and split between CPU and GPU to try, in what order. */
#include "base/numbers.h"
#include "plan/costs.h"
#include "plan/placement.h"

#define DEFAULT_STEP_ROWS 512
#define RESIDENT_STEP_ROWS 2048
#define STREAMING_STEP_ROWS 4096
/* CUDA sorts a step's rows by expert in shared memory, of which some cards have only 64 KiB. */
#define MOST_GPU_STEP_ROWS 16384
/* An agent's first prompt alone can be 25,000 tokens. With less than this it is better to move weights. */
#define USEFUL_CONTEXT 32768
/* Some agents refuse to start with less. */
#define AGENT_CONTEXT 65536
/* Worth the last of the host's memory. Beyond it, context is taken only while some is left over. */
#define AMPLE_CONTEXT 131072
#define CONTEXT_UNIT 256

/* How much room the host must have beside its working memory. */
typedef enum {
    ROOM_BARE,        /* for weights that cannot be paged */
    ROOM_FOR_PAGING,  /* those, or else half of its memory for the page cache */
    ROOM_TIGHT,       /* for all its weights */
    ROOM_COMFORTABLE, /* and some to spare */
    ROOM_AMPLE,       /* and enough for the user's other programs */
} host_room;

static size_t pinned_bytes(const plan *p, const plan_request *r)
{
    return r->load == LOAD_READ || r->lock ? p->host.weight_bytes : 0;
}

static size_t working_bytes(const plan *p)
{
    return p->host.kv_bytes + p->host.scratch_bytes + p->host.margin;
}

static bool fits(plan *p, const planner *with, trial t, host_room room)
{
    bool on_gpus = placement_make(p, with, t);
    size_t beside = pinned_bytes(p, with->request);
    if (room >= ROOM_TIGHT)
        beside = p->host.weight_bytes + (room == ROOM_AMPLE         ? ample_spare(p->host.capacity)
                                         : room == ROOM_COMFORTABLE ? COURTESY
                                                                    : 0);
    else if (room == ROOM_FOR_PAGING && !beside)
        beside = p->host.capacity / 2;
    return on_gpus && working_bytes(p) + beside <= p->host.capacity;
}

/* The largest context up to the trial's that fits; 0 if none does. */
static int largest_context(const planner *with, trial t, host_room room)
{
    plan p;
    if (fits(&p, with, t, room))
        return t.context;
    int low = 0, high = (t.context - 1) / CONTEXT_UNIT;
    while (low < high) {
        int middle = (low + high + 1) / 2;
        t.context = middle * CONTEXT_UNIT;
        if (fits(&p, with, t, room))
            low = middle;
        else
            high = middle - 1;
    }
    return low * CONTEXT_UNIT;
}

static int useful_context(const planner *with)
{
    const plan_request *r = with->request;
    return r->context
               ? r->context
               : min_int(r->least_context ? r->least_context : USEFUL_CONTEXT, with->model->shape.context);
}

/* Where the CPU runs layers, their KV competes with their weights for memory. */
static int context_for_host(const planner *with, trial t)
{
    int comfortable = largest_context(with, t, ROOM_COMFORTABLE);
    if (comfortable >= useful_context(with))
        return comfortable;
    t.context = min_int(t.context, useful_context(with));
    if (with->request->least_context)
        return t.context;
    return max_int(largest_context(with, t, ROOM_FOR_PAGING), min_int(CONTEXT_UNIT, t.context));
}

static size_t gpu_memory(const plan_machine *machine)
{
    size_t total = 0;
    for (int g = 0; g < machine->gpu_count; g++)
        total += machine->gpus[g].free_memory;
    return total;
}

/* Keys and values take memory from experts, so they get a quarter of it, or what an agent needs. */
static int context_beside_experts(const planner *with, const capacity *c)
{
    const shape *s = &with->model->shape;
    size_t each = footprint_head_bytes(c) *
                  (size_t)(s->kv_heads * max_int(s->layer_count - shape_sliding_layers(s), 1));
    int affordable = (int)min_size(gpu_memory(with->machine) / 4 / each, SHAPE_MAX_CONTEXT) / 4096 * 4096;
    return max_int(min_int(max_int(affordable, AGENT_CONTEXT), s->context), useful_context(with));
}

/* Whether context that is not in use costs nothing, since its memory caches experts meanwhile. */
static bool lends_context(const planner *with)
{
    bool lends = with->request->cache_mib == AUTOMATIC;
    for (const plan_gpu *gpu = with->machine->gpus; gpu < with->machine->gpus + with->machine->gpu_count;
         gpu++)
        lends &= gpu->sizing->lends_kv && !gpu->shared;
    return lends;
}

static int largest_up_to(const planner *with, trial t, int most, int step_rows, host_room room)
{
    t.context = min_int(with->model->shape.context, most);
    t.step_rows = with->request->step_rows ? t.step_rows : step_rows;
    return largest_context(with, t, room);
}

/* The context of a plan that spills, without paging. The less of it there is, the more is given up for it.
 * Each term grows with memory, and so the result does. */
static int context_when_spilled(const planner *with, trial t)
{
    plan p;
    placement_make(&p, with, t);
    int most = lends_context(with) ? SHAPE_MAX_CONTEXT : context_beside_experts(with, &p.capacity);
    int context = largest_up_to(with, t, most, STREAMING_STEP_ROWS, ROOM_AMPLE);
    if (context < min_int(most, AMPLE_CONTEXT))
        context = largest_up_to(with, t, min_int(most, AMPLE_CONTEXT), STREAMING_STEP_ROWS, ROOM_COMFORTABLE);
    if (context < AGENT_CONTEXT)
        context = largest_up_to(with, t, AGENT_CONTEXT, t.step_rows, ROOM_TIGHT);
    return context;
}

/* Experts leave the GPUs first. Then the context shrinks, and only then do whole layers leave. */
static trial spill(const planner *with, trial t)
{
    plan p;
    t.spill = true;
    if (!with->request->context)
        t.context = max_int(context_when_spilled(with, t), useful_context(with));
    while (!placement_make(&p, with, t))
        t.cpu_layers++;
    return t;
}

static bool is_worth_its_scratch(const plan *p)
{
    bool hybrid = plan_is_hybrid(p);
    for (const share *s = p->gpus; s < p->gpus + p->gpu_count; s++)
        if (share_has_work(s) &&
            (s->scratch_bytes > s->capacity / 6 || (hybrid && s->stream_rows == NEVER_STREAM)))
            return false;
    return true;
}

static int longest_step(const planner *with, const plan *p)
{
    bool overlaps = p->gpu_count > 1 && with->machine->gpus[0].sizing->overlaps_passes;
    return plan_is_hybrid(p) ? STREAMING_STEP_ROWS : overlaps ? 2 * RESIDENT_STEP_ROWS : RESIDENT_STEP_ROWS;
}

/* A longer step gives each expert more rows, and spreads the cost of uploading it. */
static int choose_step_rows(const planner *with, trial t)
{
    plan p;
    host_room room = fits(&p, with, t, ROOM_TIGHT) ? ROOM_TIGHT : ROOM_BARE; /* but it is not worth paging */
    int shortest = t.step_rows;
    if (room == ROOM_BARE && t.spill) /* every byte of scratch would be one more that is read from disk */
        return shortest;
    for (t.step_rows = longest_step(with, &p); t.step_rows > shortest; t.step_rows /= 2)
        if (fits(&p, with, t, room) && is_worth_its_scratch(&p))
            break;
    return t.step_rows;
}

/* With every weight on the GPUs. Beyond what an agent needs, context leaves room for steps of a good length.
 */
static int context_when_resident(const planner *with, trial t)
{
    int largest = largest_context(with, t, ROOM_BARE), enough = max_int(AGENT_CONTEXT, useful_context(with));
    if (with->request->context || largest <= enough)
        return largest;
    return max_int(largest_up_to(with, t, largest, RESIDENT_STEP_ROWS, ROOM_BARE), enough);
}

static trial choose(const planner *with)
{
    const plan_request *r = with->request;
    int parts = with->model->shape.layer_count + 1; /* with the head */
    int offloaded = with->machine->gpu_count == 0 ? 0 : r->gpu_layers == AUTOMATIC ? parts : r->gpu_layers;
    trial t = {.context = r->context ? r->context : with->model->shape.context,
               .step_rows = r->step_rows ? r->step_rows : DEFAULT_STEP_ROWS,
               .cpu_layers = max_int(parts - offloaded, 0)};
    if (offloaded) {
        t.step_rows = min_int(t.step_rows, MOST_GPU_STEP_ROWS);
        int largest = context_when_resident(with, t);
        bool may_spill = r->fit && r->gpu_layers == AUTOMATIC, is_enough = largest >= useful_context(with);
        if (may_spill && (!is_enough || (largest < t.context && lends_context(with)))) {
            trial spilled = spill(with, t);
            t.context = largest;
            t = is_enough && largest >= spilled.context ? t : spilled;
        } else if (is_enough) {
            t.context = largest;
        } else {
            t.squeeze = true;
            t.context = useful_context(with);
            if (!r->context && !r->least_context)
                t.context = max_int(largest_context(with, t, ROOM_BARE), min_int(t.context, 4096));
        }
    }
    if (!r->context && t.cpu_layers > 0)
        t.context = context_for_host(with, t);
    if (!r->step_rows && t.cpu_layers < parts && !t.squeeze)
        t.step_rows = choose_step_rows(with, t);
    return t;
}

static bool would_fit(planner with, const plan_request *changed)
{
    plan p;
    with.request = changed;
    return fits(&p, &with, choose(&with), ROOM_BARE);
}

/* The first change of options, among ever larger ones, that makes it fit. NULL if there is none. */
static const char *remedy(const planner *with)
{
    plan_request r = *with->request;
    r.cache_mib = min_int(r.cache_mib, 0);
    if (would_fit(*with, &r))
        return "a smaller --moe-cache-mib fits";
    r.split.count = 0;
    if (would_fit(*with, &r))
        return "it fits without --tensor-split";
    r.gpu_layers = AUTOMATIC;
    r.fit = true;
    if (would_fit(*with, &r))
        return "-ngl auto --fit on fits, by keeping some weights in RAM";
    r.load = LOAD_MAP;
    r.lock = false;
    if (would_fit(*with, &r))
        return "--load-mode mmap leaves the weights on disk";
    r.step_rows = 64;
    return would_fit(*with, &r) ? "a smaller -ub needs less" : NULL;
}

static bool refuse(const plan *p, const planner *with, trial t, error *err)
{
    size_t pinned = pinned_bytes(p, with->request);
    error_set(err, "needs %.1f GiB%s, and %.1f GiB is free", in_gib(working_bytes(p) + pinned),
              pinned ? " with the weights" : "", in_gib(p->host.capacity));
    for (int g = p->gpu_count - 1; g >= 0; g--) {
        const share *s = &p->gpus[g];
        if (share_has_work(s) && share_bytes(s) + s->margin > s->capacity)
            error_set(err, "needs %.1f GiB on %s, which has %.1f GiB free",
                      in_gib(share_bytes(s) + s->margin), with->machine->gpus[g].name, in_gib(s->capacity));
    }
    error_set(err, "%s: not enough memory: a context of %d tokens %s", with->model->file->path, t.context,
              err->message);
    int fitting = largest_context(with, t, ROOM_BARE);
    const char *other = remedy(with);
    if (fitting)
        error_set(err, "%s; -c %d fits", err->message, fitting);
    return other ? fail(err, "%s; %s", err->message, other) : false;
}

/* Each has its own rings, and a plan that fits is worth more than serving several requests at once. */
static int choose_sequences(planner with)
{
    plan_request several = *with.request;
    several.sequences = DEFAULT_SEQUENCES;
    return would_fit(with, &several) ? DEFAULT_SEQUENCES : 1;
}

bool plan_make(plan *p, const model *m, const kernels *k, const plan_request *request,
               const plan_machine *machine, error *err)
{
    plan_request settled = *request;
    planner with = {m, k, &settled, machine};
    if (settled.sequences == AUTOMATIC)
        settled.sequences = choose_sequences(with);
    trial t = choose(&with);
    p->fits = fits(p, &with, t, ROOM_BARE);
    /* KV memory is committed only as the context fills, so at first it leaves its room to the weights. */
    size_t needed = working_bytes(p) + p->host.weight_bytes;
    p->paged_bytes = pinned_bytes(p, request) || needed <= p->host.capacity
                         ? 0
                         : min_size(needed - p->host.capacity, p->host.weight_bytes);
    p->residence = request->load == LOAD_READ           ? RESIDENCE_COPIED
                   : p->paged_bytes <= p->host.kv_bytes ? RESIDENCE_MAPPED
                                                        : RESIDENCE_ON_DEMAND;
    p->evicts_uploads = working_bytes(p) + m->file->tensor_bytes > p->host.capacity;
    /* Pinned pages cannot be reclaimed. Linux would also copy each page of a private mapping to pin it, on
     * one thread and into small pages, so we read the weights ourselves. */
    for (int g = 0; g < p->gpu_count; g++) {
        const plan_gpu *gpu = &machine->gpus[g];
        p->gpus[g].pins_experts = p->gpus[g].duties.streams && gpu->sizing->pins_weights && !gpu->shared &&
                                  request->load != LOAD_MAP && needed <= p->host.capacity / 4 * 3;
        p->residence = p->gpus[g].pins_experts ? RESIDENCE_COPIED : p->residence;
    }
    p->estimate = costs_of_token(p, m, machine);
    return p->fits || refuse(p, &with, t, err);
}
