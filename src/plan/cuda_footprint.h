/* cuda_footprint.h - the size of everything that our CUDA stage allocates. Each buffer is an allocation of
 * its own, so that a checker of memory can see an overrun. */
#pragma once

#include "plan/cuda_layout.h"
#include "plan/gpu_sizing.h"

typedef enum {
    CARD_INPUTS,  /* laid out by cuda_inputs_at; it ends in the residual */
    CARD_TABLE,   /* [sequences][global pages] */
    CARD_HOMES,   /* [layers + 1][experts]; the last row is for experts that are passing through */
    CARD_WIDE,    /* queries, and later the results of gate matrices */
    CARD_WIDER,   /* attention's partitions, and later the routed experts' results */
    CARD_KEYS,    /* [rows][kv_heads][HEAD_SIZE] */
    CARD_VALUES,  /* the same */
    CARD_GATES,   /* [rows][gate rows] */
    CARD_COMMON,  /* [rows][parts][hidden] */
    CARD_SQUARES, /* [rows][hidden / GROUP] */
    CARD_SCORES,  /* [rows][parts][experts] */
    CARD_CHOICES,
    CARD_PAIRS,
    CARD_BATCHES,
    CARD_COUNTERS, /* the number of batches, and then arrivals */
    CARD_SPILL,    /* pages; see row_place */
    CARD_LOGITS,   /* [FEW_ROWS][vocabulary] */
    CARD_CODES,    /* code_tables, for each type that the model has and that needs them */
    CARD_PASSING,  /* one shipment of streamed experts, arranged */
    /* Packed rows, each in every form. */
    CARD_NORMED,
    CARD_HIDDEN = CARD_NORMED + FORMS, /* attention's result, and later the common network's hidden values */
    CARD_ROUTED_HIDDEN = CARD_HIDDEN + FORMS,
    CARD_BUFFERS = CARD_ROUTED_HIDDEN + FORMS
} card_buffer;

/* Pinned memory on the host, which the card can also address. */
typedef enum {
    PINNED_INPUTS,
    PINNED_TABLE,
    PINNED_HOMES,
    PINNED_LOGITS,
    PINNED_ROWS, /* taps; the residual, for the next stage; or a page on its way */
    PINNED_NORMED,
    PINNED_CHOICES,
    PINNED_SUMS,
    PINNED_FLAGS,
    PINNED_BUFFERS
} pinned_buffer;

/* Weights reach the card through docks: pinned memory, and as much on the card. Streaming has enough of them
 * to keep the bus busy through the next layer's attention. */
#define MOST_DOCKS 4

typedef struct {
    size_t card[CARD_BUFFERS], pinned[PINNED_BUFFERS];
    bool has_tables[TYPE_ID_LIMIT];
    int docks;
    size_t dock_bytes;
    size_t refill_bytes; /* one more dock, for the expert cache */
} cuda_footprint;

cuda_footprint footprint_cuda(const model *m, const capacity *c, gpu_duties duties);

/* Offsets in a step's inputs, which go to the card in one copy. */
typedef struct {
    size_t lengths, runs, places, picked, angles[2], residual, end;
} cuda_inputs;

cuda_inputs cuda_inputs_at(const shape *s, int sequences, int rows);

/* On the card: a row, or a band of a tiled type; then all of a matrix; then all of an expert. */
size_t cuda_stride(const matrix *m);
size_t cuda_matrix_bytes(const matrix *m);
size_t cuda_expert_bytes(const feed_forward *f);

/* The most batches that `rows` rows can make. */
int cuda_most_batches(const shape *s, int rows, int batch_rows);

/* Frames of `bytes` for each of `layers`, when `lenders` areas of KV each have `free` bytes. */
static inline int cuda_lent_frames(size_t bytes, int layers, int lenders, size_t free)
{
    return layers ? (int)(free / bytes * (size_t)lenders / (size_t)layers) : 0;
}
