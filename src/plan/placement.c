/* placement.c - turns a trial into shares of layers and bytes.
 *
 * The CPU takes the trial's first layers. For the rest:
 *
 *   1. open_share sets aside each GPU's margin and scratch.
 *   2. deal gives the GPUs their ranges of layers, with the KV and any experts that may not spill.
 *   3. spend_spare fills what is left with spilled experts, as whole layers or as a cache.
 *   4. place_on_host counts whatever no GPU took. */
#include "plan/placement.h"

#include "base/numbers.h"
#include "plan/costs.h"
#include "plan/cuda_footprint.h"

#include <assert.h>

/* The margin of a squeezed plan. Back ends keep memory of their own, chiefly for activations in 8 bits. */
#define LEAST_MARGIN (384 * MIB)

static void add_bytes(void *total, const void *data, size_t bytes)
{
    (void)data;
    *(size_t *)total += bytes;
}

/* Counts a tensor as a GPU holds it: aligned, and with the padding that CUDA can put after a
 * quantized one. */
static void add_gpu_bytes(void *total, const void *data, size_t bytes)
{
    add_bytes(total, data, round_up(bytes, GPU_ALIGNMENT) + 1024);
}

/* What `count` of a layer's routed experts take on a GPU. */
static size_t expert_bytes(const model *m, int layer, int count)
{
    size_t total = 0;
    if (count > 0)
        model_visit_experts(m, layer, 0, count, add_gpu_bytes, &total);
    return total;
}

/* The bytes that a share can still take. */
static size_t room(const share *s)
{
    return s->capacity - min_size(s->margin + share_bytes(s), s->capacity);
}

static bool overflows(const share *s)
{
    return share_has_work(s) && s->margin + share_bytes(s) > s->capacity;
}

size_t plan_gpu_capacity(const plan_gpu *gpu, size_t from_host)
{
    return gpu->shared ? min_size(gpu->free_memory, gpu->own_memory + from_host) : gpu->free_memory;
}

static size_t gpu_capacity(const plan_machine *machine, const plan_gpu *gpu, trial t)
{
    /* Experts that spill from shared memory are paged, and need some of it. */
    size_t from_host = t.spill ? machine->free_memory / 4 * 3 : machine->free_memory;
    return plan_gpu_capacity(gpu, from_host);
}

/* Starts a GPU's share afresh, with no layers: its margin, its duties, and the scratch that those need. */
static void open_share(plan *p, const planner *with, trial t, int index)
{
    const plan_request *r = with->request;
    const plan_gpu *gpu = &with->machine->gpus[index];
    bool hybrid = plan_is_hybrid(p);
    share *s = &p->gpus[index];
    *s = (share){.capacity = gpu_capacity(with->machine, gpu, t),
                 .margin = t.squeeze ? LEAST_MARGIN : DEFAULT_GPU_MARGIN,
                 .stream_rows = NEVER_STREAM};
    if (r->margins_mib.count)
        s->margin = (size_t)r->margins_mib.values[min_int(index, r->margins_mib.count - 1)] * MIB;
    if (hybrid && r->stream_rows)
        s->stream_rows = r->stream_rows;
    else if (hybrid)
        s->stream_rows = costs_stream_rows(with->model, with->machine, gpu, p->capacity.step_rows);
    s->streams_all = r->stream_rows || !gpu->sizing->shares_steps;
    s->costs = costs_of_expert(with->model, with->machine, gpu);
    s->duties = (gpu_duties){.hands_off = hybrid || p->gpu_count > 1,
                             .streams = s->stream_rows <= p->capacity.step_rows};
    gpu_scratch needed = gpu->sizing->scratch(with->model, &p->capacity, s->duties);
    s->scratch_bytes = needed.on_device;
    s->mirror_bytes = needed.on_host;
}

/* The bytes that a layer, or the head, takes on a GPU. */
typedef struct {
    size_t weights, experts, kv;
} layer_size;

