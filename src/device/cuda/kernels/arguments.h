/* arguments.h - the kernels, what each is given, and the shared memory that each takes. Both C and CUDA C.
 *
 * Every pointer here is an address on the card, and is borrowed from the stage. "Mapped" memory is pinned
 * RAM, which the card reaches over the bus. Each kernel's file gives its grid. The words that they all use:
 *
 * - A "row" is a token of the step, unless it is said to be a row of weights.
 * - A "pair" is one row's choice of one expert, numbered row * used + choice.
 * - A "batch" is some pairs of one expert, which one block multiplies together.
 * - An expert's "home" is where its three matrices lie on the card.
 * - The "common" network is the one that every row passes through: the dense one, or the shared expert. */
#pragma once

#include "plan/cuda_layout.h"

/* Lanes in a warp, values in a head, cells in a page, and the most experts in a layer. */
enum { WARP = 32, HEAD = 128, PAGE = 64, MOST_EXPERTS = 1024 };

/* A layer's two feed-forward networks, as indices. */
enum { COMMON, ROUTED };

/* How the kernels tell weight types apart. The rare types share two formats: AS_RARE if a group takes one
 * product on the tensor cores, and AS_RARE_TWICE if it takes two. The kernels rely on this order. */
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

/* A matrix of weights, [rows][cols], laid out as plan/cuda_layout.h describes. */
typedef struct {
    const uint8_t *data;       /* NULL for a routed expert's, which lies at `offset` in that expert's home */
    const code_tables *tables; /* NULL for a type that needs none */
    const float *scale;        /* a factor of its results: [experts] if it is routed, else [1]; NULL for 1 */
    int offset;                /* in bytes */
    int type, format;          /* a tensor_type, and its weight_format */
    int rows, cols;
    int stride; /* bytes in a row, or in a band of a tiled type */
} card_matrix;

/* Rows of activations, [rows][width], packed for the products that read them.
 *
 * RMS norm multiplies by its weights and by a gain that depends on the whole row. The writer sees only a
 * group at a time, so it applies the weights and keeps each group's sum of squares. The reader adds those up,
 * and scales its results by the gain. That way the norm needs no launch of its own. */
typedef struct {
    uint8_t *forms[FORMS]; /* each [rows][chunks]; NULL for a form that nothing reads */
    const float *norm;     /* [width]; NULL for rows that are not normed */
    float *squares;        /* [rows][width / GROUP] */
    float epsilon;
    int width;
} packed_rows;

/* The same bytes as the host's expert_choice. */
typedef struct {
    int expert; /* negative for none */
    float weight;
} card_choice;

/* What the router chose in this layer, and where those experts are. */
typedef struct {
    card_choice *choices;  /* [pairs] */
    int *pairs;            /* the numbers of the pairs that have an expert, sorted by it */
    expert_batch *batches; /* [*batch_count] ranges of `pairs` */
    int *batch_count;
    const uint8_t *const *homes; /* [experts]; NULL for an expert that is not on this card */
    int experts, used;           /* in the layer, and chosen by each row */
} card_routing;

typedef struct {
    card_matrix matrices[4]; /* those past the last have no rows */
    float *outputs[4];       /* [rows][the matrix's rows] */
    packed_rows in;
    const int *picked; /* [rows]: which rows of `in` to take; NULL for the first ones */
    int rows;
} project_args;

/* To "finish" a half layer is to add its results to the residual, in a fixed order, and to pack the new
 * residual for the next half. */
typedef struct {
    float *residual;   /* [rows][width] */
    float *common;     /* [rows][common_parts][width]: attention's results, or the common network's */
    float *routed;     /* [pairs][width]; NULL without experts */
    const float *host; /* [rows][width]: the CPU's experts' sums, in mapped memory; may be NULL */
    const card_choice *choices; /* [pairs] */
    /* Only the pairs that this card has computed are added: those whose expert has a
     * home, or was streamed. */
    const uint8_t *const *homes;          /* [experts] */
    uint32_t streamed[MOST_EXPERTS / 32]; /* a bit for each expert */
    int common_parts, used;
    packed_rows next; /* out; it also gives the width */
} finish_args;

