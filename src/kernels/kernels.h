/* kernels.h - the CPU's arithmetic, as one table.
 *
 * portable/ fills every entry and defines the answers; each instruction set then overrides what it does
 * faster. Kernels never allocate or synchronize. A kernel's result for one token never depends on the other
 * tokens or rows in the call, which is what makes logits independent of batching and threads. */
#pragma once

#include "base/error.h"
#include "kernels/coded.h"
#include "kernels/formats.h"

/* out[token][row] = dot(weights[row], in[token]), or += with `accumulate`. */
typedef struct {
    const uint8_t *weights;
    size_t row_bytes;
    int rows, cols; /* cols is a multiple of 32 and of the type's block */
    int tokens;
    const uint8_t *in;  /* rows in the kernel's input format */
    size_t in_stride;   /* bytes */
    const int *in_rows; /* [tokens] which row of `in` each token is; NULL for 0, 1, 2... */
    float *out;
    size_t out_stride; /* floats */
    const int *out_rows;
    bool accumulate;
    const uint8_t *upcoming; /* the weights that this thread reads next, to prefetch; may be NULL */
    tensor_type type;        /* for kernels that serve several */
    const float *scale;      /* the matrix's, which NVFP4's products must include; NULL for 1 */
} matmul_args;

/* Callers split rows at multiples of this, and gain little from more tokens in a call than the next. */
#define MATMUL_ROW_UNIT 32
#define MATMUL_TOKEN_BLOCK 128
/* Where that leaves threads idle: half as many rows do for this many tokens, and float types need fewer. */
#define MATMUL_FEW_TOKENS 8
#define MATMUL_FLOAT_ROW_UNIT 4

typedef struct {
    void (*run)(const matmul_args *a); /* NULL for a type that we cannot run */
    input_format input;
} matmul_kernel;

/* A softmax in progress over the keys seen so far: its result is values / total. */
typedef struct {
    float values[HEAD_SIZE];
    float peak, total; /* the largest score, or -inf before any key; the sum of exp(score - peak) */
    float padding[14]; /* to whole cache lines */
} attention_sum;

#define ATTEND_MAX_QUERIES 96

/* Adds one page of keys to each query's sum. A query sees the positions from first_seen to last_seen. */
typedef struct {
    const float *queries;     /* [count][HEAD_SIZE], already scaled */
    const query_q16 *rounded; /* [count] the same, which quantized keys take instead */
    const int *first_seen, *last_seen;
    attention_sum *sums;
    int count;
    int page_start; /* position of the page's first key */
    const void *sides[KV_SIDES];
    tensor_type types[KV_SIDES];
    const void *upcoming[KV_SIDES]; /* to prefetch while working on each side; may be NULL */
} attend_args;

typedef struct {
    const char *name;
    matmul_kernel matmul[TYPE_ID_LIMIT];
    /* Lengths below are multiples of 32. `out` may be `in`, except in pack. */
    void (*pack[INPUT_FORMAT_COUNT])(void *out, const float *in, int length); /* none for INPUT_F32 */
    void (*rms_norm)(float *out, const float *in, const float *weight, int length, float epsilon);
    /* gate = silu(gate) * up * scale */
    void (*swiglu)(float *gate, const float *up, int length, float scale);
    void (*attend)(const attend_args *a);
    /* Adds to each total the keys of a sum over others. */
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
