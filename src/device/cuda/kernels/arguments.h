/* arguments.h - the kernels, what each is given, and the shared memory that each takes. Both C and CUDA C.
 *
 * Every pointer here is the card's. A "row" is a token of the step. A "pair" is one row's choice of one
 * expert, numbered row * used + choice. */
#pragma once

#include "plan/cuda_layout.h"

enum { WARP = 32, HEAD = 128, PAGE = 64, MOST_EXPERTS = 1024 };

/* How the kernels tell weight types apart. The rare types share two, by how many products a group takes. */
typedef enum {
    AS_F32,
    AS_F16,
    AS_BF16,
    AS_Q8_0,
    AS_Q4_K,
    AS_Q5_K,
    AS_Q6_K,
    AS_RARE,
    AS_RARE_TWICE
} weight_format;

typedef struct {
    const uint8_t *data; /* NULL for a routed expert's, which lies at `offset` in that expert's home */
    const code_tables *tables;
    const float *scale; /* a factor of its results, for each expert of the model; NULL for 1 */
    int offset;
    int type, format;
    int rows, cols;
    int stride; /* bytes in a row, or in a band of a tiled type */
} card_matrix;

/* Rows of activations. RMS norm is a product of two factors. The writer applies the weights, which it can do
 * a group at a time, and keeps each group's sum of squares. The reader scales its results by the other. */
typedef struct {
    uint8_t *forms[FORMS]; /* NULL for those that nothing reads */
    const float *norm;     /* [width]; NULL for rows that are not normed */
    float *squares;        /* [rows][width / GROUP] */
    float epsilon;
    int width;
} packed_rows;

typedef struct {
    int expert; /* negative for none */
    float weight;
} card_choice;

typedef struct {
    card_choice *choices; /* [pairs] */
    int *pairs;           /* sorted by expert */
    expert_batch *batches;
    int *batch_count;
    const uint8_t *const *homes; /* [experts] where each one's matrices lie; NULL for one that is elsewhere */
    int experts, used;
} card_routing;

typedef struct {
    card_matrix matrices[4]; /* those past the last have no rows */
    float *outputs[4];       /* [rows][the matrix's rows] */
    packed_rows in;
    const int *picked; /* which rows of `in`; NULL for the first ones */
    int rows;
} project_args;

/* Adds a half layer's results to the residual, in a fixed order, and packs it for the next. */
typedef struct {
    float *residual;   /* [rows][width] */
    float *common;     /* [rows][common_parts][width] */
    float *routed;     /* [pairs][width]; NULL without experts */
    const float *host; /* [rows][width], in mapped memory; may be NULL */
    const card_choice *choices;
    const uint8_t *const *homes;          /* a pair counts if its expert is here; NULL if every pair does */
    uint32_t streamed[MOST_EXPERTS / 32]; /* or if it has passed through: a bit for each */
    int common_parts, used;
    packed_rows next;
} finish_args;

typedef struct {
    float *scores; /* [rows][parts][experts] */
    const float *bias;
    card_routing routing;
    float scale, least_sum;
    int normalize, parts, rows;
    int batch_rows; /* the most in a batch */
} choose_args;

typedef struct {
    card_matrix router;
    packed_rows in;
    choose_args choose;
    int *arrivals;
} route_args;

/* Index 0 is what every row passes through, and index 1 the routed experts. */
typedef struct {
    card_matrix gate[2], up[2];
    packed_rows in, hidden[2];
    card_routing routing;
    int rows;
} expand_args;

typedef struct {
    card_matrix down[2];
    packed_rows hidden[2];
    card_routing routing;
    finish_args finish;
    int *arrivals; /* [width / GROUP]; NULL to leave the finish to a later launch */
    int rows;
} contract_args;

typedef struct {
    card_matrix weights;
    packed_rows in;
    card_routing routing; /* used if the matrix is a routed expert's */
    int in_by_pair;       /* `in` has a row for each pair */
    int rows;
    float *out;         /* [rows or pairs][the matrix's rows] */
    packed_rows hidden; /* if it has a width, `out` holds the gate's results and SwiGLU's go here */
} multiply_args;

typedef struct {
    const float *residual;
    packed_rows in; /* for its norm */
    const card_choice *choices;
    float *normed_out; /* this and the next two are in mapped memory; this one may be NULL */
    card_choice *choices_out;
    uint32_t *flag;
    int *arrivals;
    int used;
    uint32_t signal;
} publish_args;

/* Parcels in a dock, each of the same matrices. In a parcel they lie at their offsets, as the file has them.
 */
typedef struct {
    const uint8_t *dock;
    card_matrix matrices[3]; /* those past the last have no rows */
    int row_bytes[3];
    int parcel_bytes;
    uint8_t *homes[MOST_IN_SHIPMENT];
    int16_t experts[MOST_IN_SHIPMENT];
    const uint8_t **table; /* [table_size], to be given these experts' homes and no others; may be NULL */
    int table_size;
} arrange_args;

/* One layer's pages. A page is laid out as kernels/formats.h describes, for each KV head in turn. */
typedef struct {
    uint8_t *pages, *spill;
    const int *table; /* [sequences][stride] for a global layer; NULL for rings of `stride` pages */
    int stride, window;
    int kv_heads, types[2];
    int head_bytes, values_offset;
} card_kv;

typedef struct {
    card_kv kv;
    const row_place *places;
    const float *angles; /* [rows][2][HEAD / 2]: cosines, then sines */
    const float *keys, *values, *key_norm;
    float epsilon;
    int pairs; /* of values that rotate */
    int rows;
    int settles;        /* stores only the spilled rows that the ring must keep, in the ring */
    const int *lengths; /* [sequences], for that */
} store_args;

