/* program.h - the graphs for one shape of pass, and what the host does between them. Private to this folder.
 *
 * With everything resident, decoding is one graph. A program is kept while its shape recurs, so that the back
 * end sees the same graph again and CUDA can replay it. */
#pragma once

#include "device/ggml/builder.h"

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
    int rows, wanted, run_count;
    run runs[MAX_SEQUENCES];
    int from_taps;
    bool tapped[SHAPE_MAX_LAYERS];
} pass_shape;

/* Rows of a run that are stored, and then attend, together. All layers of a kind share their chunks. */
typedef struct chunk {
    struct chunk *next;
    int first_row, rows;
    cell_range cells;
    tensor *places; /* [kv_heads * rows] where each key goes */
    tensor *mask;   /* [cells, rows] */
} chunk;

typedef enum {
    THEN_WAIT,
    THEN_ROUTE,        /* choose the layer's experts, and tell the device which of them it holds */
    THEN_HOST_EXPERTS, /* compute or stream the others, while this graph runs */
    THEN_TAP,
    THEN_LOGITS,
} follow_up;

typedef struct segment {
    struct segment *next;
    struct ggml_cgraph *graph; /* may be NULL */
    follow_up then;
    int layer;
    tensor *logits;
} segment;

/* Entries of the `wanted` tensor from one group of HEAD_ROWS to the next, which keeps each aligned. */
#define WANTED_STRIDE (GPU_ALIGNMENT / (int)sizeof(int32_t))

struct program {
    pass_shape shape;
    struct ggml_context *tensors; /* also holds the lists */
    bool streams;
    segment *segments;
    chunk *chunks[LAYER_KINDS];
    /* In the exchange buffer, in this order, so that each line is one copy. The chunks' come before `wanted`.
     */
    tensor *residual, *positions, *wanted;
    tensor *scores, *normed;
    tensor *frames, *weights; /* [experts_used, rows] */
    tensor *host_sum;
    size_t exchange_used;
};

/* A kept program, or a new one. NULL if the device cannot run it. */
program *program_for(gpu_stage *g, const pass_shape *form, error *err);
void programs_free(gpu_stage *g);

/* While a program is being made. */
typedef struct {
    builder builder;
    program *program;
    segment **tail;
    tensor *residual; /* its latest value */
} writer;

segment *end_segment(writer *w, follow_up then, int layer);

/* Ends the graph if it has grown long. A graph that runs for seconds trips the GPU's watchdog. */
void end_if_long(writer *w);
#define GRAPH_WORK 0x1p37

void add_to_residual(writer *w, tensor *update);

/* attention.c */
int attention_chunk_rows(const gpu_stage *g, layer_kind kind, const run *r);
int attention_heads_at_once(const gpu_stage *g, layer_kind kind, int rows, int cells);
void write_attention(writer *w, int layer, bool only_store);

/* feed_forward.c */
void write_feed_forward(writer *w, int layer);
void write_held_experts(writer *w, int layer);        /* those that the host has put in `frames` */
bool grow_device_allocator(gpu_stage *g, error *err); /* once, when the weights are there */

/* down(silu(gate x) * up x) * scales. The result lies over `place`, or in fresh memory if that is NULL.
 * Without `ids`, it is one network; `scales` may be NULL too. */
tensor *network_result(builder *b, gpu_network n, tensor *x, tensor *ids, tensor *scales,
                       const tensor *place);

/* inputs.c */
int inputs_rows_in_pass(const gpu_stage *g, const step *s);
int inputs_cell(const gpu_stage *g, layer_kind kind, int owner, int position);
void inputs_shape(const gpu_stage *g, const step *s, pass_shape *form);
void inputs_push(const gpu_stage *g, const program *p, const step *s);

/* stream.c: adds the experts of the stage buffers' choices to the residual, uploading those that are not
 * held. */
bool stream_experts(gpu_stage *g, const program *p, int layer, error *err);
