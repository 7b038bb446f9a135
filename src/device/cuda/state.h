/* state.h - a CUDA stage, and the files that make it up. Private to this folder and to the emulator.
 *
 * memory.c and weights.c set it up. For a step, frames.c says where the experts are, inputs.c describes the
 * rows, layers.c orders the launches, handoff.c and streaming.c bring in the experts that are in RAM, and
 * stage.c waits for the result. Throughout, `g` is the stage.
 *
 * A stage owns its links, and through them all its memory on the card and all its pinned buffers. It borrows
 * its stage_setting and the CPU's stage. It is driven by the engine's thread, and owns up to two more:
 *
 * - The worker runs the experts in RAM, for the jobs in handoff.c. It never calls the driver.
 * - The refiller copies experts into frames, in weights_refill, through a link and a dock of its own.
 *
 * A step is "few" rows, up to FEW_ROWS, or else "long". The two take different kernels. */
#pragma once

#include "device/cuda/dock.h"
#include "device/gpu/host_worker.h"
#include "device/gpu/refill.h"
#include "device/host_experts.h"
#include "plan/cuda_footprint.h"

enum { GATE, UP, DOWN, NETWORK_PARTS };

/* A layer as the kernels see it. Every pointer is an address on the card. */
typedef struct {
    const float *query_norm, *key_norm; /* [HEAD] */
    const float *router_bias;           /* [experts] */
    card_matrix query, key, value, gate, output, router;
    card_matrix networks[2][NETWORK_PARTS]; /* [COMMON or ROUTED] */
    /* The inputs of Q, K, V and the gate; of the output matrix; of the router and the gate and up matrices;
     * and of the down matrices. All layers share the buffers, but each may need other forms in them. */
    packed_rows attention_in, attended, feed_forward_in, hidden[2];
    uint8_t *pages;  /* [pages][page_bytes] */
    uint8_t *frames; /* [own_frames] experts. Frames with higher numbers are lent; see frames.c */
    int own_frames;
    int host_rank;                /* its number among the stage's layers whose experts are in RAM */
    int first_pinned, end_pinned; /* the range of those experts that lies wholly in pinned memory */
} card_layer;

/* All that decides a step's launches. Steps that agree in it can share a graph. It is compared by memcmp, so
 * it must have no padding. */
typedef struct {
    int rows, runs, longest_run; /* a run is the rows of one sequence */
    int outputs;                 /* rows whose logits this stage computes */
    int first_storing_layer;     /* from this layer on, only keys and values are wanted */
    int spills;                  /* whether any row spills; see row_place */
    int has_lent_frames; /* without them, a layer may have no experts on the card to launch blocks for */
    uint32_t handoffs[SHAPE_MAX_LAYERS / 32]; /* a bit for each layer that may need the CPU */
    int tap_count, tapped_layers[MAX_TAPS];
} step_shape;

#define MOST_GRAPHS 32

typedef struct {
    step_shape shape;
    CUgraphExec graph;  /* NULL until the shape is seen again */
    uint64_t last_used; /* by the stage's `steps` */
} known_shape;

/* In pinned memory. Each is the number of a layer plus 1, and is reset to 0 before a step. They have a cache
 * line each, since each side polls one while the other is written. */
typedef struct {
    alignas(64) atomic_uint published; /* by the card: the rows and choices of this layer are in RAM */
    alignas(64) atomic_uint answered;  /* by the host: its experts' sums are too */
} handoff_flags;

/* Frames that are borrowed from the far end of the global layers' pages, while no sequence has reached it.
 * frames.c has the layout. */
typedef struct {
    int layers;                             /* that borrow: those whose experts are in RAM */
    int lenders;                            /* the stage's global layers */
    uint8_t *lender_ends[SHAPE_MAX_LAYERS]; /* [lenders]: where each one's pages end */
    size_t global_bytes;                    /* of each lender's pages */
    size_t frame_bytes;                     /* enough for an expert of any layer that borrows */
    int most, now;                          /* lent frames for each layer that borrows */
} lending;

typedef struct {
    stage interface; /* first, so that the two pointers convert */
    stage_setting setting;
    const shape *shape;
    const share *share;
    cuda_footprint footprint;
    host_experts *host;

    card_link link, bus; /* `bus` only uploads weights, so that it can overlap the kernels on `link` */
    void *buffers[CARD_BUFFERS], *pinned[PINNED_BUFFERS];
    dock docks[MOST_DOCKS];
    int next_dock;                            /* they are loaded in rotation */
    const code_tables *tables[TYPE_ID_LIMIT]; /* on the card; NULL for a type that needs none */
    buffer uploads;                           /* a matrix_upload for everything but the routed experts */
    card_layer layers[SHAPE_MAX_LAYERS];      /* by the model's numbers; other stages' layers are zeros */
    card_matrix head;
    packed_rows head_in; /* without the head it has only a width, so that nothing is packed */
    size_t page_bytes;   /* of all heads in one layer */

    expert_cache experts;
    lending lending;
    refiller *refiller;    /* NULL without an expert cache */
    card_link refill_link; /* this and the next belong to the refiller's thread */
    dock refill_dock;
    host_worker *worker;   /* NULL unless some layer's experts are in RAM */
    bool always_splits;    /* for the self-check, whose matrices are too small to be split for speed */
    bool waits_in_graphs;  /* a graph can stop until the worker answers */
    atomic_bool abandoned; /* tells the worker to stop waiting for the card */
    bool worker_is_stuck;  /* it may still wake and use the stage, which must then never be freed */
    int worker_layer;      /* whose experts it runs, in a long step */
    bool share_is_first;   /* its job is the first for that layer, so the sums start from zero */

    const step *step;               /* the one under way; borrowed until it ends */
    step_shape form;                /* its shape */
    cuda_inputs at;                 /* where its inputs lie, in PINNED_INPUTS and CARD_INPUTS alike */
    bool is_capturing;              /* its orders are being recorded as a graph */
    known_shape known[MOST_GRAPHS]; /* the least recently used is replaced */
    uint64_t steps;                 /* how many have looked in `known` */
} cuda_stage;