typedef struct {
    store_args store;
    const row_run *runs;
    const float *queries, *query_norm;
    partition_sum *sums; /* [rows][heads][partitions] */
    int group, partitions;
    int stores; /* no two rows are of one sequence, so each block stores what it will read */
} attend_args_on_card;

typedef struct {
    const partition_sum *sums;
    const row_place *places;
    const float *gates; /* [rows][heads], or [rows][heads][HEAD] */
    int gate_per_value, heads, partitions, window;
    packed_rows out;
} merge_args;

/* For the card's ceilings. */
typedef struct {
    const uint8_t *data;
    int *sink;
    size_t count; /* of 16-byte words to read, or of products for each warp */
    int halves;
} probe_args;

/* Shared memory. Rows are padded so that the lanes of one access fall in different banks. */

enum { FEW_SLICES = 4, FEW_WARPS = 2 * FEW_SLICES, MANY_WARPS = 4, NARROW_WARPS = 4, WIDE_WARPS = 8 };
enum { NARROW_QUERIES = 16, WIDE_QUERIES = 16 * WIDE_WARPS, ROW_WARPS = 8 };

typedef struct {
    float sums[FEW_SLICES][FEW_ROWS][GROUP + 4];
    int offsets[FEW_WARPS][FEW_ROWS]; /* of the rows in their input; each warp has its own copy */
} slice_sums;

typedef struct {
    slice_sums of[2];
    int is_last;
} few_shared;

typedef struct {
    uint32_t keys[ROW_WARPS][MOST_EXPERTS];
    int cursors[MOST_EXPERTS];
    int pairs, batches;
} routing_shared;

typedef struct {
    slice_sums slices;
    routing_shared routing;
    int is_last;
} route_shared;

typedef struct {
    int items[MANY_ROWS], sources[MANY_ROWS]; /* a column's place in the output, and in the input */
    float gains[MANY_ROWS];
} many_columns;

typedef struct {
    many_columns columns;
    byte_chunk staged[2][MANY_ROWS];
} many_bytes_shared;

typedef struct {
    many_columns columns;
    half_chunk staged[2][MANY_ROWS];
} many_halves_shared;

typedef struct {
    alignas(16) uint16_t keys[HEAD][PAGE + 8];
    uint16_t values[PAGE][HEAD + 8];
} page_shared;

typedef struct {
    page_shared page; /* it first holds the queries */
    alignas(16) float scores[PAGE / 8][WARP][4];
} attend_shared;

/* KERNEL(name, arguments, warps in a block, blocks that should fit a multiprocessor, bytes of shared memory).
 * The multiply kernels are in the order of weight_format. */
#define EACH_KERNEL(KERNEL)                                                                                  \
    KERNEL(project_few, project_args, FEW_WARPS, 2, sizeof(few_shared))                                      \
    KERNEL(route_few, route_args, FEW_WARPS, 1, sizeof(route_shared))                                        \
    KERNEL(expand_few, expand_args, FEW_WARPS, 2, sizeof(few_shared))                                        \
    KERNEL(contract_few, contract_args, FEW_WARPS, 2, sizeof(few_shared))                                    \
    KERNEL(multiply_f32, multiply_args, MANY_WARPS, 2, sizeof(many_halves_shared))                           \
    KERNEL(multiply_f16, multiply_args, MANY_WARPS, 2, sizeof(many_halves_shared))                           \
    KERNEL(multiply_bf16, multiply_args, MANY_WARPS, 2, sizeof(many_halves_shared))                          \
    KERNEL(multiply_q8_0, multiply_args, MANY_WARPS, 3, sizeof(many_bytes_shared))                           \
    KERNEL(multiply_q4_k, multiply_args, MANY_WARPS, 3, sizeof(many_bytes_shared))                           \
    KERNEL(multiply_q5_k, multiply_args, MANY_WARPS, 2, sizeof(many_bytes_shared))                           \
    KERNEL(multiply_q6_k, multiply_args, MANY_WARPS, 2, sizeof(many_bytes_shared))                           \
    KERNEL(multiply_rare, multiply_args, MANY_WARPS, 3, sizeof(many_bytes_shared))                           \
    KERNEL(multiply_rare_twice, multiply_args, MANY_WARPS, 3, sizeof(many_bytes_shared))                     \
    KERNEL(choose_experts, choose_args, ROW_WARPS, 1, sizeof(routing_shared))                                \
    KERNEL(batch_pairs, choose_args, ROW_WARPS, 1, sizeof(routing_shared))                                   \
    KERNEL(finish_rows, finish_args, ROW_WARPS, 2, 0)                                                        \
    KERNEL(publish_rows, publish_args, ROW_WARPS, 2, sizeof(int))                                            \
    KERNEL(store_kv, store_args, 2, 8, 0)                                                                    \
    KERNEL(attend_narrow, attend_args_on_card, NARROW_WARPS, 2, sizeof(attend_shared))                       \
    KERNEL(attend_wide, attend_args_on_card, WIDE_WARPS, 1, sizeof(attend_shared))                           \
    KERNEL(merge_partitions, merge_args, HEAD / WARP, 8, 0)                                                  \
    KERNEL(arrange_weights, arrange_args, ROW_WARPS, 4, 0)                                                   \
    KERNEL(probe_memory, probe_args, ROW_WARPS, 4, 0)                                                        \
    KERNEL(probe_tensor_cores, probe_args, ROW_WARPS, 2, 0)
