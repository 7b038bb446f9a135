/* plan.h - decides what goes where and what fits, before any weight is read.
 *
 * The CPU embeds the tokens and runs the first layers, which may be none. Each GPU then runs a range of
 * layers, and whichever comes last runs the head. "The host" is the CPU and its RAM.
 *
 * Everything here is a pure function of its arguments, so any thread may call it. A plan is a plain value
 * that owns no memory and points to none. */
#pragma once

#include "gguf/load.h"
#include "plan/gpu_sizing.h"

#define MAX_GPUS 16
#define MAX_SEQUENCES 64
#define DEFAULT_SEQUENCES 4
#define AUTOMATIC (-1)
/* The program, the tokenizer, requests in flight and page tables. */
#define HOST_OVERHEAD ((size_t)128 << 20)
/* Left free on each GPU, unless the user chooses otherwise or nothing would fit. */
#define DEFAULT_GPU_MARGIN ((size_t)1 << 30)

/* How the host's weights are brought in: as the planner sees fit, by mapping the file, or by copying it. */
typedef enum { LOAD_AUTO, LOAD_MAP, LOAD_READ } load_mode;

/* One number for each GPU. */
typedef struct {
    int count;
    double values[MAX_GPUS];
} per_gpu;

/* What the user asked for. Zero leaves a choice to the planner, except where noted. */
typedef struct {
    int context, step_rows, threads;
    int sequences; /* zero is one; AUTOMATIC is DEFAULT_SEQUENCES if that many fit, and else one */
    tensor_type kv_types[KV_SIDES];
    load_mode load;
    bool lock;         /* the host's weights may never be paged out */
    int gpu_layers;    /* or AUTOMATIC; zero is none. The head counts as the last layer */
    bool fit;          /* experts and layers may move to the CPU to make room */
    int least_context; /* the planner moves weights to the CPU rather than choose less */
    bool experts_on_host[SHAPE_MAX_LAYERS]; /* layers whose routed experts must stay in RAM */
    int cache_mib;       /* each GPU's expert cache; zero is none, and AUTOMATIC is what is spare */
    int stream_rows;     /* from a step this long, all of the host's experts run on the GPU */
    per_gpu split;       /* proportions of the offloaded bytes */
    per_gpu margins_mib; /* memory to leave free; the last applies to any further GPUs */
} plan_request;

#define PLAN_DEFAULTS                                                                                        \
    {                                                                                                        \
        .kv_types = {TYPE_F16, TYPE_F16}, .gpu_layers = AUTOMATIC, .fit = true, .cache_mib = AUTOMATIC       \
    }

/* A GPU as the planner sees it. Here and in plan_machine, a speed of zero is unmeasured, and a typical one
 * stands in. */
typedef struct {
    char name[32];
    const gpu_sizing *sizing;
    size_t free_memory;
    bool shared;            /* it allocates from the host's RAM */
    size_t own_memory;      /* if shared: what the firmware set aside for it, which is no part of that RAM */
    bool remote;            /* on an RPC worker */
    double handoff_seconds; /* to stop a graph, read from it, and start the next */
    double upload_rate, read_rate; /* bytes a second: over the bus, and from its own memory */
} plan_gpu;

/* The bytes that a GPU can allocate if RAM has `from_host` to spare, which matters only if it shares RAM. */
size_t plan_gpu_capacity(const plan_gpu *gpu, size_t from_host);

typedef struct {
    size_t free_memory;
    int cores;
    double read_rate, multiply_rate; /* bytes and multiply-adds a second, with all threads */
    int gpu_count;
    plan_gpu gpus[MAX_GPUS];
} plan_machine;

/* Where a layer's routed experts are kept. */
typedef enum {
    EXPERTS_WITH_LAYER,
    EXPERTS_ON_HOST, /* the layer's GPU caches `frames` of them */
    EXPERTS_DIVIDED, /* the first `frames` are with the layer, and the rest on the next GPU that has work */
} expert_home;

typedef struct {
    expert_home home;
    int frames; /* how many experts the layer's GPU has room for; unused with EXPERTS_WITH_LAYER */
    int lent;   /* further frames, in global pages that no sequence has reached yet */
} expert_place;

/* A value of stream_rows that no step reaches. */
#define NEVER_STREAM INT32_MAX

/* Seconds for one expert: to upload it, for the CPU to read it, and for the CPU to multiply a row by it. */
typedef struct {
    double upload, read, multiply;
} expert_costs;

/* What one processor does, and the memory that it takes. */
typedef struct {
    int first_layer, end_layer; /* the end is exclusive */
    bool head;
    bool continues_divided; /* it has the rest of the divided experts of the layer before first_layer */
    int stream_rows;        /* from a step this long, the host's experts are uploaded and run on the GPU */
    bool streams_all;       /* if not, the CPU computes some of them meanwhile, chosen by `costs` */
    expert_costs costs;
    bool pins_experts; /* the RAM that it streams from is pinned, so it uploads without a staging copy */
    gpu_duties duties;
    size_t capacity, margin; /* the bytes that are free, and how many of them the plan leaves alone */
    size_t weight_bytes, kv_bytes, scratch_bytes, cache_bytes;
    size_t lent_bytes;   /* the part of kv_bytes that holds lent frames while the context is empty */
    size_t mirror_bytes; /* RAM that a GPU's stage needs; the host's scratch_bytes include it */
    size_t token_bytes;  /* weights read for each generated token, on average */
} share;

/* Decoding one sequence, if every byte were read at its memory's full speed. */
typedef struct {
    double tokens_per_second; /* with an empty context */
    bool assumes_rates;       /* some are typical ones, not this machine's */
} speed_estimate;

typedef struct {
    bool fits;
    capacity capacity;
    residence residence; /* of the host's weights */
    size_t paged_bytes;  /* of those, the part that memory has no room for */
    bool evicts_uploads; /* the page cache cannot keep what went to the GPUs as well */
    share host;
    int gpu_count;
    share gpus[MAX_GPUS];
    expert_place experts[SHAPE_MAX_LAYERS];
    speed_estimate estimate;
} plan;

/* Fills `p`. If it cannot fit, this fails with a message that names what would, and `p` holds the plan that
 * was asked for. `request->split`, if given, must give one of the machine's GPUs more than zero. */
bool plan_make(plan *p, const model *m, const kernels *k, const plan_request *request,
               const plan_machine *machine, error *err);

static inline bool share_has_work(const share *s)
{
    return s->end_layer > s->first_layer || s->head || s->continues_divided;
}

static inline size_t share_bytes(const share *s)
{
    return s->weight_bytes + s->kv_bytes + s->scratch_bytes + s->cache_bytes;
}

bool plan_uses_gpu(const plan *p);

/* Whether a GPU leaves experts to the CPU, which is when measured speeds change a plan. */
bool plan_is_hybrid(const plan *p);

/* Whether long steps pass the host's experts through a GPU. */
bool plan_streams_experts(const plan *p);

/* Whether a GPU has frames, its own or lent, for experts that live in RAM. */
bool plan_caches_experts(const plan *p);

/* Calls `visit` for every weight that the CPU reads. */
void plan_visit_host_weights(const plan *p, const model *m, weight_visitor *visit, void *context);

typedef struct {
    char text[200];
} plan_words;

/* What a share does, such as "layers 0-47, head, 12 layers' experts in RAM". `of` points into `p`. */
plan_words plan_duties(const plan *p, const shape *s, const share *of);

/* What q8_0 keys and values would gain over a plan with f16 ones, if that is much; else empty. */
plan_words plan_advice(const plan *p, const model *m, const kernels *k, const plan_request *request,
                       const plan_machine *machine);