/* The head is layer number layer_count. KV is sized by the back end of GPU `g`. */
static layer_size size_of_layer(const plan *p, const planner *with, int g, int layer)
{
    const model *m = with->model;
    layer_size made = {0};
    if (layer == m->shape.layer_count) {
        model_visit_head(m, add_gpu_bytes, &made.weights);
        return made;
    }
    model_visit_layer(m, layer, add_gpu_bytes, &made.weights);
    made.experts = p->experts[layer].home == EXPERTS_ON_HOST ? 0 : expert_bytes(m, layer, m->shape.experts);
    made.kv = with->machine->gpus[g].sizing->kv_bytes(&m->shape, &p->capacity, layer);
    return made;
}

/* Fills `quotas`, [gpu_count], with the bytes of layers that each GPU should take: in the user's proportions,
 * or else in those of their room. With `pack`, each takes all that it can. */
static void set_quotas(const plan *p, const planner *with, bool pack, double *quotas)
{
    const per_gpu *split = &with->request->split;
    double total = 0, parts = 0;
    for (int l = p->host.end_layer; l <= with->model->shape.layer_count; l++) {
        layer_size next = size_of_layer(p, with, 0, l);
        total += (double)(next.weights + next.experts + next.kv);
    }
    for (int g = 0; g < p->gpu_count; g++) {
        /* The extra byte gives a quota even to a full GPU, so that `parts` is never zero. */
        quotas[g] = split->count ? split->values[g] : (double)room(&p->gpus[g]) + 1;
        parts += quotas[g];
    }
    for (int g = 0; !pack && g < p->gpu_count; g++)
        quotas[g] *= total / parts;
}

/* How many of a layer's experts fit in `bytes`, if the layer is divided there. It is all of them if the layer
 * cannot be divided: each part needs as many as a row chooses, and a plan with experts in RAM
 * divides none. */
static int experts_within(const plan *p, const model *m, int layer, double bytes)
{
    const shape *s = &m->shape;
    if (layer == s->layer_count || s->layers[layer].dense || plan_is_hybrid(p))
        return s->experts;
    double count = bytes / (double)expert_bytes(m, layer, 1);
    if (count < s->experts_used || count >= s->experts || s->experts < 2 * s->experts_used)
        return s->experts;
    return min_int((int)count, s->experts - s->experts_used);
}

/* The first GPU after `g` that should take something; gpu_count if there is none. */
static int next_with_quota(const plan *p, const double *quotas, int g)
{
    int next = g + 1;
    while (next < p->gpu_count && quotas[next] <= 0)
        next++;
    return next;
}

/* Deals the layers and the head out in order. Where one GPU's quota ends, a layer's experts can be divided
 * between it and the next. The last GPU takes whatever remains. False if any overflows. */
static bool deal(plan *p, const planner *with, bool pack)
{
    const model *m = with->model;
    double quotas[MAX_GPUS] = {0};
    set_quotas(p, with, pack, quotas);
    int g = next_with_quota(p, quotas, -1), layers = m->shape.layer_count;
    assert(g < p->gpu_count);
    double left = quotas[g]; /* bytes of this GPU's quota */
    p->gpus[g].first_layer = p->gpus[g].end_layer = p->host.end_layer;
    for (int l = p->host.end_layer; l <= layers;) {
        share *s = &p->gpus[g];
        layer_size next = size_of_layer(p, with, g, l);
        int following = next_with_quota(p, quotas, g), kept = m->shape.experts;
        bool is_last = following == p->gpu_count;
        if (!is_last)
            kept = experts_within(p, m, l, left - (double)(next.weights + next.kv));
        bool divided = kept < m->shape.experts;
        size_t bytes = next.weights + next.kv + (divided ? expert_bytes(m, l, kept) : next.experts);
        bool demanded = with->request->split.count && left >= (double)bytes; /* even if it overflows */
        /* Otherwise a layer stays here if there is room, and at least half of it is within the quota. */
        bool taken = is_last || demanded || (bytes <= room(s) && left >= (double)bytes / 2);
        if (taken) {
            s->weight_bytes += bytes - next.kv;
            s->kv_bytes += next.kv;
            s->head = l == layers;
            l++;
            s->end_layer = min_int(l, layers);
            left -= (double)bytes;
        }
        if (taken && !divided)
            continue;
        /* Go on to the next GPU, which starts with the rest of a divided layer's experts. */
        g = following;
        s = &p->gpus[g];
        s->first_layer = s->end_layer = l;
        s->continues_divided = taken;
        if (s->continues_divided) {
            p->experts[l - 1] = (expert_place){EXPERTS_DIVIDED, kept};
            s->weight_bytes = expert_bytes(m, l - 1, m->shape.experts - kept);
        }
        left = (pack ? 0 : left) + quotas[g] - (double)s->weight_bytes;
    }
    for (g = 0; g < p->gpu_count; g++)
        if (overflows(&p->gpus[g]))
            return false;
    return true;
}