typedef struct {
    float *scores;        /* [rows][parts][experts]: the router's logits, whose parts are still to be added */
    const float *bias;    /* [experts] */
    card_routing routing; /* out */
    float scale, least_sum; /* the factor of every routing weight, and the floor of their denominator */
    int normalize, parts, rows;
    int batch_rows; /* the most pairs in a batch */
} choose_args;

typedef struct {
    card_matrix router;
    packed_rows in;
    choose_args choose;
    int *arrivals; /* one counter, for arrives_last */
} route_args;

/* Here and in contract_args, arrays of two are indexed by COMMON and ROUTED. The common network's hidden
 * values are [rows][width], and the routed experts' are [pairs][width]. */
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
    int *arrivals; /* [width / GROUP] counters; NULL to leave the finish to a later launch */
    int rows;
} contract_args;

typedef struct {
    card_matrix weights;
    packed_rows in;
    card_routing routing; /* used if the matrix is a routed expert's */
    int in_by_pair;       /* for such a matrix: `in` has a row for each pair, not for each row of the step */
    int rows;
    float *out; /* [rows or pairs][the matrix's rows] */
    /* It has a width only for an up matrix. Then `out` is read: it holds the gate matrix's results. The
     * SwiGLU of the two is packed here. */
    packed_rows hidden;
} multiply_args;

typedef struct {
    const float *residual;      /* [rows][width] */
    packed_rows in;             /* the same rows; only their norm and sums of squares are read */
    const card_choice *choices; /* [pairs] */
    float *normed_out;          /* [rows][width], in mapped memory */
    card_choice *choices_out;   /* [pairs], in mapped memory */
    uint32_t *flag;             /* in mapped memory; is set to `signal` once the two above are complete */
    int *arrivals;              /* one counter, for arrives_last */
    int used;
    uint32_t signal;
} publish_args;

/* The experts that have landed in a dock. Each is a "parcel" of up to three matrices, which lie at the same
 * offsets as they will in its home, but still in the file's layout. */
typedef struct {
    const uint8_t *dock;     /* [parcels][parcel_bytes] */
    card_matrix matrices[3]; /* those past the last have no rows */
    int row_bytes[3];        /* in the file's layout */
    int parcel_bytes;
    uint8_t *homes[MOST_IN_SHIPMENT];  /* where each parcel goes */
    int16_t experts[MOST_IN_SHIPMENT]; /* which expert each parcel is */
    const uint8_t **table;             /* out, if not NULL: [table_size] homes, all NULL but these experts' */
    int table_size;
} arrange_args;

/* One layer's pages. A page is laid out as kernels/formats.h describes, for each KV head in turn. */
typedef struct {
    uint8_t *pages, *spill; /* each [pages][kv_heads][head_bytes]; row_place explains the second */
    /* For a global layer, [sequences][stride] numbers of pages. NULL for a window layer, in which each
     * sequence has a ring of `stride` pages. */
    const int *table;
    int stride;
    int window;                    /* positions that a query sees; for a global layer, the longest context */
    int kv_heads, types[2];        /* the tensor_type of the keys, and of the values */
    int head_bytes, values_offset; /* of one head's page, and where its values start in that */
} card_kv;

typedef struct {
    card_kv kv;
    const row_place *places;    /* [rows] */
    const float *angles;        /* [rows][2][HEAD / 2]: cosines, then sines */
    const float *keys, *values; /* [rows][kv_heads][HEAD], before the norm and RoPE */
    const float *key_norm;      /* [HEAD] */
    float epsilon;
    int pairs; /* of a head's values that RoPE turns; nothing to do with experts */
    int rows;
    int settles;        /* to store only the spilled rows that the ring must keep, in the ring */
    const int *lengths; /* [sequences], after this step; read only when settling */
} store_args;

typedef struct {
    store_args store;
    const row_run *runs;     /* one for each sequence in the step */
    const float *queries;    /* [rows][heads][HEAD], before the norm and RoPE */
    const float *query_norm; /* [HEAD] */
    partition_sum *sums;     /* out: [rows][heads][partitions] */
    int group, partitions;   /* `group` is the query heads for each KV head */
    int stores; /* no two rows are of one sequence, so the block that reads a new cell also stores it */
} attend_args_on_card;

