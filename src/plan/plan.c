/* plan.c - the planner's preferences: which context, step size and split between CPU and GPU to try, and in
 * what order.
 *
 * A `trial` fixes those choices, placement.c turns it into bytes, and `fits` compares them with the
 * machine's. Everything else here is a search over trials, which `choose` leads. */
#include "base/numbers.h"
#include "plan/costs.h"
#include "plan/placement.h"

#include <assert.h>

/* Rows in a step: on the CPU or where memory is short; with every weight on the GPUs; and with experts that
 * are uploaded for each step. */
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
/* The least that is chosen on GPUs that are too small and may not give weights up. */
#define SQUEEZED_CONTEXT 4096
/* The search for a context goes in steps of this many tokens. */
#define CONTEXT_UNIT 256

/* How much room the host must have beside its working memory. */
typedef enum {
    ROOM_BARE,        /* for weights that cannot be paged */
    ROOM_FOR_PAGING,  /* those, or else half of its memory for the page cache */
    ROOM_TIGHT,       /* for all its weights */
    ROOM_COMFORTABLE, /* and some to spare */
    ROOM_AMPLE,       /* and enough for the user's other programs */
} host_room;

/* The host's weights that cannot be dropped and read from the file again. */
static size_t pinned_bytes(const plan *p, const plan_request *r)
{
    return r->load == LOAD_READ || r->lock ? p->host.weight_bytes : 0;
}

/* What the host needs apart from weights. */
static size_t working_bytes(const plan *p)
{
    return p->host.kv_bytes + p->host.scratch_bytes + p->host.margin;
}

/* What `room` asks of the host beside its working memory. */
static size_t room_bytes(const plan *p, const plan_request *r, host_room room)
{
    size_t pinned = pinned_bytes(p, r), weights = p->host.weight_bytes;
    switch (room) {
    case ROOM_BARE: break;
    case ROOM_FOR_PAGING: return pinned ? pinned : p->host.capacity / 2;
    case ROOM_TIGHT: return weights;
    case ROOM_COMFORTABLE: return weights + COURTESY;
    case ROOM_AMPLE: return weights + ample_spare(p->host.capacity);
    }
    return pinned;
}

/* Places the trial in `p`, and says whether every GPU holds its share and the host has that room. */
static bool fits(plan *p, const planner *with, trial t, host_room room)
{
    bool on_gpus = placement_make(p, with, t);
    return on_gpus && working_bytes(p) + room_bytes(p, with->request, room) <= p->host.capacity;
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

/* The context that is worth moving weights for: what the user asked for, or else USEFUL_CONTEXT. */
static int useful_context(const planner *with)
{
    const plan_request *r = with->request;
    if (r->context)
        return r->context;
    return min_int(r->least_context ? r->least_context : USEFUL_CONTEXT, with->model->shape.context);
}

/* The context where the CPU runs layers, whose KV competes with their weights for memory. If a useful one
 * does not fit beside the weights, they are paged to make room for it. */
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

/* The most context to take when experts spill. Keys and values take memory from experts, so they get a
 * quarter of the GPUs' memory, in a round number of tokens, or what an agent needs if that is more. */
static int context_beside_experts(const planner *with, const capacity *c)
{
    const shape *s = &with->model->shape;
    size_t token_bytes = footprint_head_bytes(c) *
                         (size_t)(s->kv_heads * max_int(s->layer_count - shape_sliding_layers(s), 1));
    int affordable =
        (int)min_size(gpu_memory(with->machine) / 4 / token_bytes, SHAPE_MAX_CONTEXT) / 4096 * 4096;
    return max_int(min_int(max_int(affordable, AGENT_CONTEXT), s->context), useful_context(with));
}

/* Whether context that is not in use costs nothing, since its memory caches experts meanwhile. */
static bool lends_context(const planner *with)
{
    for (int g = 0; g < with->machine->gpu_count; g++) {
        const plan_gpu *gpu = &with->machine->gpus[g];
        if (!gpu->sizing->lends_kv || gpu->shared)
            return false;
    }
    return with->request->cache_mib == AUTOMATIC;
}

/* The largest context up to `most` that fits beside steps of `step_rows`, or of the size that the
 * user chose. */
static int largest_up_to(const planner *with, trial t, int most, int step_rows, host_room room)
{
    t.context = min_int(with->model->shape.context, most);
    t.step_rows = with->request->step_rows ? t.step_rows : step_rows;
    return largest_context(with, t, room);
}

/* The context of a plan whose experts spill to the host, without paging. There are three tries, each for less
 * context and leaving the host less room. Each try's result grows with memory, so more memory never gives
 * less context. */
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

/* Whether a step this long pays: its scratch takes at most a sixth of each GPU, and any experts in RAM
 * are streamed. */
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
    if (plan_is_hybrid(p))
        return STREAMING_STEP_ROWS;
    /* Such a step is cut into passes, which should still be long. */
    bool overlaps = p->gpu_count > 1 && with->machine->gpus[0].sizing->overlaps_passes;
    return overlaps ? 2 * RESIDENT_STEP_ROWS : RESIDENT_STEP_ROWS;
}

/* The longest step that fits and pays, found by halving. A longer step gives each expert more rows, and
 * spreads the cost of uploading it. */