/* What `count` experts of each of the share's layers take, for the layers that have theirs on the host. */
static size_t host_expert_bytes(const plan *p, const model *m, const share *s, int count)
{
    size_t total = 0;
    for (int l = s->first_layer; l < s->end_layer; l++)
        total += p->experts[l].home == EXPERTS_ON_HOST ? expert_bytes(m, l, count) : 0;
    return total;
}

/* Spends up to `bytes` on frames, as many for each of the share's layers whose experts are on the host. It
 * makes none rather than fewer than `fewest`. */
static void make_cache(plan *p, const model *m, share *s, size_t bytes, int fewest)
{
    size_t frame = host_expert_bytes(p, m, s, 1);
    int frames = frame ? (int)min_size(bytes / frame, (size_t)m->shape.experts) : 0;
    if (frames < fewest)
        return;
    s->cache_bytes = host_expert_bytes(p, m, s, frames);
    for (int l = s->first_layer; l < s->end_layer; l++)
        p->experts[l].frames = p->experts[l].home == EXPERTS_ON_HOST ? frames : 0;
}

/* How many frames each of the share's layers with experts on the host can borrow from its global layers'
 * pages. `bytes` is set to what they all take. */
static int lendable_frames(const plan *p, const planner *with, int g, size_t *bytes)
{
    const model *m = with->model;
    const gpu_sizing *sizing = with->machine->gpus[g].sizing;
    const share *s = &p->gpus[g];
    size_t frame = 0, global_bytes = 0;
    int layers = 0, lenders = 0, held = 0;
    for (int l = s->first_layer; sizing->lends_kv && l < s->end_layer; l++) {
        if (p->experts[l].home == EXPERTS_ON_HOST) {
            frame = max_size(frame, cuda_expert_bytes(&m->layers[l].experts));
            held = p->experts[l].frames;
            layers++;
        }
        if (!m->shape.layers[l].sliding) {
            global_bytes = sizing->kv_bytes(&m->shape, &p->capacity, l);
            lenders++;
        }
    }
    int frames = min_int(cuda_lent_frames(frame, layers, lenders, global_bytes), m->shape.experts - held);
    *bytes = host_expert_bytes(p, m, s, frames);
    return frames;
}

/* Counts the host's bytes into `host`, whose weight_bytes must start at zero. */
static void size_host(const plan *p, const planner *with, share *host)
{
    const model *m = with->model;
    scratch unused;
    kv_footprint kv = footprint_kv(&m->shape, &p->capacity, host->end_layer);
    host->kv_bytes = kv.global_bytes + kv.ring_bytes;
    host->scratch_bytes = footprint_scratch(&unused, NULL, m, with->kernels, &p->capacity);
    for (int g = 0; g < p->gpu_count; g++)
        host->scratch_bytes += share_has_work(&p->gpus[g]) ? p->gpus[g].mirror_bytes : 0;
    plan_visit_host_weights(p, m, add_bytes, &host->weight_bytes);
}

/* How much RAM is lacking to hold the experts that are on the host so far, with ample to spare. */
static size_t host_shortfall(const plan *p, const planner *with)
{
    share host = p->host;
    size_host(p, with, &host);
    size_t needed = share_bytes(&host) + host.margin + ample_spare(host.capacity);
    return needed - min_size(needed, host.capacity);
}

/* Moves a layer's experts from the host to its GPU, if they may go and `kept` bytes are left there. */
static bool take_experts(plan *p, const planner *with, share *s, int layer, size_t kept)
{
    size_t bytes = expert_bytes(with->model, layer, with->model->shape.experts);
    if (p->experts[layer].home != EXPERTS_ON_HOST || with->request->experts_on_host[layer] ||
        bytes + kept > room(s))
        return false;
    p->experts[layer].home = EXPERTS_WITH_LAYER;
    s->weight_bytes += bytes;
    return true;
}