/* A matrix in RAM, and the place on the card to which weights.c has to copy it. A vector counts as a
 * matrix of one column. */
typedef struct {
    matrix source;
    uint8_t *home;
} matrix_upload;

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

/* The first layer of which the stage has experts. That is the one before its own first, if that layer's
 * experts are divided between two GPUs. */
static inline int first_expert_layer(const cuda_stage *g)
{
    return g->share->continues_divided ? g->share->first_layer - 1 : g->share->first_layer;
}

static inline bool keeps_experts_in_ram(const cuda_stage *g, int layer)
{
    return g->setting.plan->experts[layer].home == EXPERTS_ON_HOST;
}

static inline bool has_pinned_experts(const cuda_stage *g, int layer)
{
    return g->layers[layer].first_pinned < g->layers[layer].end_pinned;
}

/* Whether the step under way may need the CPU for this layer's experts. */
static inline bool hands_off(const cuda_stage *g, int layer)
{
    return g->form.handoffs[layer / 32] >> layer % 32 & 1;
}

/* A layer's [experts] homes, on the card. The row after the last layer's is for streamed experts. */
static inline const uint8_t **homes_of(const cuda_stage *g, int layer)
{
    return (const uint8_t **)g->buffers[CARD_HOMES] + (size_t)layer * (size_t)g->shape->experts;
}

/* stage.c: the back end's `open`. `handle` is a card. */
stage *cuda_stage_open(void *handle, const stage_setting *setting, int index, host_experts *host, error *err);

/* memory.c: allocates everything, and decides where each matrix will lie. A failure stays in the link. */
void memory_set_up(cuda_stage *g);

/* weights.c: copies all that the card holds at the start, and waits for it. */
bool weights_upload(cuda_stage *g, upload_progress *shown, error *err);
/* Pins the experts in RAM where they lie, so that they can be streamed without a copy. It may stop short. */
void weights_pin(cuda_stage *g);
void weights_unpin(cuda_stage *g);
/* The refiller's refill_copier. `context` is the stage. */
bool weights_refill(void *context, refill what, error *err);

/* frames.c: decides which experts the frames hold at the start. */
void frames_set_up(cuda_stage *g);
uint8_t *frame_address(const cuda_stage *g, int layer, int frame);
/* Takes back the lent pages that sequences have reached, or lends more, and tells the card where each expert
 * is. Call it while the card is idle, before anything uses the pages. */
void frames_update(cuda_stage *g);

/* inputs.c: fills `form`, `at` and the pinned inputs from `step`, and sends the changes in the page table. */
void inputs_prepare(cuda_stage *g);

/* layers.c: orders the whole step, with the logits of its first FEW_ROWS outputs. */
void order_step(cuda_stage *g);
/* Orders the logits of up to FEW_ROWS outputs, and their copy to PINNED_LOGITS. */
void order_head(cuda_stage *g, int first_output);
/* Orders a long step's COMMON or ROUTED network. Of the routed experts, it runs those that have a home in
 * `homes`, which is [experts] on the card. */
void order_network(cuda_stage *g, int layer, int which, const uint8_t *const *homes);

/* handoff.c: whether any layer of the step under way may need the CPU. */
bool step_hands_off(const cuda_stage *g);
/* These two bracket every step. With few rows, the worker follows the card through the
 * layers between them. */
void handoff_begin_step(cuda_stage *g);
void handoff_end_step(cuda_stage *g);
/* With few rows: makes sure that whatever is ordered next runs after the CPU's sums for
 * `layer` are in RAM. */
void handoff_await(cuda_stage *g, int layer);
/* In a long step: starts the worker on the stage buffers' choices, and waits for it. It adds to PINNED_SUMS,
 * which it first clears if `is_first`. */
void handoff_begin_share(cuda_stage *g, int layer, bool is_first);
void handoff_end_share(cuda_stage *g);
/* Tries whether a graph on this card can wait for a flag that the host raises. */
bool probe_waits_in_graphs(card *c);

/* streaming.c: runs a long step's experts that the card does not hold. It notes in `finish` which were
 * streamed, and whether the CPU has sums to add. */
void stream_missing_experts(cuda_stage *g, int layer, finish_args *finish);

/* pages.c: the stage's `copy`. The card must be idle. A failure stays in the link. */
void pages_transfer(cuda_stage *g, const page_transfer *t, size_t offset);
