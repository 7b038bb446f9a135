/* kernels.h - the CPU's arithmetic, as one table.
 *
 * portable/ fills every entry and defines the answers; each instruction set then overrides what it does
 * faster. Kernels own nothing and never allocate or synchronize, so any thread may call them; most calls are
 * from the pool's tasks. A kernel's result for one token never depends on the other tokens or rows in the
 * call, which is what makes logits independent of batching and threads.
 *
 * In this folder a row is a row of weights, and what a step calls a row is a token. */
#pragma once

#include "base/error.h"
#include "kernels/coded.h"
#include "kernels/formats.h"

/* out[token][row] = dot(weights[row], in[token]), or += with `accumulate`. */
typedef struct {
    const uint8_t *weights; /* [rows][cols], as in the file */
    size_t row_bytes;
    int rows, cols; /* cols is a multiple of 32 and of the type's block */
    int tokens;
    const uint8_t *in;   /* [][cols], in the kernel's input format */
    size_t in_stride;    /* bytes */
    const int *in_rows;  /* [tokens] which row of `in` each token is; NULL for 0, 1, 2... */
    float *out;          /* [][out_stride], of which the first `rows` in each are written */
    size_t out_stride;   /* floats */
    const int *out_rows; /* [tokens] as in_rows, for `out` */
    bool accumulate;
    const uint8_t *upcoming; /* the weights that this thread reads next, to prefetch; may be NULL */
    tensor_type type;        /* of the weights; only a kernel that serves several types reads it */
    const float *scale;      /* the matrix's, which NVFP4's products must include; NULL for 1 */
} matmul_args;

/* A call may have any rows and tokens, but it is quickest with a multiple of this many rows, which fills the
 * widest panel. */
#define MATMUL_ROW_UNIT 32
/* Weights are unpacked once for this many tokens, so more in a call gain little. */
#define MATMUL_TOKEN_BLOCK 128
/* Smaller units, for when the usual one would leave threads idle. Up to this many tokens, half the rows still
 * fill a strip. Float types need only enough rows for one tile. */
#define MATMUL_FEW_TOKENS 8
#define MATMUL_FLOAT_ROW_UNIT 4

typedef struct {
    void (*run)(const matmul_args *a); /* NULL for a type that we cannot run */
    input_format input;                /* what `in` must be packed as */
} matmul_kernel;

/* A softmax in progress over the keys seen so far: its result is values / total. */
typedef struct {
    float values[HEAD_SIZE]; /* the sum of exp(score - peak) * value */
    float peak, total;       /* the largest score, or -inf before any key; the sum of exp(score - peak) */
    float padding[14];       /* to whole cache lines */
} attention_sum;
_Static_assert(sizeof(attention_sum) % 64 == 0, "threads that write neighbouring sums share no cache line");

#define ATTEND_MAX_QUERIES 96

/* Adds one page of one KV head to each query's sum. A query sees the positions from first_seen to last_seen
 * inclusive, which may all lie outside the page. The cells that it does not see must still be finite. */
typedef struct {
    const float *queries;              /* [count][HEAD_SIZE], already scaled */
    const query_q16 *rounded;          /* [count] the same, which quantized keys take instead */
    const int *first_seen, *last_seen; /* [count] */
    attention_sum *sums;               /* [count] */
    int count;                         /* at most ATTEND_MAX_QUERIES */
    int page_start;                    /* position of the page's first key */
    const void *sides[KV_SIDES];       /* laid out as in formats.h */
    tensor_type types[KV_SIDES];
    const void *upcoming[KV_SIDES]; /* to prefetch while working on each side; may be NULL */
} attend_args;

typedef struct {
    const char *name;                    /* of the instruction set */
    matmul_kernel matmul[TYPE_ID_LIMIT]; /* by the type of the weights */
    /* Lengths below are multiples of 32, and of INPUT_BLOCK for INPUT_Q8_256. `out` may be `in`, except
     * in pack. */
    void (*pack[INPUT_FORMAT_COUNT])(void *out, const float *in, int length); /* none for INPUT_F32 */
    /* out = weight * in / sqrt(mean(in^2) + epsilon) */
    void (*rms_norm)(float *out, const float *in, const float *weight, int length, float epsilon);
    /* gate = silu(gate) * up * scale */
    void (*swiglu)(float *gate, const float *up, int length, float scale);
    void (*attend)(const attend_args *a);
    /* Adds parts[i] to totals[i], where the two are one query's sums over different keys. Either may
     * be empty. */
    void (*merge_attention)(attention_sum *totals, const attention_sum *parts, int count);
} kernels;

/* `name` is an instruction set from kernels_name, or NULL for the best that this CPU runs. */
bool kernels_init(kernels *k, const char *name, error *err);

/* The instruction sets in this build, slowest first; NULL past the last. */
const char *kernels_name(int index);

static inline const uint8_t *matmul_input(const matmul_args *a, int token)
{
    return a->in + (size_t)(a->in_rows ? a->in_rows[token] : token) * a->in_stride;
}

static inline float *matmul_output(const matmul_args *a, int token)
{
    return a->out + (size_t)(a->out_rows ? a->out_rows[token] : token) * a->out_stride;
}