typedef struct {
    const partition_sum *sums; /* [rows][heads][partitions] */
    const row_place *places;   /* [rows] */
    const float *gates;        /* [rows][heads], or [rows][heads][HEAD] with `gate_per_value` */
    int gate_per_value, heads, partitions, window;
    packed_rows out; /* [rows][heads * HEAD] */
} merge_args;

/* For the two kernels that measure the card's ceilings. */
typedef struct {
    const uint8_t *data;
    int *sink;    /* written almost never, so that the compiler has to keep the work */
    size_t count; /* of 16-byte words to read, or of products for each warp */
    int halves;   /* to multiply halves, and not bytes */
} probe_args;

/* The shapes of blocks. All are one-dimensional, and a whole number of warps. */
enum {
    FEW_SLICES = 4,             /* warps of few.cuh that share a band's chunks */
    FEW_WARPS = 2 * FEW_SLICES, /* for two bands */
    MANY_WARPS = 4,
    NARROW_WARPS = 4,
    NARROW_QUERIES = 16,
    WIDE_WARPS = 8,
    WIDE_QUERIES = 16 * WIDE_WARPS,
    ROW_WARPS = 8, /* in the kernels that route, finish, publish, arrange and probe */
};

static_assert((int)GROUP == (int)WARP, "a warp packs a group, with a lane for each value");
static_assert(FEW_WARPS == ROW_WARPS,
              "a block of route_few also does what choose_experts and batch_pairs do");
static_assert((int)MOST_PARTITIONS <= (int)WARP, "merge_partitions has a lane for each partition");

/* Shared memory. It is all dynamic, and each kernel views it as one of these types. The 4 or 8 that is added
 * to an array's last size is padding, so that the lanes of one access fall in different banks. */

/* Where the warps of few.cuh meet, after multiplying a slab of GROUP rows of weights. */
typedef struct {
    float sums[FEW_SLICES][FEW_ROWS][GROUP + 4]; /* [slice][row of activations][row of weights] */
    /* Each row's byte offset in the packed input. A warp has its own copy, which spares a barrier. */
    int offsets[FEW_WARPS][FEW_ROWS];
} slice_sums;

typedef struct {
    slice_sums of[2]; /* expand_few needs both, for gate and up */
    int is_last;      /* for arrives_last */
} few_shared;

typedef struct {
    uint32_t keys[ROW_WARPS]
                 [MOST_EXPERTS]; /* for each warp's row: the experts' biased scores, as order_of gives them */
    int cursors[MOST_EXPERTS]; /* each expert's count of pairs, and later its next place in the sorted list */
    int pairs, batches;        /* how many have been given a place so far */
} routing_shared;

typedef struct {
    slice_sums slices;
    routing_shared routing;
    int is_last;
} route_shared;

/* The rows of activations that a block of many.cuh multiplies. They are the columns of its product. */
typedef struct {
    int items[MANY_ROWS], sources[MANY_ROWS]; /* a column's row in the output, and in the input */
    float gains[MANY_ROWS]; /* what its results are multiplied by: the norm's gain and the matrix's scale */
} many_columns;

typedef struct {
    many_columns columns;
    byte_chunk staged[2][MANY_ROWS]; /* two buffers, with one chunk of each column */
} many_bytes_shared;

typedef struct {
    many_columns columns;
    half_chunk staged[2][MANY_ROWS];
} many_halves_shared;

/* One KV head's page, as halves, whatever type it is stored in. */
typedef struct {
    alignas(16) uint16_t keys[HEAD][PAGE + 8];
    uint16_t values[PAGE][HEAD + 8];
} page_shared;

typedef struct {
    page_shared page; /* before the first page, it holds the queries */
    alignas(16) float scores[PAGE / 8][WARP]
                            [4]; /* [eight cells][lane]: the warps of a narrow block exchange them */
} attend_shared;

/* KERNEL(name, arguments, warps in a block, blocks that should fit a multiprocessor, bytes of shared
 * memory). The fourth limits the registers that the compiler may give a thread. The multiply kernels are in
 * the order of weight_format. */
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
