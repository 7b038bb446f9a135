/* cuda_footprint.h - the size of everything that our CUDA stage allocates, beside weights and pages.
 *
 * The planner counts with these functions and the stage allocates by them. They are pure, for any thread.
 * Each buffer is an allocation of its own, so that a checker of memory can see an overrun. `rows` below is
 * the most in a step, and device/cuda/kernels/arguments.h explains "pair", "batch" and "home". */
#pragma once

#include "plan/cuda_layout.h"
#include "plan/gpu_sizing.h"

typedef enum {
    CARD_INPUTS,   /* laid out by cuda_inputs_at; it ends in the residual */
    CARD_TABLE,    /* [sequences][global pages]: which page holds each 64 positions */
    CARD_HOMES,    /* [layers + 1][experts] homes; the last row is for experts that are being streamed */
    CARD_WIDE,     /* floats: the queries, and later the results of feed-forward gate matrices */
    CARD_WIDER,    /* attention's partition_sums, and later the routed experts' results, [pairs][hidden] */
    CARD_KEYS,     /* [rows][kv_heads][HEAD_SIZE] */
    CARD_VALUES,   /* the same */
    CARD_GATES,    /* [rows][rows of attention's gate matrix] */
    CARD_COMMON,   /* [rows][parts][hidden]: the results of the output matrix, or of the common network */
    CARD_SQUARES,  /* [rows][hidden / GROUP]: sums of squares, for the norm */
    CARD_SCORES,   /* [rows][parts][experts]: the router's logits */
    CARD_CHOICES,  /* [pairs] */
    CARD_PAIRS,    /* [pairs], sorted by expert */
    CARD_BATCHES,  /* [cuda_most_batches] */
    CARD_COUNTERS, /* the number of batches, and then [hidden / GROUP] counts of blocks that have ended */
    CARD_SPILL,    /* spare pages for a window layer; see row_place */
    CARD_LOGITS,   /* [FEW_ROWS][vocabulary] */
    CARD_CODES,    /* code_tables, for each type that the model has and that needs them */
    CARD_PASSING,  /* one shipment of streamed experts, arranged */
    /* Packed rows. Each of these is the first of FORMS buffers, and a form that no
     * matrix reads has size 0. */
    CARD_NORMED,                       /* the normed residual */
    CARD_HIDDEN = CARD_NORMED + FORMS, /* attention's result, and later the common network's hidden values */
    CARD_ROUTED_HIDDEN = CARD_HIDDEN + FORMS, /* the routed experts' hidden values, a row for each pair */
    CARD_BUFFERS = CARD_ROUTED_HIDDEN + FORMS
} card_buffer;

/* Pinned memory on the host, which the card can also address. */
typedef enum {
    PINNED_INPUTS, /* this and the next three are the host's side of the card's buffers of the same names */
    PINNED_TABLE,
    PINNED_HOMES,
    PINNED_LOGITS,
    PINNED_ROWS,    /* the residual for the next stage, and taps; between steps, pages on their way */
    PINNED_NORMED,  /* [rows][hidden]: the input of experts that run elsewhere */
    PINNED_CHOICES, /* [pairs], likewise */
    PINNED_SUMS,    /* [rows][hidden]: the results of the CPU's experts */
    PINNED_FLAGS,   /* by which the card and the CPU tell each other that those are ready */
    PINNED_BUFFERS
} pinned_buffer;

/* Weights reach the card through docks (device/cuda/dock.h), each of which is pinned memory and as much on
 * the card. A stage that streams has this many, to keep the bus busy through the next layer's attention. */
#define MOST_DOCKS 4

typedef struct {
    size_t card[CARD_BUFFERS], pinned[PINNED_BUFFERS]; /* in bytes; 0 for one that is not needed */
    bool has_tables[TYPE_ID_LIMIT]; /* which types have an entry in CARD_CODES, in this order */
    int docks;
    size_t dock_bytes;   /* of each half of each */
    size_t refill_bytes; /* one more dock, for the expert cache */
} cuda_footprint;

/* It is sized for every layer of the model, whichever of them the stage gets. */
cuda_footprint footprint_cuda(const model *m, const capacity *c, gpu_duties duties);

/* Byte offsets in a step's inputs, which go to the card in one copy. Each is a multiple of 16. */
typedef struct {
    size_t lengths;   /* [sequences] ints */
    size_t runs;      /* up to [sequences] row_runs */
    size_t places;    /* [rows] row_places */
    size_t picked;    /* up to [rows] ints: the rows that want logits */
    size_t angles[2]; /* [rows] rope_angles, for global layers and for window layers */
    size_t residual;  /* [rows][hidden] floats; on the card, the step updates it in place */
    size_t end;
} cuda_inputs;

cuda_inputs cuda_inputs_at(const shape *s, int sequences, int rows);

/* Bytes on the card: of a row, or a band if the type is tiled; of a whole matrix; and of a whole expert. The
 * last two are multiples of 16, so that whatever follows is aligned for the kernels' loads. */
size_t cuda_stride(const matrix *m);
size_t cuda_matrix_bytes(const matrix *m);
size_t cuda_expert_bytes(const feed_forward *f);

/* The most batches, of up to `batch_rows` pairs each, that the choices of `rows` rows can make. */
int cuda_most_batches(const shape *s, int rows, int batch_rows);

/* How many frames of `bytes` each of `layers` layers can be lent, when `lenders` global layers each have
 * `free` bytes of pages to spare. */
static inline int cuda_lent_frames(size_t bytes, int layers, int lenders, size_t free)
{
    return layers ? (int)(free / bytes * (size_t)lenders / (size_t)layers) : 0;
}