/* Gives a GPU's spare memory to whole layers of experts, to a cache of single ones, or to both. A cached
 * expert is in RAM too, so whole layers come first for as long as RAM is short. `shortfall` is by how much,
 * and is lowered by what leaves RAM. */
static void spend_spare(plan *p, const planner *with, int g, size_t *shortfall)
{
    const model *m = with->model;
    const plan_request *r = with->request;
    const plan_gpu *gpu = &with->machine->gpus[g];
    share *s = &p->gpus[g];
    size_t asked = r->cache_mib > 0 && !gpu->remote ? (size_t)r->cache_mib * MIB : 0, lendable;
    for (int l = s->end_layer - 1; l >= s->first_layer && *shortfall; l--)
        if (take_experts(p, with, s, l, asked))
            *shortfall -=
                min_size(*shortfall, (size_t)m->shape.experts * feed_forward_bytes(&m->layers[l].experts));

    bool automatic = r->cache_mib == AUTOMATIC && !gpu->remote && !gpu->shared;
    size_t all = host_expert_bytes(p, m, s, m->shape.experts);
    lendable_frames(p, with, g, &lendable);
    /* If lent pages can hold all that whole layers leave over, nothing is handed off until the context grows.
     * Otherwise the costs choose between whole layers and a cache. */
    bool only_cache = automatic && room(s) + lendable < all &&
                      costs_favour_cache(m, with->machine, gpu, (double)(room(s) + lendable) / (double)all);
    for (int l = s->end_layer - 1; l >= s->first_layer && !only_cache; l--)
        take_experts(p, with, s, l, asked);
    /* ggml, which lends no pages, needs a usable frame for each of a row's choices while another refills. */
    int fewest = gpu->sizing->lends_kv ? 1 : m->shape.experts_used + 1;
    make_cache(p, m, s, automatic ? room(s) : asked, fewest);
    int lent = automatic ? lendable_frames(p, with, g, &s->lent_bytes) : 0;
    for (int l = s->first_layer; l < s->end_layer; l++)
        p->experts[l].lent = p->experts[l].home == EXPERTS_ON_HOST ? lent : 0;
}

/* Places everything after the host's layers, replacing any earlier attempt. False if a GPU overflows. */
static bool place_on_gpus(plan *p, const planner *with, trial t, bool pack)
{
    const shape *s = &with->model->shape;
    for (int l = p->host.end_layer; l < s->layer_count; l++) {
        bool on_host = !s->layers[l].dense && (t.spill || with->request->experts_on_host[l]);
        p->experts[l] = (expert_place){on_host ? EXPERTS_ON_HOST : EXPERTS_WITH_LAYER, 0};
    }
    for (int g = 0; g < p->gpu_count; g++)
        open_share(p, with, t, g);
    bool fits = deal(p, with, pack);
    size_t shortfall = host_shortfall(p, with);
    for (int g = 0; g < p->gpu_count; g++) {
        spend_spare(p, with, g, &shortfall);
        fits &= !overflows(&p->gpus[g]);
    }
    return fits;
}

/* The share of a layer's routed choices that its own GPU serves. */
static double served_share(const shape *s, expert_place place)
{
    double held = (double)(place.frames + place.lent) / s->experts;
    if (place.home == EXPERTS_WITH_LAYER)
        return 1;
    return place.home == EXPERTS_DIVIDED ? held : costs_hit_rate(held);
}

/* The bytes that `part` of one token's routed choices read in a layer. */
static size_t routed_bytes(const model *m, int layer, double part)
{
    return (size_t)(part * m->shape.experts_used * (double)feed_forward_bytes(&m->layers[layer].experts));
}

/* Adds up what a share reads for one token. A GPU's cache misses are added to the host's count. */
static void count_token_bytes(plan *p, const model *m, share *s)
{
    if (s->continues_divided)
        s->token_bytes +=
            routed_bytes(m, s->first_layer - 1, 1 - served_share(&m->shape, p->experts[s->first_layer - 1]));
    for (int l = s->first_layer; l < s->end_layer; l++) {
        double served = served_share(&m->shape, p->experts[l]);
        model_visit_layer(m, l, add_bytes, &s->token_bytes);
        s->token_bytes += routed_bytes(m, l, served);
        if (p->experts[l].home == EXPERTS_ON_HOST)
            p->host.token_bytes += routed_bytes(m, l, 1 - served);
    }
    if (s->head)
        model_visit_head(m, add_bytes, &s->token_bytes);
}

