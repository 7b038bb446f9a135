/* program.h - the graphs for one shape of pass, and what the host does between them. Private to this folder.
 *
 * With everything resident, decoding is one graph. A program is kept while its shape recurs, so that the back
 * end sees the same graph again and CUDA can replay it.
 *
 * The stage owns its programs, which all share its compute and exchange buffers. Only the engine's thread
 * uses them. */
#pragma once

#include "device/ggml/builder.h"

/* Cells of one head in a layer's KV tensors. */
typedef struct {
    int first, count;
} cell_range;

/* The adjacent rows of one sequence, and the cells that they attend to. */
typedef struct {
    int sequence, rows;
    cell_range cells[LAYER_KINDS];
} run;

/* Everything that the graphs depend on. Unused runs are zero, so shapes compare as bytes. */
typedef struct {
    int rows, wanted, run_count; /* `wanted` rows get logits from this stage */
    run runs[MAX_SEQUENCES];
    int from_taps; /* the step's; an int, so that the struct has no padding */
    bool tapped[SHAPE_MAX_LAYERS];
} pass_shape;

/* Rows of a run that are stored, and then attend, together. All layers of a kind share their chunks. */
typedef struct chunk {
    struct chunk *next;
    int first_row, rows;
    cell_range cells;
    tensor *places; /* [kv_heads * rows]: head * cells + cell, for each row's each head */
    tensor *mask;   /* [cells, rows], in f16 */
} chunk;

/* What the host does once it has started a graph. */
typedef enum {
    THEN_WAIT,
    THEN_ROUTE,        /* choose the layer's experts, and tell the device which of them it holds */
    THEN_HOST_EXPERTS, /* compute or stream the others, while this graph runs */
    THEN_TAP,          /* copy the residual out, for a draft model */
    THEN_LOGITS,
} follow_up;

/* One graph, and the host's work after it. */
typedef struct segment {
    struct segment *next;
    struct ggml_cgraph *graph; /* may be NULL */
    follow_up then;
    int layer;      /* which the follow-up is for */
    tensor *logits; /* [vocabulary, up to HEAD_ROWS], for THEN_LOGITS */
} segment;

/* Entries of the `wanted` tensor from one group of HEAD_ROWS to the next, which keeps each aligned. */
#define WANTED_STRIDE (GPU_ALIGNMENT / (int)sizeof(int32_t))

struct program {
    pass_shape shape;
    struct ggml_context *tensors; /* also holds the segments and the chunks */
    bool streams;                 /* the pass is long enough to run the host's experts on the device */
    segment *segments;
    chunk *chunks[LAYER_KINDS];
    /* These lie in the exchange buffer in this order, so that each group is one copy. The chunks' tensors
     * come before `wanted`. The groups after the first are NULL unless the stage hands experts off. */
    tensor *residual;  /* [hidden, rows] */
    tensor *positions; /* [rows] */
    tensor *wanted;    /* [WANTED_STRIDE, groups of HEAD_ROWS]: the rows that get logits */

    tensor *scores; /* [experts, rows]: the router's output */
    tensor *normed; /* [hidden, rows]: the experts' input */

    tensor *frames;  /* [experts_used, rows]: where the device holds each choice */
    tensor *weights; /* [1, experts_used, rows]: zero for a choice that it does not hold */

    tensor *host_sum;     /* [hidden, rows]: what the CPU's experts add */
    size_t exchange_used; /* bytes; streaming lays its own inputs after them */
};

/* A kept program, or a new one; NULL if the device cannot run it. It lasts until the next call. */
program *program_for(gpu_stage *g, const pass_shape *form, error *err);
void programs_free(gpu_stage *g);

/* While a program is being made. */
typedef struct {
    builder builder;
    program *program;
    segment **tail;   /* where the next segment is linked in */
    tensor *residual; /* its latest value */
} writer;

/* Ends the current graph, and appends it to the program. */
segment *end_segment(writer *w, follow_up then, int layer);

/* Ends the graph if it has grown long. A graph that runs for seconds trips the GPU's watchdog. */
void end_if_long(writer *w);

/* The multiply-adds that make a graph long. */
#define GRAPH_WORK 0x1p37

void add_to_residual(writer *w, tensor *update);

/* attention.c */

/* The most rows of a run in one chunk, and the most KV heads of a chunk in one operation. */
int attention_chunk_rows(const gpu_stage *g, layer_kind kind, const run *r);
int attention_heads_at_once(const gpu_stage *g, layer_kind kind, int rows, int cells);

/* With `only_store`, it stores the keys and values and leaves the residual as it is. */
void write_attention(writer *w, int layer, bool only_store);

/* feed_forward.c */

void write_feed_forward(writer *w, int layer);

/* Adds the experts that the host has named in the program's `frames` to the residual. */
void write_held_experts(writer *w, int layer);

/* Works round a fault in ggml's CUDA back end. Call it once, when the weights have been uploaded. */
bool grow_device_allocator(gpu_stage *g, error *err);

/* down(silu(gate x) * up x) * scales. The result lies over `place`, or in fresh memory if that is NULL.
 * Without `ids`, it is one network; `scales` may be NULL too. */
tensor *network_result(builder *b, gpu_network n, tensor *x, tensor *ids, tensor *scales,
                       const tensor *place);

/* inputs.c */

/* How many of the first rows have masks that fit in the exchange buffer; at least one. */
int inputs_rows_in_pass(const gpu_stage *g, const step *s);

/* The cell, within each head, that holds a position of the sequence `owner`. */
int inputs_cell(const gpu_stage *g, layer_kind kind, int owner, int position);

void inputs_shape(const gpu_stage *g, const step *s, pass_shape *form);

/* Fills the program's first group of inputs, and copies it to the device. */
void inputs_push(const gpu_stage *g, const program *p, const step *s);

/* stream.c: adds the experts of the stage buffers' choices to the residual, uploading those that are not
 * held. It writes and starts graphs of its own, and does not wait for the last. */
bool stream_experts(gpu_stage *g, const program *p, int layer, error *err);