static int choose_step_rows(const planner *with, trial t)
{
    plan p;
    /* If the host's weights fit in RAM, a longer step must not push them out. */
    host_room room = fits(&p, with, t, ROOM_TIGHT) ? ROOM_TIGHT : ROOM_BARE;
    int shortest = t.step_rows;
    if (room == ROOM_BARE && t.spill) /* every byte of scratch would be one more that is read from disk */
        return shortest;
    for (t.step_rows = longest_step(with, &p); t.step_rows > shortest; t.step_rows /= 2)
        if (fits(&p, with, t, room) && is_worth_its_scratch(&p))
            break;
    return t.step_rows;
}

/* The context if no expert spills; 0 if none fits. Beyond what an agent needs, it leaves room for steps of a
 * good length. */
static int context_when_resident(const planner *with, trial t)
{
    int largest = largest_context(with, t, ROOM_BARE), enough = max_int(AGENT_CONTEXT, useful_context(with));
    if (with->request->context || largest <= enough)
        return largest;
    return max_int(largest_up_to(with, t, largest, RESIDENT_STEP_ROWS, ROOM_BARE), enough);
}

/* Settles the split between CPU and GPUs, then the context, and then the step size. */
static trial choose(const planner *with)
{
    const plan_request *r = with->request;
    int parts = with->model->shape.layer_count + 1; /* with the head */
    int offloaded = 0;
    if (with->machine->gpu_count)
        offloaded = r->gpu_layers == AUTOMATIC ? parts : r->gpu_layers;
    trial t = {.context = r->context ? r->context : with->model->shape.context,
               .step_rows = r->step_rows ? r->step_rows : DEFAULT_STEP_ROWS,
               .cpu_layers = max_int(parts - offloaded, 0)};
    if (offloaded) {
        t.step_rows = min_int(t.step_rows, MOST_GPU_STEP_ROWS);
        int largest = context_when_resident(with, t);
        bool may_spill = r->fit && r->gpu_layers == AUTOMATIC, is_enough = largest >= useful_context(with);
        if (may_spill && (!is_enough || (largest < t.context && lends_context(with)))) {
            /* Experts spill if they must, or if that gives more context and unused context costs nothing. */
            trial spilled = spill(with, t);
            t.context = largest;
            t = is_enough && largest >= spilled.context ? t : spilled;
        } else if (is_enough) {
            t.context = largest;
        } else {
            /* No weight may move, so the margins shrink, and then the context if the user left it open. */
            t.squeeze = true;
            t.context = useful_context(with);
            if (!r->context && !r->least_context)
                t.context =
                    max_int(largest_context(with, t, ROOM_BARE), min_int(t.context, SQUEEZED_CONTEXT));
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

/* Advice on which option to change so that it fits; NULL if there is none. Each try keeps the changes before
 * it, and the message names only the last. */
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

/* Says which memory is short, and what would fit. It names the first GPU that overflows, or else the host.
 * Always false. */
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

/* Each sequence has its own rings for the window layers, and a plan that fits is worth more than serving
 * several requests at once. */
static int choose_sequences(planner with)
{
    plan_request several = *with.request;
    several.sequences = DEFAULT_SEQUENCES;
    return would_fit(with, &several) ? DEFAULT_SEQUENCES : 1;
}

/* Decides how the host's weights are held, once everything has been placed. */
static void choose_residence(plan *p, const planner *with)
{
    const plan_request *r = with->request;
    size_t needed = working_bytes(p) + p->host.weight_bytes;
    p->paged_bytes = 0;
    if (!pinned_bytes(p, r) && needed > p->host.capacity)
        p->paged_bytes = min_size(needed - p->host.capacity, p->host.weight_bytes);
    /* KV memory is committed only as the context fills, so at first it leaves its room to the weights. */
    p->residence = p->paged_bytes <= p->host.kv_bytes ? RESIDENCE_MAPPED : RESIDENCE_ON_DEMAND;
    if (r->load == LOAD_READ)
        p->residence = RESIDENCE_COPIED;
    p->evicts_uploads = working_bytes(p) + with->model->file->tensor_bytes > p->host.capacity;
    /* Pinned pages cannot be reclaimed, so a quarter of RAM must be left. Linux would also copy each page of
     * a private mapping to pin it, on one thread and into small pages, so we read the weights ourselves. */
    for (int g = 0; g < p->gpu_count; g++) {
        const plan_gpu *gpu = &with->machine->gpus[g];
        p->gpus[g].pins_experts = p->gpus[g].duties.streams && gpu->sizing->pins_weights && !gpu->shared &&
                                  r->load != LOAD_MAP && needed <= p->host.capacity / 4 * 3;
        if (p->gpus[g].pins_experts)
            p->residence = RESIDENCE_COPIED;
    }
}

bool plan_make(plan *p, const model *m, const kernels *k, const plan_request *request,
               const plan_machine *machine, error *err)
{
    assert(machine->gpu_count >= 0 && machine->gpu_count <= MAX_GPUS);
    plan_request settled = *request;
    planner with = {m, k, &settled, machine};
    if (settled.sequences == AUTOMATIC)
        settled.sequences = choose_sequences(with);
    trial t = choose(&with);
    p->fits = fits(p, &with, t, ROOM_BARE);
    choose_residence(p, &with);
    p->estimate = costs_of_token(p, m, machine);
    return p->fits || refuse(p, &with, t, err);
}
