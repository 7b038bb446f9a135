/* state.h - a CUDA stage, and the parts that make it up. Private to this folder.
 *
 * memory.c and weights.c set it up. For a step, inputs.c describes the rows, layers.c orders the launches,
 * handoff.c and streaming.c bring in the experts that are in RAM, and stage.c waits for the result. */
#pragma once

#include "device/cuda/dock.h"
#include "device/gpu/host_worker.h"
#include "device/gpu/refill.h"
#include "device/host_experts.h"
#include "plan/cuda_footprint.h"

enum { GATE, UP, DOWN, NETWORK_PARTS };
enum { COMMON, ROUTED };

typedef struct {
    const float *query_norm, *key_norm, *router_bias;
    card_matrix query, key, value, gate, output, router;
    card_matrix networks[2][NETWORK_PARTS]; /* [COMMON or ROUTED] */
    packed_rows attention_in, attended, feed_forward_in, hidden[2];
    uint8_t *pages;
    uint8_t *frames; /* for experts; those past `own_frames` are lent by the global layers' pages */
    int own_frames;
    int host_rank;                /* among the stage's layers whose experts are in RAM */
    int first_pinned, end_pinned; /* of those experts */
} card_layer;

/* All that decides a step's launches. Steps that agree in it can share a graph. */
typedef struct {
    int rows, runs, longest_run, outputs;
    int first_storing_layer; /* from here on, only keys and values are wanted */
    int spills;              /* see row_place */
    int has_lent_frames;
    uint32_t handoffs[SHAPE_MAX_LAYERS / 32]; /* a bit for each layer that may need the CPU */
    int tap_count, tapped_layers[MAX_TAPS];
} step_shape;

#define MOST_GRAPHS 32

typedef struct {
    step_shape shape;
    CUgraphExec graph; /* NULL until the shape is seen again */
    uint64_t last_used;
} known_shape;

/* In pinned memory. Each counts layers from 1, and is reset before a step. */
typedef struct {
    alignas(64) atomic_uint published; /* by the card: the rows and choices of this layer are in RAM */
    alignas(64) atomic_uint answered;  /* by the host: its experts' sums are too */
} handoff_flags;

/* The far end of each global layer's pages, while no sequence has reached it. */
typedef struct {
    int layers, lenders;
    uint8_t *lender_ends[SHAPE_MAX_LAYERS];
    size_t global_bytes, frame_bytes;
    int most, now; /* frames for each layer */
} lending;

typedef struct {
    stage interface; /* first, so that the two pointers convert */
    stage_setting setting;
    const shape *shape;
    const share *share;
    cuda_footprint footprint;
    host_experts *host;

    card_link link, bus; /* for kernels, and for weights on their way */
    void *buffers[CARD_BUFFERS], *pinned[PINNED_BUFFERS];
    dock docks[MOST_DOCKS];
    int next_dock;
    const code_tables *tables[TYPE_ID_LIMIT];
    buffer consignments; /* what weights.c has to upload */
    card_layer layers[SHAPE_MAX_LAYERS];
    card_matrix head;
    packed_rows head_in;
    size_t page_bytes; /* of all heads in one layer */

    expert_cache experts;
    lending lending;
    refiller *refiller;
    card_link refill_link; /* this and the next belong to its thread */
    dock refill_dock;
    host_worker *worker;
    bool waits_in_graphs;  /* a graph can stop until the worker answers */
    atomic_bool abandoned; /* tells it to stop waiting for the card */
    bool worker_is_stuck;
    int worker_layer;
    bool share_is_first; /* of that layer, so the sums start from zero */

    const step *step; /* under way */
    step_shape form;
    cuda_inputs at;
    bool is_capturing;
    known_shape known[MOST_GRAPHS];
    uint64_t steps;
} cuda_stage;

/* A matrix and its place on the card. */
typedef struct {
    matrix source;
    uint8_t *home;
} consignment;

static inline bool is_few(const cuda_stage *g)
{
    return g->form.rows <= FEW_ROWS;
}

static inline void *input_on_card(const cuda_stage *g, size_t offset)
{
    return (uint8_t *)g->buffers[CARD_INPUTS] + offset;
}

static inline size_t residual_bytes(const cuda_stage *g)
{
    return (size_t)g->form.rows * (size_t)g->shape->hidden * sizeof(float);
}

/* The first layer of which the stage has experts. */
static inline int first_expert_layer(const cuda_stage *g)
{
    return g->share->first_layer - g->share->borrows;
}

static inline bool keeps_experts_in_ram(const cuda_stage *g, int layer)
{
    return g->setting.plan->experts[layer].home == EXPERTS_ON_HOST;
}

static inline bool hands_off(const cuda_stage *g, int layer)
{
    return g->form.handoffs[layer / 32] >> layer % 32 & 1;
}

/* Row `layer` of CARD_HOMES. */
static inline const uint8_t **homes_of(const cuda_stage *g, int layer)
{
    return (const uint8_t **)g->buffers[CARD_HOMES] + (size_t)layer * (size_t)g->shape->experts;
}

/* stage.c */
stage *cuda_stage_open(void *handle, const stage_setting *setting, int index, host_experts *host, error *err);

/* memory.c: a failure stays in the link. */
void memory_set_up(cuda_stage *g);

/* weights.c */
bool weights_upload(cuda_stage *g, upload_progress *shown, error *err);
void weights_pin(cuda_stage *g);
void weights_unpin(cuda_stage *g);
bool weights_refill(void *context, refill what, error *err);

/* frames.c */
void frames_set_up(cuda_stage *g);
uint8_t *frame_address(const cuda_stage *g, int layer, int frame);
/* Takes back the lent pages that sequences have reached, or lends more, and tells the card what lies where.
 */
void frames_update(cuda_stage *g);

/* inputs.c: fills `form`, `at` and the pinned inputs from `step`, and sends the changes in the page table. */
void inputs_prepare(cuda_stage *g);

/* layers.c */
void order_step(cuda_stage *g);
void order_head(cuda_stage *g, int first_output);
void order_network(cuda_stage *g, int layer, int which, const uint8_t *const *homes);

/* handoff.c */
bool step_hands_off(const cuda_stage *g);
void handoff_begin_step(cuda_stage *g);
void handoff_await(cuda_stage *g, int layer); /* orders the card to wait for the host's sums */
void handoff_end_step(cuda_stage *g);
/* For a long step: the worker runs the stage buffers' choices, and the stage waits for it. */
void handoff_begin_share(cuda_stage *g, int layer, bool is_first);
void handoff_end_share(cuda_stage *g);
bool probe_waits_in_graphs(card *c);

/* streaming.c: runs a long step's experts that the card does not hold, and says so in `finish`. */
void stream_missing_experts(cuda_stage *g, int layer, finish_args *finish);

/* pages.c */
void pages_transfer(cuda_stage *g, const page_transfer *t, size_t offset);
