/* sample.c - makes the weights from fixed seeds, and writes by hand the plan that puts every
 * layer on the card. */
#include "device/cuda/check/sample.h"

#include "base/numbers.h"
#include "base/random.h"
#include "device/cpu/cpu.h"
#include "kernels/formats.h"

#include <math.h>
#include <stdlib.h>

/* A type's weights are copies of this many random blocks, in a random order. That is quick to make even at a
 * real model's size. */
#define DISTINCT_BLOCKS 61
#define MOST_BLOCK_BYTES 256
/* Each matrix of a layer starts a different number of these "shifts" into its type's blocks, so that no two
 * are the same. A shift is a whole number of blocks of any type. */
#define SHIFT_VALUES 256
#define MOST_SHIFTS 16

static int values_in_unit(tensor_type type)
{
    return max_int(type_find(type)->block_values, GROUP);
}

/* Makes one block, or 32 floats, of about the size of trained weights. Any bytes are a valid block of a
 * quantized type. So random ones are tried until their values are in range, which needs no knowledge of the
 * type and exercises every bit of it. */
static void draw_block(uint8_t *block, tensor_type type, rng *r)
{
    float values[INPUT_BLOCK], largest = 0;
    int count = values_in_unit(type);
    for (int i = 0; i < count; i++)
        values[i] = (float)(rng_uniform(r) - 0.5) / 5;
    if (type_is_float(type)) {
        encode_row(block, type, values, count);
        return;
    }
    while (!(largest > 0.04f && largest < 0.2f)) {
        for (size_t i = 0; i < type_row_bytes(type, (size_t)count); i++)
            block[i] = (uint8_t)rng_next(r);
        decode_row(values, type, block, count);
        largest = 0;
        for (int i = 0; i < count; i++)
            largest = isfinite(values[i]) ? fmaxf(largest, fabsf(values[i])) : INFINITY;
    }
}

/* Makes enough of a type's weights for the largest matrix or stack at any shift, unless they
 * are there already. */
static bool make_blocks(sample *s, tensor_type type)
{
    const sample_sizes *z = &s->sizes;
    alignas(16) uint8_t distinct[DISTINCT_BLOCKS][MOST_BLOCK_BYTES];
    int most_rows =
        max_int(max_int(z->experts * z->width, z->vocabulary), z->heads[WINDOW_LAYERS] * HEAD_SIZE);
    size_t values = (size_t)most_rows * (size_t)z->hidden + (size_t)MOST_SHIFTS * SHIFT_VALUES;
    size_t bytes = type_row_bytes(type, (size_t)values_in_unit(type));
    rng r = {type};
    assert(bytes <= MOST_BLOCK_BYTES);
    if (s->blocks[type])
        return true;
    s->block_count[type] = values / (size_t)values_in_unit(type);
    s->blocks[type] = malloc(s->block_count[type] * bytes);
    for (int i = 0; i < DISTINCT_BLOCKS; i++)
        draw_block(distinct[i], type, &r);
    for (size_t i = 0; s->blocks[type] && i < s->block_count[type]; i++)
        memcpy(s->blocks[type] + i * bytes, distinct[rng_below(&r, DISTINCT_BLOCKS)], bytes);
    return s->blocks[type] != NULL;
}

static matrix make_matrix(const sample *s, tensor_type type, int shift, int rows, int cols)
{
    assert(shift < MOST_SHIFTS);
    return (matrix){s->blocks[type] + type_row_bytes(type, (size_t)shift * SHIFT_VALUES),
                    type,
                    rows,
                    cols,
                    type_row_bytes(type, (size_t)cols),
                    .scale = type == TYPE_NVFP4 ? s->vectors + shift : NULL};
}

static feed_forward make_network(const sample *s, tensor_type type, int shift)
{
    int hidden = s->sizes.hidden, width = s->sizes.width;
    return (feed_forward){make_matrix(s, type, shift, width, hidden),
                          make_matrix(s, type, shift + 1, width, hidden),
                          make_matrix(s, type, shift + 2, hidden, width)};
}

static void make_layer(sample *s, int layer, tensor_type type)
{
    const sample_sizes *z = &s->sizes;
    int heads = z->heads[layer % 2], kv_rows = z->kv_heads * HEAD_SIZE;
    s->model.shape.layers[layer] = (layer_shape){heads, .sliding = layer % 2 == WINDOW_LAYERS};
    s->model.layers[layer] = (layer_weights){.attention_norm = s->vectors,
                                             .query_norm = s->vectors + 1,
                                             .key_norm = s->vectors + 2,
                                             .query = make_matrix(s, type, 0, heads * HEAD_SIZE, z->hidden),
                                             .key = make_matrix(s, type, 1, kv_rows, z->hidden),
                                             .value = make_matrix(s, type, 2, kv_rows, z->hidden),
                                             .output = make_matrix(s, type, 3, z->hidden, heads * HEAD_SIZE),
                                             .gate = make_matrix(s, type, 4, heads, z->hidden),
                                             .feed_forward_norm = s->vectors + 3,
                                             .common = make_network(s, type, 5),
                                             .experts = make_network(s, type, 8),
                                             .router = make_matrix(s, type, 11, z->experts, z->hidden),
                                             .router_bias = (const float *)s->blocks[TYPE_F32]};
}

