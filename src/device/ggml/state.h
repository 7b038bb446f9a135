/* state.h - what a stage on ggml holds, and its parts. Private to this folder.
 *
 * ggml runs graphs of tensor operations. So for each shape of pass the stage writes a program (program.h): a
 * list of graphs, with the host's work between them. Shapes in this folder are in ggml's order, with the
 * dimension that varies fastest first.
 *
 * The stage owns all of this but what it borrows through `setting`. The engine's thread runs it, beside one
 * that refills the expert cache. */
#pragma once

#include "device/backend.h"
#include "device/ggml/library.h"
#include "device/gpu/refill.h"
#include "device/gpu/transfers.h"
#include "plan/ggml_footprint.h"

typedef struct ggml_tensor tensor;

/* One matrix, or a stack with one for each expert. */
typedef struct {
    tensor *values; /* [cols, rows, experts] */
    tensor *scale;  /* [1, experts], a factor of each one's results; NULL for 1 */
} gpu_matrix;

typedef struct {
    gpu_matrix gate, up, down;
} gpu_network;

typedef struct {
    tensor *attention_norm, *query_norm, *key_norm, *feed_forward_norm, *router_bias;
    gpu_matrix query, key, value, output, gate, router;
    gpu_network common;  /* the dense network, or the shared expert */
    gpu_network experts; /* all of them, or the frames that the expert cache describes; may be empty */
    /* [HEAD_SIZE, cells, kv_heads]. Heads come last, so that any one of them starts at an aligned address. */
    tensor *kv[KV_SIDES];
} gpu_layer;

/* Device memory, and as much on the host. Bytes keep their offset when they go either way. */
typedef struct {
    ggml_backend_buffer_t on_device, on_host;
    tensor *bytes; /* all of on_device */
    uint8_t *mirror;
} mirrored;

typedef struct program program;

#define KEPT_PROGRAMS 8

typedef struct {
    stage interface; /* first, so that the two pointers convert */
    stage_setting setting;
    const share *share; /* its part of the plan */
    ggml_footprint footprint;
    host_experts *host;
    const char *name;             /* ggml's for the device */
    bool aborted, refill_aborted; /* in ggml: on the engine's thread, and on the refilling one */
    bool gave_nan;

    ggml_backend_dev_t device;
    ggml_backend_t backend;
    ggml_backend_t uploader; /* a second queue, for streaming */
    /* Descriptions of tensors. The loose ones each cover a mirrored buffer, and the stream's are made anew
     * for each layer that is streamed. */
    struct ggml_context *weight_tensors, *kv_tensors, *loose_tensors, *stream_tensors;
    ggml_backend_buffer_t weights, kv;
    ggml_backend_buffer_t compute; /* intermediate results */
    mirrored exchange;             /* whatever the host writes or reads in a pass, but for logits */
    mirrored streams[2];           /* experts on their way through; only if the plan streams */
    buffer sources;                /* for each of weight_tensors in order, the `matrix` that it first holds */

    gpu_layer layers[SHAPE_MAX_LAYERS]; /* by the model's numbering; other stages' are zero */
    tensor *output_norm;
    gpu_matrix head;
    tensor *yarn;                             /* [pairs], by how much YaRN slows each pair's rotation */
    float yarn_divisors[SHAPE_HEAD_SIZE / 2]; /* its values on the host */

    expert_cache experts;
    refiller *refiller;               /* NULL without a cache */
    program *programs[KEPT_PROGRAMS]; /* the most recently used first */
} gpu_stage;

/* memory.c */

/* A context of `bytes` for the descriptions of tensors and graphs, not their values. */
struct ggml_context *tensors_open(size_t bytes);

/* Host memory, which is pinned if the device can use that. NULL if there is none. */
ggml_backend_buffer_t mirror_allocate(ggml_backend_dev_t owner, size_t bytes);

/* Describes and allocates everything. memory_free undoes it, also after a failure. */
bool memory_allocate(gpu_stage *g, error *err);
size_t memory_allocated(const gpu_stage *g);
bool memory_upload(gpu_stage *g, upload_progress *p, error *err);
void memory_free(gpu_stage *g);

/* The refill_copier, whose context is the stage. */
bool memory_refill(void *context, refill what, error *err);

/* Where a tensor in the exchange buffer lies on the host. */
void *mirror_of(const gpu_stage *g, const tensor *t);

/* These copy the exchange buffer from the start of `first` to the end of `last`. Pulling waits for the
 * device. */
void exchange_push(const gpu_stage *g, const tensor *first, const tensor *last);
void exchange_pull(const gpu_stage *g, const tensor *first, const tensor *last);

/* pages.c */
void pages_copy(const gpu_stage *g, const page_transfer *t, size_t offset);

/* measure.c and stage.c: the back end's entries. */
bool measure_device(void *handle, plan_gpu *described, error *err);
stage *open_stage(void *handle, const stage_setting *setting, int index, host_experts *host, error *err);