/* Completes the plan once the GPUs have theirs. An idle GPU takes no memory, and what a GPU takes from shared
 * RAM goes into the host's margin. */
static void place_on_host(plan *p, const planner *with)
{
    const model *m = with->model;
    share *host = &p->host;
    size_host(p, with, host);
    count_token_bytes(p, m, host);
    for (int g = 0; g < p->gpu_count; g++) {
        const plan_gpu *gpu = &with->machine->gpus[g];
        share *s = &p->gpus[g];
        if (!share_has_work(s))
            *s = (share){.capacity = s->capacity};
        count_token_bytes(p, m, s);
        if (gpu->shared)
            host->margin += share_bytes(s) - min_size(gpu->own_memory, share_bytes(s));
    }
}

bool placement_make(plan *p, const planner *with, trial t)
{
    const plan_request *r = with->request;
    int layers = with->model->shape.layer_count;
    int step_rows = min_int(t.step_rows, t.context);
    *p = (plan){
        .capacity = {.context = t.context,
                     .sequences =
                         max_int(min_int(r->sequences, step_rows), 1), /* each needs a row of a step */
                     .step_rows = step_rows,
                     .threads = r->threads ? r->threads : min_int(with->machine->cores, POOL_MAX_THREADS),
                     .kv_types = {r->kv_types[KV_KEYS], r->kv_types[KV_VALUES]}},
        .host = {.end_layer = min_int(t.cpu_layers, layers),
                 .head = t.cpu_layers > layers,
                 .capacity = with->machine->free_memory,
                 .margin = HOST_OVERHEAD},
        .gpu_count = with->machine->gpu_count};
    for (int g = 0; g < p->gpu_count; g++)
        p->gpus[g].capacity = gpu_capacity(with->machine, &with->machine->gpus[g], t);
    bool fits = p->host.head || place_on_gpus(p, with, t, false);
    /* Even shares can miss by part of a layer, so try packing. If that fails too, the even shares are made
     * again, for the refusal to describe. */
    if (!fits && p->gpu_count > 1 && !r->split.count)
        fits = place_on_gpus(p, with, t, true) || place_on_gpus(p, with, t, false);
    place_on_host(p, with);
    return fits;
}

bool plan_streams_experts(const plan *p)
{
    for (const share *s = p->gpus; s < p->gpus + p->gpu_count; s++)
        if (share_has_work(s) && s->duties.streams)
            return true;
    return false;
}

bool plan_caches_experts(const plan *p)
{
    for (const share *s = p->gpus; s < p->gpus + p->gpu_count; s++)
        if (s->cache_bytes || s->lent_bytes)
            return true;
    return false;
}

bool plan_uses_gpu(const plan *p)
{
    return !p->host.head;
}

bool plan_is_hybrid(const plan *p)
{
    for (int l = 0; l < SHAPE_MAX_LAYERS; l++)
        if (p->experts[l].home == EXPERTS_ON_HOST)
            return true;
    return false;
}

void plan_visit_host_weights(const plan *p, const model *m, weight_visitor *visit, void *context)
{
    /* A draft model's input is its fusion matrix. An embedding that is also the head is visited once. */
    if (m->encoder.taps)
        visit(context, m->encoder.fusion.data, matrix_bytes(&m->encoder.fusion));
    else if (!p->host.head || m->head.data != m->embedding.data)
        visit(context, m->embedding.data, matrix_bytes(&m->embedding));
    for (int l = 0; l < m->shape.layer_count; l++) {
        if (l < p->host.end_layer)
            model_visit_layer(m, l, visit, context);
        if (l < p->host.end_layer || p->experts[l].home == EXPERTS_ON_HOST)
            model_visit_experts(m, l, 0, m->shape.experts, visit, context);
    }
    if (p->host.head)
        model_visit_head(m, visit, context);
}