static bool make_model(sample *s, const tensor_type *types, int count)
{
    const sample_sizes *z = &s->sizes;
    model *m = &s->model;
    rng r = {1};
    m->shape = (shape){.vocabulary = z->vocabulary,
                       .hidden = z->hidden,
                       .kv_heads = z->kv_heads,
                       .window = z->window,
                       .experts = z->experts,
                       .experts_used = z->used,
                       .epsilon = 1e-6f,
                       .routed_scale = 2.5f,
                       .normalize_routing = true,
                       .layer_count = max_int(count, LAYER_KINDS)};
    rope_init(&m->global_rope, &(rope_settings){.dims = HEAD_SIZE / 2, .base = 500000, .factor = 1});
    rope_init(&m->sliding_rope, &(rope_settings){.dims = HEAD_SIZE, .base = 10000, .factor = 1});
    int length = max_int(z->hidden, z->experts) + MOST_SHIFTS; /* for norms, and for scales */
    s->vectors = malloc((size_t)length * sizeof *s->vectors);
    bool ok = s->vectors && make_blocks(s, TYPE_F32);
    for (int i = 0; ok && i < length; i++)
        s->vectors[i] = (float)(0.5 + rng_uniform(&r));
    for (int layer = 0; ok && layer < m->shape.layer_count; layer++) {
        ok = make_blocks(s, types[layer % count]);
        if (ok)
            make_layer(s, layer, types[layer % count]);
    }
    m->embedding = make_matrix(s, TYPE_F32, 0, z->vocabulary, z->hidden);
    m->head = ok ? make_matrix(s, types[0], 12, z->vocabulary, z->hidden) : m->embedding;
    m->output_norm = s->vectors;
    return ok;
}

static void make_plan(sample *s, const tensor_type *kv_types)
{
    const sample_sizes *z = &s->sizes;
    int layers = s->model.shape.layer_count;
    s->plan = (plan){
        .capacity = {z->context, 1, z->step_rows, 1, {kv_types[KV_KEYS], kv_types[KV_VALUES]}},
        .gpu_count = 1,
        .gpus = {{.end_layer = layers, .head = true, .stream_rows = FEW_ROWS + 1, .streams_all = true}}};
    if (z->cached) {
        s->plan.experts[0] = (expert_place){EXPERTS_ON_HOST, z->cached};
        s->plan.gpus[0].duties = (gpu_duties){true, true};
    }
}

static bool open_stages(sample *s, card *c, launch_watcher *watcher, error *err)
{
    stage_setting setting = {&s->model, &s->kernels, &s->plan, s->pool, &s->sequences};
    upload_progress unseen = {.shown.started = INFINITY, .total = 1}; /* never old enough to be shown */
    s->cpu = cpu_open(&setting, err);
    s->stage = s->cpu ? (cuda_stage *)cuda_stage_open(c, &setting, 0, cpu_as_host(s->cpu), err) : NULL;
    if (!s->stage)
        return false;
    s->stage->link.watcher = watcher;
    return s->stage->interface.upload(&s->stage->interface, &unseen, err);
}

sample *sample_open(card *c, const sample_sizes *sizes, const tensor_type *types, int count,
                    const tensor_type *kv_types, launch_watcher *watcher, error *err)
{
    sample *s = calloc(1, sizeof *s);
    if (s) {
        s->sizes = *sizes;
        s->rows = calloc((size_t)sizes->step_rows, sizeof *s->rows);
        s->logits = calloc((size_t)FEW_ROWS * (size_t)sizes->vocabulary, sizeof *s->logits);
    }
    if (s && s->rows && s->logits && make_model(s, types, count)) {
        make_plan(s, kv_types);
        if (kernels_init(&s->kernels, NULL, err))
            s->pool = pool_open(1, err);
        if (s->pool && sequences_open(&s->sequences, &s->model.shape, &s->plan.capacity, err) &&
            open_stages(s, c, watcher, err))
            return s;
    } else {
        error_set(err, "not enough memory to check %s", c->name);
    }
    sample_close(s);
    return NULL;
}

void sample_close(sample *s)
{
    if (!s || (s->stage && s->stage->worker_is_stuck)) /* a stuck worker may yet use any of it */
        return;
    if (s->stage)
        s->stage->interface.close(&s->stage->interface);
    if (s->cpu)
        s->cpu->close(s->cpu);
    sequences_close(&s->sequences);
    pool_close(s->pool);
    for (int type = 0; type < TYPE_ID_LIMIT; type++)
        free(s->blocks[type]);
    free(s->vectors);
    free(s->rows);
    free(s->logits);
    free(s);
}

bool sample_step(sample *s, int rows, error *err)
{
    assert(rows > 0 && rows <= s->sizes.step_rows);
    int length = s->sequences.all[0].length;
    for (int i = 0; i < rows; i++)
        s->rows[i] = (step_row){0, length + i, (length + i) * 7 % s->sizes.vocabulary, i >= rows - FEW_ROWS};
    step next = {s->rows, rows, s->logits};
    return sequences_extend(&s->sequences, s->rows, rows, err) &&
           s->cpu->run(s->cpu, &next, err) == STAGE_DONE &&
           s->stage->interface.run(&s->stage->interface, &next, err) == STAGE_DONE;
}
