/* footprint.h - the size of everything that the CPU's stage allocates.
 *
 * The stage lays out its memory with these same functions, so a plan cannot disagree with it. They allocate
 * nothing, and any thread may call them. */
#pragma once

#include "kernels/kernels.h"
#include "model/model.h"

_Static_assert(HEAD_SIZE == SHAPE_HEAD_SIZE, "the kernels are written for the models' head size");

/* The limits that a plan settles on, by which every stage sizes its memory. */
typedef struct {
    int context; /* tokens that all sequences hold together, and any one at most */
    int sequences;
    int step_rows; /* the most rows in one step */
    int threads;
    tensor_type kv_types[KV_SIDES];
} capacity;

/* A step stores and attends this many rows at a time, which keeps the window layers' rings short. */
#define ATTENTION_CHUNK 128
/* Each query's keys are dealt into this many partitions, which threads can take separately. */
#define ATTENTION_PARTITIONS 16
/* Partitions are separate tasks only for this many rows or fewer. */
#define ATTENTION_SPLIT_ROWS 16

/* Pages of KV_PAGE positions. Every processor numbers them alike. */
typedef struct {
    int global; /* for global layers, shared by the sequences */
    int ring;   /* for window layers, for each sequence */
} page_counts;

page_counts footprint_pages(const shape *s, const capacity *c);

/* The bytes of one head's key and value for one position. */
size_t footprint_head_bytes(const capacity *c);

typedef struct {
    page_counts pages;
    size_t page_bytes;             /* of one head in one layer */
    size_t side_offsets[KV_SIDES]; /* where the keys and the values start within those bytes */
    int sliding_layers, global_layers;
    size_t global_bytes, ring_bytes; /* of all global layers, and of all window layers */
} kv_footprint;

/* For the first `layers` layers. */
kv_footprint footprint_kv(const shape *s, const capacity *c, int layers);

#define FEED_FORWARD_SPAN 256 /* the most hidden values that one task computes for a token */

/* One thread's own memory. The feed-forward half of a layer uses `up`, and attention the other member. */
typedef union {
    float up[MATMUL_TOKEN_BLOCK][FEED_FORWARD_SPAN];
    struct {
        attention_sum partition[ATTEND_MAX_QUERIES], total[ATTEND_MAX_QUERIES];
        float queries[ATTEND_MAX_QUERIES][HEAD_SIZE];
        query_q16 rounded[ATTEND_MAX_QUERIES];
    } attention;
} thread_scratch;

/* One token's use of one expert. */
typedef struct {
    int expert;
    float weight;
} expert_choice;

/* A step's working memory. None of it grows with the context. */
typedef struct {
    float *residual, *normed; /* [rows][hidden] */
    float *wide;              /* queries, then attention's result, then feed-forward hidden values */
    float *keys, *values;     /* [rows][kv_heads * HEAD_SIZE] */
    float *gates;             /* [rows][gate rows] */
    uint8_t *packed[INPUT_FORMAT_COUNT];         /* `normed` or `wide` in a kernel's input format */
    uint8_t *packed_hidden;                      /* the hidden values in the down matrices' input formats */
    rope_angles *global_angles, *sliding_angles; /* [rows] */
    attention_sum *partition_sums;               /* [ATTENTION_PARTITIONS][ATTENTION_SPLIT_ROWS * heads] */
    int *live;                                   /* [rows]: the rows that the next phases work on */
    float *router_scores;                        /* [rows][experts] */
    expert_choice *choices;                      /* [rows][experts_used] */
    int *routed_rows;                            /* [rows * experts_used]: each choice's row, by expert */
    float *routed_weights;                       /* and its weight, in the same order */
    thread_scratch *threads;                     /* [threads] */
} scratch;

/* Points `out` into `base` and returns the bytes used. With a NULL `base` it only counts. */
size_t footprint_scratch(scratch *out, uint8_t *base, const model *m, const kernels *k, const capacity *c);
